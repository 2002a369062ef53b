"""Starts a Ray that stays on this machine: loopback only, and no telemetry."""

import logging
import os
import secrets
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, ray_constants, worker


def start_local_ray(**options: Any) -> None:
    """Like `ray.init(address="local", **options)`."""
    # Left alone, Ray listens on the machine's outside address. It reads this switch on import,
    # which a sweep script has already done, so set it both here and for Ray's child processes.
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray writes one in ~/.ray
    # The API server asks the clouds' metadata services where it runs, even with usage stats and
    # the dashboard off. No option stops that, and Tune doesn't need the server.
    # Ray's error listener prints pages about each worker that dies, which the sweep reports itself.
    with patch.object(node.Node, "start_api_server"), patch.object(worker, "listen_error_messages"):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            **options,
        )
