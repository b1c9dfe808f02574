"""What the tests of NVML and nvidia-smi share."""

import re
import sys
import textwrap
from pathlib import Path

from support.harness import BUILD, CPU_DRIVER, sanitizer_environment

GPU_USER = [sys.executable, Path(__file__).with_name("gpu_user.py")]

PROLOGUE = f"""
import ctypes, os, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from pynvml import *
from support.gpu_user import *
def code(function, *arguments):
    try:
        function(*arguments)
        return 0
    except NVMLError as error:
        return error.value
"""


def python(source):
    """A command that runs `source` with the names of pynvml and gpu_user.py, and `code` for a call's result."""
    return [sys.executable, "-uc", PROLOGUE + textwrap.dedent(source)]


def mock_cards(folder, count=1):
    """The environment of a server whose NVML is mocks/nvml_cards.c. Only a single card can run CUDA programs."""
    (folder / "libnvidia-ml.so.1").symlink_to(BUILD / "tests/support/libnvml_cards.so")
    (folder / "libcuda.so.1").symlink_to(CPU_DRIVER if count == 1 else BUILD / "tests/support/libfour_gpus.so")
    return {**sanitizer_environment(), "LD_LIBRARY_PATH": str(folder), "CARDS": str(count)}


def read_report(text):
    """The values of `nvidia-smi -q`, each under the labels that lead to it, joined by slashes."""
    values, path = {}, []
    for indent, label, value in re.findall(r"(?m)^( *)(\S.*?) *(?: : (.*))?$", text):
        path[len(indent) // 4 :] = ["GPU" if not indent and label.startswith("GPU ") else label]
        if value:
            values["/".join(path)] = value
    return values


def read_xml(element, path=""):
    """The same for `nvidia-smi -q -x`, from its root. Of elements with one path, the last counts."""
    if len(element) == 0:
        return {path: (element.text or "").strip()}
    return {
        key: value for child in element for key, value in read_xml(child, f"{path}/{child.tag}".lstrip("/")).items()
    }
