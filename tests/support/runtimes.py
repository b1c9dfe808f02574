"""The releases of the CUDA runtime that scripts/fetch-cudart has fetched, and a program that runs on any of them."""

import re

from support.harness import BUILD, ROOT
from support.toolchain import compile_program

# Read from the script, so that a release which was not fetched fails its test and is not left out.
VERSIONS = re.search(r"^versions=\((.*?)\)", (ROOT / "scripts/fetch-cudart").read_text(), re.M | re.S)[1].split()
ON_A_GPU = [VERSIONS[0], "12.9.79", VERSIONS[-1]]


def library(version):
    folder = BUILD / "cudart" if (BUILD / "cudart").exists() else ROOT / ".deps/cudart"
    path = folder / version / "libcudart.so"
    assert path.exists(), f"{path} is missing. Run scripts/setup --test."
    return path


def programs():
    folder = ROOT / "tests/programs"
    return [
        compile_program(folder / "any_runtime.c", "-ldl"),
        compile_program(folder / "any_runtime_code.cu", "-fatbin"),
    ]


def command(version):
    program, code = programs()
    return [program, library(version), code]


def check(route, version, env=None):
    """The program passes, with nothing on standard error."""
    result = route.run(command(version), env)
    major, minor, _ = map(int, version.split("."))
    assert (result.returncode, result.stdout, result.stderr) == (0, f"ok {major * 1000 + minor * 10}\n", ""), result
