"""Goes beyond the limit on an image or on handles, prints CUDA's answer, and then shows that it can go on."""

import ctypes
import struct
import sys

DISABLE_TIMING = 2

cuda = ctypes.CDLL("libcuda.so.1")
context, handle = ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
if sys.argv[1] == "image":
    # Only the header exists, so nothing behind it may be read.
    print(cuda.cuModuleLoadData(ctypes.byref(handle), struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 1 << 30)))
else:
    count = 0
    while not (result := cuda.cuEventCreate(ctypes.byref(handle), DISABLE_TIMING)):
        count += 1
    print(result, count)
    assert cuda.cuEventDestroy_v2(handle) == 0
assert cuda.cuEventCreate(ctypes.byref(handle), DISABLE_TIMING) == cuda.cuCtxSynchronize() == 0
