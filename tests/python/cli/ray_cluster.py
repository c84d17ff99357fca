"""A Ray cluster of two worker nodes, in namespaces of its own that have no network but loopback."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

ADDRESS = "127.0.0.1:6379"
# Ending the first process of a PID namespace ends all the others, so nothing of Ray's is left behind.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]

_RAISE_LOOPBACK_AND_WAIT = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print(flush=True)
sys.stdin.read()
"""


class Cluster:
    def __init__(self, holder, folder):
        self._namespaces = Path(f"/proc/{holder.pid}/ns")
        self._environment = os.environ | {
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Otherwise it matters whether Ray has ever left a token in the user's home folder.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }

    def start(self, *arguments):
        """Starts Python inside the namespaces."""
        spaces = {"user": "user", "net": "net", "mount": "mnt", "pid": "pid_for_children"}
        enter = [f"--{option}={self._namespaces / name}" for option, name in spaces.items()]
        return subprocess.Popen(
            ["nsenter", *enter, "--preserve-credentials", "--wd=.", sys.executable, *map(str, arguments)],
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments):
        process = self.start(*arguments)
        out, err = process.communicate(timeout=300)
        assert process.returncode == 0, out + err
        return out

    def processes_reading(self, path):
        """The ids, as seen from outside, of the cluster's processes that have this file open."""
        namespace, found = (self._namespaces / "pid_for_children").readlink(), []
        for process in Path("/proc").glob("[0-9]*"):
            # Processes come and go, and those of other users are closed.
            with contextlib.suppress(OSError):
                is_inside = (process / "ns/pid").readlink() == namespace
                if is_inside and any(
                    os.path.realpath(file) == str(path) for file in (process / "fd").iterdir()
                ):
                    found.append(int(process.name))
        return found


@contextlib.contextmanager
def two_workers():
    command = [*UNSHARE, sys.executable, "-c", _RAISE_LOOPBACK_AND_WAIT]
    # pytest's folders have names too long for Ray's sockets.
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline()
        cluster = Cluster(holder, folder)
        assert cluster.run("-c", "import socket; print(*dict(socket.if_nameindex()).values())") == "lo\n"
        start = [
            "-m",
            "ray.scripts.scripts",
            "start",
            "--disable-usage-stats",
            "--object-store-memory=200000000",
        ]
        cluster.run(*start, "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false")
        for _ in range(2):
            cluster.run(*start, f"--address={ADDRESS}", "--num-cpus=1")
        yield cluster
