"""What a Ray Tune user could pick instead: Optuna's samplers, each under Tune's ASHA."""

import optuna
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

optuna.logging.set_verbosity(optuna.logging.ERROR)

PEERS = {
    "gp": optuna.samplers.GPSampler,
    "tpe": optuna.samplers.TPESampler,
    "cma": optuna.samplers.CmaEsSampler,
    "random": optuna.samplers.RandomSampler,
}
ASHA_OPTIONS = {"asha": {}, "asha3": {"grace_period": 3, "reduction_factor": 3}}


def peer(name: str, seed: int) -> OptunaSearch:
    return OptunaSearch(sampler=PEERS[name](seed=seed))


def asha(name: str, max_t: int) -> ASHAScheduler:
    return ASHAScheduler(max_t=max_t, **ASHA_OPTIONS[name])
