"""A server that shows one device as two peers (twins.c), and processes that seem to be on nodes of their own."""

import contextlib
import ctypes
import functools
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from support.harness import CPU_DRIVER, ROOT, Command, Server, sanitizer_environment, scratch_folder
from support.toolchain import compile_program


def twins_object() -> Path:
    return compile_program(ROOT / "tests/support/twins.c", "-c", "-fPIC")


def nvidias_driver() -> Path:
    ctypes.CDLL("libcuda.so.1")
    return Path(re.findall(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0])


@functools.cache
def folder(device: str) -> Path:
    """Has a libcuda.so.1 and a libnvidia-ml.so.1. They are linked with an empty library, which the driver replaces."""
    place = scratch_folder()
    card, twins = place / "libcard.so", place / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", card], check=True)
    subprocess.run(["cc", "-shared", twins_object(), "-Wl,-Bsymbolic,--no-as-needed", card, "-o", twins], check=True)
    card.unlink()
    card.symlink_to(CPU_DRIVER if device == "cpu" else nvidias_driver())
    (place / "libnvidia-ml.so.1").symlink_to(twins)
    return place


@contextlib.contextmanager
def server(key: Path, device: str, host: str = "127.0.0.1", prefix: Command = (), **env: str) -> Iterator[Server]:
    """It has no sandbox, which would hide the stand-in's folder, and deny the CPU device its compiler."""
    path = os.pathsep.join(filter(None, [str(folder(device)), os.environ.get("LD_LIBRARY_PATH")]))
    env = {**sanitizer_environment(), "LD_LIBRARY_PATH": path, **env}
    flags = ["--device", "gpu", "--no-sandbox", *(["--worker-user", "root"] if os.geteuid() == 0 else [])]
    with Server(key, *flags, host=host, env=env, prefix=[*prefix, "env", "-u", "CUDA_VISIBLE_DEVICES"]) as twins:
        yield twins


def node(name: str) -> Command:
    """A command prefix that gives a host name, a /dev/shm and process ids of its own. It needs root."""
    namespaces = ["unshare", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*namespaces, "sh", "-ec", 'hostname "$0"; mount -n -t tmpfs none /dev/shm; "$@"', name]


def transports(*logs: str) -> set[str]:
    """Those that NCCL_DEBUG=INFO names, as "0-1 P2P" with the lower rank first."""
    found = re.findall(r" : (\d+)\[\w+\] -> (\d+)\[\w+\].* via ([A-Z0-9]+)", "".join(logs))
    return {f"{min(one, other, key=int)}-{max(one, other, key=int)} {transport}" for one, other, transport in found}
