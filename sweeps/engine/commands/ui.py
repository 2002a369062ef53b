"""`captune ui`."""

import contextlib
import http.client
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from pathlib import Path

import click

from sweeps.engine.commands.options import cluster_option
from trainables.errors import UserError

LOOPBACK = "127.0.0.1"
PORTS = range(5000, 5100)
HEAD_PORTS = range(20000, 30000)  # above those of Ray's workers


@click.command()
@cluster_option("Show this cluster's records, through an SSH tunnel.")
@click.option("--port", type=click.IntRange(1, 65535), help="By default, the first free from 5000.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def ui(cluster: Path | None, port: int | None, no_browser: bool) -> None:
    """Opens MLflow's UI on the latest sweep, for this computer alone."""
    from sweeps.engine import tracking

    show = click.echo if no_browser else _open
    if not cluster and os.environ.get("MLFLOW_TRACKING_URI", "").startswith(("http:", "https:")):
        show(tracking.how_to_browse())
        return
    port = _free_port([port] if port else list(PORTS))
    command, variables = (
        _tunnel(cluster, port) if cluster else _server(tracking.tracking_uri(), port)
    )
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=log, stderr=log
        ) as server,
    ):
        try:
            while server.poll() is None and not _is_ready(port):
                time.sleep(0.3)
            if server.poll() is None:
                page = tracking.landing_page(f"http://{LOOPBACK}:{port}")
                click.echo("MLflow is at this address until Ctrl-C:")
                show(page)
            server.wait()
        except KeyboardInterrupt:
            server.terminate()
            return
        log.seek(0)
        last_line = log.read().strip().rpartition("\n")[2].removeprefix("Error: ")
        raise UserError(f"MLflow's UI stopped: {last_line}")


def _server(uri: str, port: int) -> tuple[list[str], dict[str, str]]:
    if uri.startswith("sqlite:///") and not Path(file := uri.removeprefix("sqlite:///")).exists():
        raise UserError(
            f"There are no records in {file}. Run a sweep first, or go to the folder that one was "
            "run from, or set MLFLOW_TRACKING_URI."
        )
    options = [f"--host={LOOPBACK}", f"--port={port}", "--workers=1"]
    variables = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an argument, which other users could read
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a dozen processes that nothing here uses
    }
    return [sys.executable, "-m", "mlflow", "server", *options], variables


def _tunnel(file: Path, port: int) -> tuple[list[str], dict[str, str]]:
    from sweeps.engine.cluster import head as ssh

    try:
        head = ssh.find_head(ssh.resolve(file))
    except ssh.Unreachable as error:
        raise UserError(
            f"{error}\nTo browse its sweeps without it: "
            f"captune fetch --cluster {file} && captune ui --cluster ''"
        ) from None
    there = random.choice(HEAD_PORTS)
    script = f"cd {ssh.WORKING_FOLDER} && exec captune ui --cluster '' --port {there} --no-browser"
    # With a terminal, the head's server is hung up on when the tunnel ends.
    options = ["-tt", "-oLogLevel=QUIET", f"-L{LOOPBACK}:{port}:{LOOPBACK}:{there}"]
    return head.command(ssh.in_rays_shell(script), *options), {}


def _free_port(ports: list[int]) -> int:
    for port in ports:
        with contextlib.suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    raise UserError(f"Port {ports[0]} is taken. Choose another with --port.")


def _is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == http.client.OK
        except OSError, http.client.HTTPException:
            return False


def _open(address: str) -> None:
    click.echo(address)
    webbrowser.open(address)
