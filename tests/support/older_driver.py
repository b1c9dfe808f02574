"""A stand-in for an older NVIDIA driver: the CPU device, with only the functions that such a driver has."""

import contextlib
import functools
import os
import re
import subprocess

from support.harness import BUILD, CPU_DRIVER, ROOT, Server, sanitizer_environment, scratch_folder


@functools.cache
def versions():
    """For each symbol, the version of CUDA that brought it, as the generator has read it from cudaTypedefs.h."""
    table = re.findall(r'^\{"\w+", (\d+), .*\(void \*\)(\w+)\},$', (BUILD / "generated/client.c").read_text(), re.M)
    return {symbol: int(version) for version, symbol in table}


@functools.cache
def folder(version):
    """Returns a folder with a libcuda.so.1 for that version of CUDA."""
    exported = subprocess.check_output(["nm", "-D", "--defined-only", "-j", CPU_DRIVER], text=True).split()
    source = ROOT / "tests/support/older_driver.c"
    own = re.findall(r"^CUresult (cu\w+)", source.read_text(), re.M)
    names = [name for name in exported if versions().get(name, version + 1) <= version and name not in own]
    place = scratch_folder()
    defines = [
        f"-DVERSION={version}",
        f'-DCPU_DRIVER="{CPU_DRIVER}"',
        "-DFORWARDED=" + " ".join(f"X({n})" for n in names),
    ]
    include = f"-I{ROOT}/.deps/cudart/include"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-w", include, *defines, source, "-o", place / "libcuda.so.1"], check=True
    )
    return place


def environment(version):
    return {**sanitizer_environment(), "LD_LIBRARY_PATH": str(folder(version))}


@contextlib.contextmanager
def server(key, version, *flags, env=None):
    """A server on the stand-in. It has no sandbox, since a GPU worker's would deny the CPU device its compiler."""
    env = {**environment(version), **(env or {})}
    as_root = ["--worker-user", "root"] if os.geteuid() == 0 else []
    with Server(key, "--device", "gpu", "--no-sandbox", *as_root, *flags, env=env) as older:
        yield older
