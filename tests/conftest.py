import os
from pathlib import Path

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
