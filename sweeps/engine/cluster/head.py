"""Finds a cluster's head from its cluster file, and reaches it over SSH."""

import contextlib
import copy
import io
import logging
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweeps.engine.cluster.config import ClusterConfig
from trainables.errors import UserError

WORKING_FOLDER = "captune"  # under the head's home: the checkout, and MLflow's store
SSH_FAILED = 255
RSYNC_SKIPPED_FILES = (23, 24)


class Unreachable(UserError):
    pass


@dataclass(frozen=True)
class Head:
    target: str  # user@address
    ssh: tuple[str, ...]  # the program and its options

    def command(self, script: str, *options: str) -> list[str]:
        """Runs a bash script in the head's home folder."""
        return [*self.ssh, *options, "--", self.target, shlex.join(["bash", "-c", script])]

    def run(self, script: str) -> bytes:
        done = subprocess.run(self.command(script), stdin=subprocess.DEVNULL, capture_output=True)
        why = done.stderr.decode(errors="replace").strip()
        if done.returncode == SSH_FAILED:
            raise Unreachable(f"Can't reach the head, {self.target}: {why}")
        if done.returncode:
            raise UserError(f"A command failed on the head, {self.target}: {why}")
        return done.stdout

    def upload(self, sources: Sequence[Path | str], folder: str, *options: str) -> None:
        """Copies files and folders, under their own names, into a folder on the head."""
        self.run(f"mkdir -p {shlex.quote(folder)}")
        self._rsync(*options, *map(str, sources), f"{self.target}:{folder}/")

    def download(self, folder: str, destination: Path, *options: str) -> None:
        self._rsync(*options, f"{self.target}:{folder}/", f"{destination}/")

    def _rsync(self, *arguments: str) -> None:
        shell = " ".join('"' + word.replace('"', '""') + '"' for word in self.ssh)  # rsync's rules
        done = subprocess.run(
            ["rsync", "--recursive", "--times", "--copy-links", "--rsh", shell, *arguments],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            text=True,
        )
        if done.returncode in RSYNC_SKIPPED_FILES and "--ignore-errors" in arguments:
            print(done.stderr, end="", file=sys.stderr)
        elif done.returncode:
            raise UserError(
                f"Copying between here and {self.target} failed: {done.stderr.strip()}\n"
                "Put that right, and run the same command again."
            )


def in_rays_shell(script: str) -> str:
    """Has the script find the Python that Ray's own commands find, through `~/.bashrc`."""
    return shlex.join(["bash", "--login", "-i", "-c", f"source ~/.bashrc; {script}"])


def resolve(file: Path) -> ClusterConfig:
    """The cluster file as `ray up` completes it, with the cloud's keys and templates."""
    from ray.autoscaler._private.commands import _bootstrap_config

    config = ClusterConfig.read(file)
    if config.fields.get("docker"):
        raise UserError(f"captune can't reach into containers. Remove `docker` from {file}.")
    sections = [config.fields["provider"], config.fields.get("auth") or {}]
    if blanks := [key for section in sections for key, value in section.items() if value is None]:
        raise UserError(f"Fill in {', '.join(blanks)} in {file}.")
    with _quietly():
        try:
            fields = copy.deepcopy(config.fields)
            return ClusterConfig(_bootstrap_config(fields, no_config_cache=True))
        except Exception as error:  # Ray, its schema and each cloud raise their own kinds
            cause = str(error).strip().partition("\n")[0]
            if path := getattr(error, "absolute_path", None):
                cause = f"{'.'.join(map(str, path))}: {cause}"
            raise UserError(
                f"Ray can't use {file}: {cause}\nSee docs/cluster.md for how to set it up."
            ) from None


def find_head(config: ClusterConfig) -> Head:
    """Raises `Unreachable` unless it is up, and answers."""
    auth, provider = config.fields["auth"], config.fields["provider"]
    options = {
        "BatchMode": "yes",
        "StrictHostKeyChecking": "accept-new",
        "LogLevel": "ERROR",
        "ConnectTimeout": "20",
        "ServerAliveInterval": "15",
        "ExitOnForwardFailure": "yes",
    }
    if config.own_machines:
        address = provider.get("external_head_ip") or provider["head_ip"]
    else:
        # Clouds reuse addresses, so the head's key is remembered under its instance's id.
        options["HostKeyAlias"], address = _cloud_head(config)
    if "ssh_proxy_command" in auth:
        options["ProxyCommand"] = auth["ssh_proxy_command"]
    ssh = ["ssh", *(f"-o{name}={value}" for name, value in options.items())]
    if key := auth.get("ssh_private_key"):
        ssh += ["-oIdentitiesOnly=yes", "-i", str(Path(key).expanduser())]
    head = Head(f"{auth['ssh_user']}@{address}", tuple(ssh))
    head.run("true")
    return head


def _cloud_head(config: ClusterConfig) -> tuple[str, str]:
    """Its id and its address."""
    from ray.autoscaler import tags
    from ray.autoscaler._private.providers import _get_node_provider

    wanted = {
        tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_HEAD,
        tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE,
    }
    settings = config.fields["provider"]
    try:
        with _quietly():
            cloud = _get_node_provider(settings, config.name)
            nodes = cloud.non_terminated_nodes(wanted)
    except Exception as error:  # as above
        raise Unreachable(f"Can't look up the cluster {config.name}: {error}") from None
    if not nodes:
        raise Unreachable(f"The cluster {config.name} isn't up.")
    if config.fields["auth"].get("ssh_proxy_use_node_id"):
        return nodes[0], nodes[0]
    address = cloud.internal_ip if settings.get("use_internal_ips") else cloud.external_ip
    return nodes[0], address(nodes[0])


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Ray's launcher narrates each step. What goes wrong is in its exceptions too."""
    logging.getLogger("ray").setLevel(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield
