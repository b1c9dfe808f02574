"""Uses the driver API in the way that the first argument names, and prints what came of it as JSON."""

import ctypes
import json
import os
import signal
import sys
import threading
from ctypes import byref, c_size_t, c_void_p

PTX = b".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry two(.param .u32 a, .param .u64 b) { ret; }"

cuda = ctypes.CDLL("libcuda.so.1")


def start():
    context = c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0


def parameter_count():
    module, function, count = c_void_p(), c_void_p(), c_size_t()
    assert cuda.cuModuleLoadData(byref(module), PTX) == cuda.cuModuleGetFunction(byref(function), module, b"two") == 0
    assert cuda.cuFuncGetParamCount(function, byref(count)) == 0
    return count.value


def variables(*late):
    """`late` are set after the program has asked for the driver's version, and before cuInit."""
    assert cuda.cuDriverGetVersion(byref(ctypes.c_int())) == 0
    os.environ.update(setting.split("=") for setting in late)
    start()
    name = ctypes.create_string_buffer(1024)
    assert cuda.cuDeviceGetName(name, len(name), 0) == 0
    return dict(setting.split("=", 1) for setting in name.value.decode().split()[1:] if "=" in setting)


def loading():
    """The driver's mode of loading, and the result of loading PTX."""
    start()
    mode = ctypes.c_int()
    assert cuda.cuModuleGetLoadingMode(byref(mode)) == 0
    return [mode.value, cuda.cuModuleLoadData(byref(c_void_p()), PTX)]


def entry_points(*names):
    version, pointer, found = ctypes.c_int(), c_void_p(), []
    for name in names:
        assert cuda.cuGetProcAddress_v2(name.encode(), byref(pointer), 13050, ctypes.c_uint64(0), None) == 0
        found += [name] if pointer else []
    assert cuda.cuDriverGetVersion(byref(version)) == 0
    return [version.value, found]


def contexts():
    context, device = c_void_p(), ctypes.c_int()
    assert cuda.cuInit(0) == 0
    return [
        cuda.cuCtxCreate_v2(byref(context), 0, 0),
        cuda.cuCtxCreate_v4(byref(context), None, 0, 0),
        cuda.cuCtxGetDevice_v2(byref(device), context),
        cuda.cuCtxSynchronize_v2(context),
    ]


def log():
    """Registers before cuInit. Then what the callback has heard after a failure, and after it was unregistered."""
    heard, handle = [], c_void_p()

    @ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_int, c_void_p, c_size_t)
    def callback(data, level, text, length):
        heard.append([data, level, ctypes.string_at(text, length).decode(), threading.current_thread().name])

    assert cuda.cuLogsRegisterCallback(callback, c_void_p(7), byref(handle)) == 0
    start()
    # The worker counts parameters by asking until the driver fails, which the program must not hear of.
    assert parameter_count() == 2 and not heard
    assert cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(0)) != 0
    first = list(heard)
    assert cuda.cuLogsUnregisterCallback(handle) == 0 and cuda.cuLogsUnregisterCallback(handle) != 0
    assert cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(0)) != 0
    return [first, len(heard)]


def fork_during_log():
    """The exit status of a child that unregisters a callback in which another thread of its parent is."""
    entered, forked, handle = threading.Event(), threading.Event(), c_void_p()

    @ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_int, c_void_p, c_size_t)
    def callback(*_):
        entered.set()
        forked.wait()

    def fail():
        start()
        cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(0))

    assert cuda.cuLogsRegisterCallback(callback, None, byref(handle)) == 0
    threading.Thread(target=fail).start()
    entered.wait()
    if not (child := os.fork()):
        signal.alarm(10)
        os._exit(cuda.cuLogsUnregisterCallback(handle))
    forked.set()
    return os.waitpid(child, 0)[1]


def private(table, slot, status):
    """Asks for a table, calls one of its slots if it exists, and exits with that status."""
    start()
    slots = ctypes.POINTER(c_void_p)()
    result = cuda.cuGetExportTable(byref(slots), bytes.fromhex(table))
    for _ in range(0 if result else 2):
        result = ctypes.CFUNCTYPE(ctypes.c_int)(slots[int(slot)])()
    print(result)
    sys.exit(int(status))


def early_table(table):
    return cuda.cuGetExportTable(byref(c_void_p()), bytes.fromhex(table))


def pinned(mebibytes):
    """With room for one such buffer but not two: each way to get a second, before and after the first is freed."""
    start()
    size, first, second = c_size_t(int(mebibytes) << 20), c_void_p(), c_void_p()
    own = ctypes.create_string_buffer(size.value)
    assert cuda.cuMemAllocHost_v2(byref(first), size) == 0
    results = [cuda.cuMemAllocHost_v2(byref(second), size), cuda.cuMemHostRegister_v2(own, size, 0)]
    # The device now needs the first, which must not be charged twice.
    results += [cuda.cuStreamWriteValue32_v2(None, first, 5, 0), cuda.cuCtxSynchronize()]
    results.append(ctypes.c_int.from_address(first.value).value)
    assert cuda.cuMemFreeHost(first) == 0
    results += [cuda.cuMemHostRegister_v2(own, size, 0), cuda.cuMemHostUnregister(own)]
    results.append(cuda.cuMemAllocHost_v2(byref(second), size))
    assert cuda.cuDevicePrimaryCtxReset_v2(0) == 0
    start()
    return [*results, cuda.cuMemAllocHost_v2(byref(second), size)]


def newer_functions():
    """Those of CUDA 13.1 and later that need no such driver."""
    start()
    stream, memory = c_void_p(), c_void_p()
    assert cuda.cuStreamCreate(byref(stream), 0) == cuda.cuMemAlloc_v2(byref(memory), c_size_t(6)) == 0
    in_stream_order, back, calls = (ctypes.c_int * 8)(1), ctypes.create_string_buffer(6), []
    for ends in ((memory, b"hello"), (back, memory)):
        assert cuda.cuMemcpyWithAttributesAsync(*ends, c_size_t(6), in_stream_order, stream) == 0
    callback = ctypes.CFUNCTYPE(None, c_void_p)(calls.append)
    assert cuda.cuLaunchHostFunc_v2(stream, callback, c_void_p(1), 1) == 0

    graph, node, executable = c_void_p(), c_void_p(), c_void_p()
    host_node = (ctypes.c_uint64 * 32)(3, 0, ctypes.cast(callback, c_void_p).value, 2)
    assert cuda.cuGraphCreate(byref(graph), 0) == 0
    assert cuda.cuGraphAddNode_v3(byref(node), graph, None, None, c_size_t(0), host_node) == 0
    host_node[3] = 3
    assert cuda.cuGraphNodeSetParams_v2(node, host_node) == 0
    assert cuda.cuGraphInstantiateWithFlags(byref(executable), graph, ctypes.c_uint64(0)) == 0
    assert cuda.cuGraphLaunch(executable, stream) == cuda.cuStreamSynchronize(stream) == 0
    return [parameter_count(), back.value.decode(), calls]


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
