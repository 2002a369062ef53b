import os
from pathlib import Path
from types import SimpleNamespace

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for name in ("MLFLOW_TRACKING_URI", "CAPTUNE_CLUSTER", "RAY_ADDRESS"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Keeps tests out of the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["CAPTUNE_CACHE"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def real_data():
    """The folder of public datasets that CAPTUNE_TEST_DATA names."""
    folder = os.environ.get("CAPTUNE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CAPTUNE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="module")
def local_ray():
    import ray

    from sweeps.engine.local_ray import start_local_ray

    start_local_ray(num_cpus=2)
    yield
    ray.shutdown()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from trainables.data.shapes import draw_shapes

    folder = tmp_path_factory.mktemp("shapes")
    draw_shapes(folder, count=120)
    return folder


@pytest.fixture(scope="session")
def finished_sweep(tmp_path_factory, shapes):
    """One small real sweep. Tests may read it, and must copy it to change it."""
    from tests.running import Run

    folder = tmp_path_factory.mktemp("finished")
    arguments = ["sweep", "--data", shapes, "--out", "out", "--trials", 6, "--max-epochs", 4]
    run = Run(folder, *arguments).finish()
    return SimpleNamespace(
        folder=folder,
        out=folder / "out",
        data=shapes,
        arguments=arguments,
        stdout=run.stdout,
        stderr=run.stderr,
        tracking_uri=f"sqlite:///{folder / 'mlflow.db'}",
    )
