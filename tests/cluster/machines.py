"""Several machines on this one: each has its own processes, network, name, home and /tmp.

They hang off a bridge in a network namespace with no way out. `ray stop` kills by name, so it must
only ever run on one of them.
"""

import contextlib
import ctypes
import os
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path

import boto3

from tests.cluster.aws_account import REGION, ROOT, VARIABLES

CLONE_NEWNET = 0x40000000
HUB, PREFIX = "172.31.255.254", 16  # in the range of moto's default VPC
HOME, SHARED = "/tmp/home", "/tmp/shared"  # as each machine sees them
PATIENCE = 900  # seconds

ENVIRONMENT = VARIABLES | {
    "HOME": HOME,
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "PYTHONPATH": f"{HOME}/captune",  # in place of an editable install
    "AWS_ENDPOINT_URL": f"http://{HUB}:5000",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "LANG": "C.UTF-8",
}


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return outcome


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


@contextlib.contextmanager
def private_network(folder):
    """Moves this thread, and whatever it starts, to the hub of a new network."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outside:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        network = Network(folder)
        try:
            ip("link", "set", "lo", "up")
            # Without an address of its own, a bridge takes that of a port, which may go.
            ip("link", "add", "hub", "address", "02:00:00:00:00:01", "up", "type", "bridge")
            ip("address", "add", f"{HUB}/{PREFIX}", "dev", "hub")
            yield network
        finally:
            for machine in network.machines.values():
                machine.switch_off()
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


class Network:
    def __init__(self, folder):
        self.folder, self.shared = folder, folder / "shared"
        self.shared.mkdir()
        self.machines = {}

    def add(self, name, address, authorised_key=None):
        """With a key, the machine runs an SSH server that lets its holder in as `ubuntu`."""
        machine = self.machines[name] = Machine(self, name, address)
        if authorised_key:
            machine.serve_ssh(authorised_key)
        return machine


class Machine:
    def __init__(self, network, name, address):
        self.name, self.address = name, address
        self.tmp = network.folder / name
        self.home = self.tmp / "home"
        (self.home / ".ssh").mkdir(parents=True)
        exports = [f"export {key}={shlex.quote(value)}\n" for key, value in ENVIRONMENT.items()]
        (self.home / ".bashrc").write_text("".join(exports))
        users = f"ubuntu:*:0:0::{HOME}:/bin/bash\n" + Path("/etc/passwd").read_text()
        (self.tmp / "passwd").write_text(users)
        (self.tmp / "hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")

        mounts = {self.tmp / "passwd": "/etc/passwd", self.tmp / "hosts": "/etc/hosts"}
        kept = [Path(p) for p in (ROOT, sys.prefix, sys.base_prefix) if str(p).startswith("/tmp/")]
        for source, target in {network.shared: SHARED, **{path: path for path in kept}}.items():
            mounts[source] = self.tmp / Path(target).relative_to("/tmp")
            mounts[source].mkdir(parents=True, exist_ok=True)
        boot = [
            *(shlex.join(["mount", "--bind", str(s), str(t)]) for s, t in mounts.items()),
            shlex.join(["mount", "--rbind", str(self.tmp), "/tmp"]),
            "mount -t tmpfs tmpfs /dev/shm",
            "mount -t tmpfs tmpfs /run",
            "mkdir /run/sshd",
            f"hostname {name}",
            "echo up",
            "read",  # so the machine goes off with the tests, however they end
        ]
        namespaces = [
            "--net",
            "--pid",
            "--mount",
            "--uts",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        self._init = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-c", " && ".join(boot)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._init.stdout.readline() == b"up\n"
        pid = str(self._init.pid)
        cable = ["type", "veth", "peer", "name", "eth0", "netns", pid]
        ip("link", "add", f"to{pid}", "up", "master", "hub", *cable)
        self.run(f"ip link set lo up; ip link set eth0 up; ip a add {address}/{PREFIX} dev eth0")

    def serve_ssh(self, authorised_key):
        (self.home / ".ssh" / "authorized_keys").write_text(authorised_key)
        self.run(
            "ssh-keygen -q -t ed25519 -N '' -f /tmp/host_key && $(command -v sshd) -f /dev/null "
            "-h /tmp/host_key -E /tmp/sshd.log -o StrictModes=no -o PasswordAuthentication=no"
        )

    def start(self, script):
        """Returns the process, and the file that gets its output."""
        log = self.tmp / f"command-{len(list(self.tmp.glob('command-*')))}.log"
        pid = self._init.pid
        enter = [f"--target={pid}", "--net", "--mount", "--uts"]
        enter.append(f"--pid=/proc/{pid}/ns/pid_for_children")
        with log.open("w") as output:
            process = subprocess.Popen(
                ["nsenter", *enter, "bash", "-c", f"cd; {script}"],
                env=ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        return process, log

    def run(self, script, status=0):
        process, log = self.start(script)
        assert process.wait(PATIENCE) == status, log.read_text()
        return log.read_text()

    def listening(self):
        """The addresses and ports that its servers listen on."""
        return [line.split()[3] for line in self.run("ss -Hltn").splitlines()]

    @property
    def is_off(self):
        return self._init.poll() is not None

    def switch_off(self):
        self._init.kill()
        self._init.wait()


class Cloud:
    """moto as AWS, with a machine for each instance for as long as the instance runs."""

    def __init__(self, network, laptop):
        self._network, self._laptop = network, laptop
        self._over = threading.Event()
        session = boto3.Session("testing", "testing", region_name=REGION)
        self.ec2, self.s3 = (
            session.client(name, endpoint_url=ENVIRONMENT["AWS_ENDPOINT_URL"])
            for name in ("ec2", "s3")
        )

    def __enter__(self):
        from moto.server import ThreadedMotoServer

        self._server = ThreadedMotoServer(HUB, 5000, verbose=False)
        self._server.start()
        self._keeper = threading.Thread(target=self._keep_up, daemon=True)
        self._keeper.start()
        return self

    def __exit__(self, *error):
        self._over.set()
        self._keeper.join()
        self._server.stop()

    def running(self, kind):
        """The machines of the running instances of Ray's kind "head" or "worker"."""
        return [
            self._network.machines.get(instance["InstanceId"])
            for instance in self._instances()
            if instance["State"]["Name"] == "running"
            and {"Key": "ray-node-type", "Value": kind} in instance["Tags"]
        ]

    def _instances(self):
        return [i for r in self.ec2.describe_instances()["Reservations"] for i in r["Instances"]]

    def _keep_up(self):
        while not self._over.wait(1):
            for instance in self._instances():
                name, running = instance["InstanceId"], instance["State"]["Name"] == "running"
                if running and name not in self._network.machines:
                    key = self._laptop.run(f"ssh-keygen -y -f .ssh/{instance['KeyName']}.pem")
                    self._network.add(name, instance["PrivateIpAddress"], key)
                elif not running and name in self._network.machines:
                    self._network.machines[name].switch_off()
