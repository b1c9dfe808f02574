"""Servers whose driver is a mock that wraps the CPU device, such as those that go wrong when a test makes a file."""

import os
from pathlib import Path

from support.harness import BUILD, CPU_DRIVER, ROOT, Server, sanitizer_environment
from support.toolchain import compile_program


def wrapper_environment(library: Path, folder: Path) -> dict[str, str]:
    """What makes `library`, which wraps the CPU device, a server's driver. The link to it goes in `folder`."""
    (folder / "libcuda.so.1").symlink_to(library)
    return {**sanitizer_environment(), "LD_LIBRARY_PATH": f"{folder}:{library.parent}:{CPU_DRIVER.parent}"}


def compile_wrapper(name: str) -> Path:
    flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", str(CPU_DRIVER), f"-Wl,-rpath,{CPU_DRIVER.parent}"]
    return compile_program(ROOT / f"tests/support/{name}.c", *flags)


def faulty_server(key: Path, driver: str, faults: Path, *flags: str) -> Server:
    """`driver` names a file of tests/support/mocks, and `faults` is the folder in which that looks."""
    env = {**wrapper_environment(BUILD / f"tests/support/lib{driver}.so", faults), "FAULTS": str(faults)}
    own_user = ["--worker-user", "root"] if os.geteuid() == 0 else []
    return Server(key, "--device", "gpu", "--warm", "0", *own_user, *flags, env=env)
