"""Compiles the C and CUDA programs of the benchmarks and the tests. YONDER_PROGRAMS names where they are kept."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from support.harness import BUILD, CLIENT_LIB, ROOT, Command

PROGRAMS = Path(os.environ.get("YONDER_PROGRAMS", BUILD / "programs")).resolve()
NVML_HEADERS = ROOT / ".deps/nvml/nvidia/cu13/include"  # for a toolkit that lacks nvml.h


def toolkit() -> Path:
    """As the build finds it, or else by the nvcc on the path."""
    for folder in (ROOT / ".deps/cuda", Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))):
        if (folder / "bin/nvcc").exists():
            return folder
    nvcc = shutil.which("nvcc")
    if not nvcc:
        raise FileNotFoundError("found no nvcc. Run `make setup`, or set CUDA_HOME.")
    return Path(nvcc).resolve().parent.parent


def compile_program(source: Path, *flags: str) -> Path:
    """Compiles once for each version of the source and its headers: those beside it, and measure.h.

    CUDA programs get nvcc's defaults: the static runtime, and PTX that both a GPU and the CPU device run.
    """
    inputs = [source, *sorted({*source.parent.glob("*.h"), ROOT / "tests/support/measure.h"})]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs) + repr(flags).encode()).hexdigest()
    program = PROGRAMS / digest[:16] / source.stem
    program.parent.mkdir(parents=True, exist_ok=True)
    with (program.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if program.exists():
            return program
        compiler = ["cc", "-O2", "-D_GNU_SOURCE", "-pthread", f"-I{toolkit()}/include", f"-I{NVML_HEADERS}"]
        if source.suffix == ".cu":
            compiler = [f"{toolkit()}/bin/nvcc"]
        # Either folder has a libcuda.so to link against. Neither is searched when the program runs.
        drivers = [f"-L{toolkit()}/lib64/stubs", f"-L{CLIENT_LIB}"]
        partial = program.with_suffix(".partial")
        subprocess.run([*compiler, source, "-o", partial, f"-I{ROOT}/tests/support", *drivers, *flags], check=True)
        return partial.rename(program)


def restricted(what: str) -> Command:
    """A command prefix that takes away one privilege: see restrict.c."""
    return [compile_program(ROOT / "tests/support/restrict.c"), what]
