"""The systemd unit makes the device files of every GPU before the server, which has no privileges, starts."""

import re
import shlex
import subprocess

import pytest
from support.harness import ROOT

# What nvidia-modprobe does: it loads a module, and makes the device file of each -c. With -u these are the unified
# memory module's, and no GPU's. Minor 255 is the control device. The GPUs appear in /proc once the module is loaded.
NVIDIA_MODPROBE = """#!/bin/sh -e
cd "$(dirname "$0")"
[ ! -d unloaded ] || mv unloaded gpus
case "$*" in
'-u -c 0') touch dev/nvidia-uvm dev/nvidia-uvm-tools ;;
'-c 255') touch dev/nvidiactl ;;
'-c '[0-9]*) touch "dev/nvidia$2" ;;
*) exit 1 ;;
esac
"""


@pytest.mark.parametrize("minors", [[], [0], [3, 1], list(range(70))], ids=len)
def test_every_gpu_gets_its_device_file(tmp_path, minors):
    (tmp_path / "dev").mkdir()
    for bus, minor in enumerate(minors):
        folder = tmp_path / f"unloaded/0000:{bus:02x}:00.0"
        folder.mkdir(parents=True)
        (folder / "information").write_text(f"IRQ: \t\t 9\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n")
    (tmp_path / "nvidia-modprobe").write_text(NVIDIA_MODPROBE)
    (tmp_path / "nvidia-modprobe").chmod(0o755)

    # "-" lets a machine with no driver serve the CPU device, and "+" runs the line as root.
    for line in re.findall(r"^ExecStartPre=-\+(.*)", (ROOT / "packaging/yonder.service.in").read_text(), re.MULTILINE):
        assert not re.search(r"[$%\\]", line), "systemd would expand this, and the test would not"
        line = re.sub(r"/usr/bin(?=/nvidia-modprobe)|/proc/driver/nvidia", str(tmp_path), line)
        subprocess.run(shlex.split(line), check=True)
    expected = {"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", *(f"nvidia{minor}" for minor in minors)}
    assert {path.name for path in (tmp_path / "dev").iterdir()} == expected
