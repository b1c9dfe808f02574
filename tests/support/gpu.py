"""This machine's own GPU, and how to keep a client away from it."""

import functools
import shutil
import subprocess
from pathlib import Path

HIDE = [str(Path(__file__).with_name("bare-node"))]


def present() -> bool:
    return Path("/dev/nvidiactl").exists() and shutil.which("nvidia-smi") is not None


def query(field: str) -> str:
    command = ["nvidia-smi", "-i", "0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def joules() -> float:
    """Reads the card's energy counter."""
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetTotalEnergyConsumption(pynvml.nvmlDeviceGetHandleByIndex(0)) / 1e3


@functools.cache
def hiding_prefix() -> list[str]:
    """A command prefix that hides the NVIDIA card. It is empty where namespaces are not permitted."""
    permitted = present() and subprocess.run([*HIDE, "true"], capture_output=True).returncode == 0
    return HIDE if permitted else []
