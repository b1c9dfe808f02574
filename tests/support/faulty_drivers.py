"""Servers whose driver is one of the mocks that wrap the CPU device, and go wrong when a test makes a file."""

import os
from pathlib import Path

from support.harness import BUILD, CPU_DRIVER, Server, sanitizer_environment


def faulty_server(key: Path, driver: str, faults: Path, *flags: str) -> Server:
    """`driver` names a file of tests/support/mocks, and `faults` is the folder in which that looks."""
    library = BUILD / f"tests/support/lib{driver}.so"
    (faults / "libcuda.so.1").symlink_to(library)
    path = f"{faults}:{library.parent}:{CPU_DRIVER.parent}"
    env = {**sanitizer_environment(), "LD_LIBRARY_PATH": path, "FAULTS": str(faults)}
    own_user = ["--worker-user", "root"] if os.geteuid() == 0 else []
    return Server(key, "--device", "gpu", "--warm", "0", *own_user, *flags, env=env)
