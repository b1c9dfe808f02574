"""Ranks of one NCCL communicator, with nothing between them and the library. Each rank has a thread.

The ranks meet through a file in FOLDER. Under torchrun, mpirun and srun, the rank may be left out.
"""

import argparse
import ctypes
import os
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FLOAT32, SUM = 7, 0
MEETING_S = 60


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


def check(status: int, what: str) -> None:
    if status:
        # The other threads may wait for this one for ever.
        print(f"{what} failed with {status}", flush=True)
        os._exit(1)


class Library:
    """Calls a function by its name, and ends the process if that fails."""

    def __init__(self, path: str) -> None:
        self.loaded = ctypes.CDLL(path)

    def __call__(self, name: str, *arguments: object) -> None:
        check(getattr(self.loaded, name)(*arguments), name)


def meet(nccl: Library, folder: Path, rank: int) -> UniqueId:
    path = folder / "id"
    if rank == 0:
        unique = UniqueId()
        nccl("ncclGetUniqueId", ctypes.byref(unique))
        path.with_suffix(".new").write_bytes(bytes(unique))
        path.with_suffix(".new").rename(path)
    deadline = time.monotonic() + MEETING_S
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return UniqueId.from_buffer_copy(path.read_bytes())


def add_up(cuda: Library, nccl: Library, communicator: ctypes.c_void_p, rank: int, given: argparse.Namespace) -> None:
    """Only the two ends of the buffer are read back, so that the payload has no reason to cross the client's link."""
    buffer, count, sample = ctypes.c_uint64(), ctypes.c_size_t(given.bytes // 4), (ctypes.c_float * 256)()
    cuda("cuMemAlloc_v2", ctypes.byref(buffer), ctypes.c_size_t(given.bytes))
    for step in range(1, given.steps + 1):
        if step == 2:
            cuda("cuProfilerStart")  # statistics leave out the first, which loads code
        cuda("cuMemsetD32_v2", buffer, *struct.unpack("i", struct.pack("f", (rank + 1) * step)), count)
        nccl("ncclAllReduce", buffer, buffer, count, FLOAT32, SUM, communicator, None)
        for offset in (0, given.bytes - ctypes.sizeof(sample)):
            size = ctypes.c_size_t(ctypes.sizeof(sample))
            cuda("cuMemcpyDtoH_v2", sample, ctypes.c_uint64(buffer.value + offset), size)
            wanted = step * given.size * (given.size + 1) // 2
            check(set(sample) != {wanted}, f"the sum of step {step}")
    cuda("cuProfilerStop")


def run_rank(cuda: Library, nccl: Library, rank: int, device: int, given: argparse.Namespace) -> None:
    context, communicator = ctypes.c_void_p(), ctypes.c_void_p()
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    cuda("cuCtxSetCurrent", context)
    nccl("ncclCommInitRank", ctypes.byref(communicator), given.size, meet(nccl, given.folder, rank), rank)
    if given.steps:
        add_up(cuda, nccl, communicator, rank, given)
    nccl("ncclCommDestroy", communicator)
    sys.stdout.write(f"rank {rank} finished\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libnccl.so.2")
    parser.add_argument("folder", type=Path)
    parser.add_argument("size", type=int, help="the number of ranks in all processes")
    parser.add_argument("ranks", type=int, nargs="*", help="those of this process")
    parser.add_argument("--steps", type=int, default=0, help="all-reduces to run and check, which takes a GPU")
    parser.add_argument("--bytes", type=int, default=16 << 20, help="the size of each")
    given = parser.parse_args()
    launched = [
        int(os.environ[name]) for name in ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID") if name in os.environ
    ]
    ranks = given.ranks or launched[:1]
    nccl, cuda, devices = Library(given.library), Library("libcuda.so.1"), ctypes.c_int()
    cuda("cuInit", 0)
    cuda("cuDeviceGetCount", ctypes.byref(devices))
    with ThreadPoolExecutor(len(ranks)) as threads:
        list(threads.map(lambda rank: run_rank(cuda, nccl, rank, rank % devices.value, given), ranks))


if __name__ == "__main__":
    main()
