"""Prints as JSON which devices CUDA and NVML show to this process."""

import ctypes
import json
import uuid

import pynvml


def cuda_devices():
    cuda, count, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    if result := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return result
    found = []
    for device in range(count.value):
        assert cuda.cuDeviceGetUuid_v2(name, device) == 0
        found.append(f"GPU-{uuid.UUID(bytes=name.raw)}")
    return found


def nvml_devices():
    pynvml.nvmlInit()
    handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    found = [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
    for name in found:
        assert pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByUUID(name)) == found.index(name)
    return found, [pynvml.nvmlDeviceGetMemoryInfo(handle).total for handle in handles]


if __name__ == "__main__":
    names, memory = nvml_devices()
    print(json.dumps({"cuda": cuda_devices(), "nvml": names, "memory": memory}))
