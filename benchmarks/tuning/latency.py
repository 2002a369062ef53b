"""What a suggestion costs once many trials are known."""

import time

import numpy as np
from ray import tune

from searchers import SwarmSearch

DIMENSIONS = 8
STEPS = 50


def suggestion_milliseconds(search: type[SwarmSearch], trials: int) -> np.ndarray:
    """CPU time for each of the last quarter of the trials, which includes a refit of the model."""
    rng = np.random.default_rng(0)
    space = {f"x{axis}": tune.uniform(0, 1) for axis in range(DIMENSIONS)}
    searcher = search(space, "loss", "min", seed=0)

    def results(config: dict[str, float]) -> list[dict[str, float]]:
        loss = sum((x - 0.3) ** 2 for x in config.values())
        return [{"training_iteration": n, "loss": loss + 1 / n} for n in range(1, STEPS + 1)]

    known = trials * 3 // 4
    for number in range(known):
        config = dict(zip(space, rng.random(DIMENSIONS), strict=True))
        searcher.add_trial(
            str(number), config, origin="initial", results=results(config), status="completed"
        )
    seconds = []
    for number in range(known, trials):
        start = time.process_time()
        suggested = searcher.suggest(str(number))
        seconds.append(time.process_time() - start)
        assert isinstance(suggested, dict)
        for result in results(suggested):
            searcher.on_trial_result(str(number), result)
        searcher.on_trial_complete(str(number))
    return 1000 * np.array(seconds)
