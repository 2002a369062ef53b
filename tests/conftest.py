import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Tests run side by side, where a thread that spins takes its core from the one that it waits for.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
for name in ("MLFLOW_TRACKING_URI", "CAPTUNE_CLUSTER", "RAY_ADDRESS"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def common(tmp_path_factory, worker_id):
    """A folder that all of pytest's workers see."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session", autouse=True)
def cache(common):
    """Keeps tests out of the user's cache."""
    folder = common / "cache"
    folder.mkdir(exist_ok=True)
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
def shapes(common):
    from trainables.data.shapes import draw_shapes

    folder = common / "shapes"
    with FileLock(common / "shapes.lock"):
        if not folder.exists():
            draw_shapes(folder, count=120)
    return folder


@pytest.fixture(scope="session")
def finished_sweep(common, shapes):
    """One small real sweep. Tests may read it, and must copy it to change it."""
    from tests.running import Run

    folder, printed = common / "finished", common / "printed.json"
    arguments = ["sweep", "--data", shapes, "--out", "out", "--trials", 6, "--max-epochs", 4]
    with FileLock(common / "finished.lock"):
        if not printed.exists():
            folder.mkdir(exist_ok=True)
            run = Run(folder, *arguments).finish()
            printed.write_text(json.dumps({"stdout": run.stdout, "stderr": run.stderr}))
    return SimpleNamespace(
        folder=folder,
        out=folder / "out",
        data=shapes,
        arguments=arguments,
        tracking_uri=f"sqlite:///{folder / 'mlflow.db'}",
        **json.loads(printed.read_text()),
    )
