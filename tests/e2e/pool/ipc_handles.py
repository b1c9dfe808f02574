"""With no argument, prints the IPC handle of memory that holds 42 and waits. With one, opens that handle."""

import ctypes
import sys


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


cuda = ctypes.CDLL("libcuda.so.1")
context, address, value = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_int()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
if sys.argv[1:]:
    result = cuda.cuIpcOpenMemHandle_v2(ctypes.byref(address), Handle.from_buffer_copy(bytes.fromhex(sys.argv[1])), 1)
    assert result or cuda.cuMemcpyDtoH_v2(ctypes.byref(value), address, ctypes.c_size_t(4)) == 0
    print(f"refused with {result}" if result else f"holds {value.value}")
else:
    handle = Handle()
    assert cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(2 << 20)) == 0
    assert cuda.cuMemsetD32_v2(address, 42, ctypes.c_size_t(1)) == cuda.cuCtxSynchronize() == 0
    assert cuda.cuIpcGetMemHandle(ctypes.byref(handle), address) == 0
    print("handle", bytes(handle).hex(), flush=True)
    sys.stdin.read()
