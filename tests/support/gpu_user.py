"""For programs that use CUDA and ask NVML about it. Run with a number, it holds that many MiB until its input ends."""

import ctypes
import os
import subprocess
import sys

import pynvml

MIB = 1 << 20


def check(result):
    assert result == 0, result


def start_using(mebibytes, device=0):
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
    check(cuda.cuCtxSetCurrent(context))
    check(cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(mebibytes * MIB)))
    return cuda


def start_sibling(mebibytes):
    """Another process that uses the GPU, until its standard input is closed."""
    sibling = subprocess.Popen(
        [sys.executable, __file__, str(mebibytes)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert sibling.stdout.readline().startswith(b"using")
    return sibling


def listed(index=0):
    """The MiB of each process on the device, by its id."""
    pynvml.nvmlInit()
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(index))
    return {process.pid: process.usedGpuMemory // MIB for process in processes}


def smi(*flags):
    return subprocess.run(["nvidia-smi", *flags], check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    start_using(int(sys.argv[1]))
    print("using as", os.getpid(), flush=True)
    sys.stdin.read()
