"""The GPU tests and the benchmarks run their clients as on a node with no NVIDIA card."""

from support import gpu
from support.container import in_namespace
from support.harness import run, scratch_folder

WITH_A_CARD = (
    'mount -t tmpfs none "$1"; touch "$1/null" "$1/nvidia0" "$1/nvidiactl"; mkdir "$1/shm"; touch "$1/shm/ring"; '
    'mount --bind /dev/null "$1/null"; mount --rbind "$1" /dev; '
    "mount -t tmpfs none /proc/driver; mkdir /proc/driver/nvidia"
)


def test_the_device_files_are_absent_and_shared_memory_stays():
    node = in_namespace(WITH_A_CARD, scratch_folder())
    listing = ["find", "/dev/", "/proc/driver", "-name", "nvidia*", "-o", "-name", "ring"]
    assert len(run([*node, *listing]).stdout.split()) == 4
    result = run([*node, *gpu.HIDE, *listing])
    assert (result.returncode, result.stdout) == (0, "/dev/shm/ring\n"), result
