"""For each framework, what a user's first program does: find the device, and move data there and back.

Usage: programs.py NAME, with the Python that has that framework. The CPU device runs only PTX, and most of the
frameworks' own kernels come as machine code, so only those that can compile to PTX also compute.
"""

import ctypes
import gzip
import json
import sys
import tempfile
from pathlib import Path

import numpy

# Large enough for the bulk lanes.
HOST = numpy.arange(3 << 20, dtype=numpy.int32)
DEVICE_NAME = "CPU device"


def check_torch():
    import torch

    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    assert DEVICE_NAME in torch.cuda.get_device_name()
    there = torch.from_numpy(HOST).cuda()
    assert there.is_cuda and (there.clone().cpu().numpy() == HOST).all()
    pinned = torch.zeros(len(HOST), dtype=torch.int32, pin_memory=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        pinned.copy_(there, non_blocking=True)
    torch.cuda.synchronize()
    assert (pinned.numpy() == HOST).all()


def ptx_kernel():
    """The driver, and a function that launches a kernel which the CPU device can run."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, module, kernel = (ctypes.c_void_p() for _ in range(3))
    code = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry _Z7nothingv() { ret; }"
    assert not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) and not driver.cuCtxSetCurrent(context)
    assert not driver.cuModuleLoadData(ctypes.byref(module), code)
    assert not driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"_Z7nothingv")

    def launch():
        assert not driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)

    return driver, launch


def check_torch_with_its_profiler():
    import torch

    torch.cuda.init()
    _, launch = ptx_kernel()
    for _ in range(2):
        with torch.profiler.profile() as profile:
            torch.from_numpy(HOST[:1000]).cuda().cpu()
            with torch.profiler.record_function("step"):
                for _ in range(3):
                    launch()
        events = profile.events()
        on_device = [event for event in events if event.device_type == torch.autograd.DeviceType.CUDA]
        copies = ["Memcpy HtoD (Pageable -> Device)", "Memcpy DtoH (Device -> Pageable)"]
        assert [e.name for e in on_device if e.name != "step"] == [*copies, *["nothing()"] * 3], on_device
        assert [k.name for e in events if e.name == "aten::copy_" for k in e.kernels] == copies
        launches = [event for event in events if event.name == "cuLaunchKernel"]
        kernels = [event for event in on_device if event.name == "nothing()"]
        assert all(a.time_range.start < b.time_range.start for a, b in zip(launches, kernels, strict=True))
        assert {e.cpu_parent.name for e in events if e.name == "cudaMemcpyAsync"} == {"aten::copy_"}


def check_jax():
    import jax

    (device,) = jax.devices()
    assert device.platform == "gpu" and DEVICE_NAME in device.device_kind, device
    there = jax.device_put(HOST)
    assert there.devices() == {device} and (numpy.asarray(there) == HOST).all()


def check_jax_after_the_driver():
    """As when another framework comes first in the program."""
    assert ctypes.PyDLL("libcuda.so.1").cuInit(0) == 0
    check_jax()


def check_jax_with_its_profiler():
    import jax

    jax.devices()
    driver, launch = ptx_kernel()
    graph, node, executable = (ctypes.c_void_p() for _ in range(3))
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                check_jax()
                launch()
                assert not driver.cuGraphCreate(ctypes.byref(graph), 0)
                assert not driver.cuGraphAddEmptyNode(ctypes.byref(node), graph, None, ctypes.c_size_t(0))
                assert not driver.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, ctypes.c_uint64(0))
                assert not driver.cuGraphLaunch(executable, None) and not driver.cuCtxSynchronize()
            (path,) = Path(folder).rglob("*.trace.json.gz")
            events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        gpus = {e["pid"] for e in events if e.get("name") == "process_name" and "GPU" in e["args"]["name"]}
        names = {e["name"] for e in events if e.get("ph") == "X" and e["pid"] in gpus}
        assert {"nothing()", "graph", "MemcpyH2D", "MemcpyD2H"} <= names, names


def check_jax_on_the_cpu():
    import jax

    assert [device.platform for device in jax.devices()] == ["cpu"]


def check_cupy():
    import cupy

    assert DEVICE_NAME.encode() in cupy.cuda.runtime.getDeviceProperties(0)["name"]
    there = cupy.asarray(HOST)
    assert (there.get() == HOST).all() and ((there + 1).get() == HOST + 1).all()


def check_triton():
    """Triton's tensors are PyTorch's. It builds its own link to the driver with the C compiler, against libcuda."""
    import torch
    import triton

    driver = triton.runtime.driver.active
    assert driver.get_current_target().backend == "cuda"
    counts = driver.utils.get_device_properties(0)["multiprocessor_count"]
    assert counts == torch.cuda.get_device_properties(0).multi_processor_count
    there = torch.from_numpy(HOST).to(driver.get_active_torch_device())
    assert there.is_cuda and (there.cpu().numpy() == HOST).all()


def check_tensorflow():
    import tensorflow as tf

    (device,) = tf.config.list_physical_devices("GPU")
    assert DEVICE_NAME in tf.config.experimental.get_device_details(device)["device_name"]
    tf.config.set_soft_device_placement(False)
    with tf.device("GPU:0"):
        # TensorFlow keeps int32 tensors in host memory, whatever their device.
        there = tf.identity(HOST.astype(numpy.float32))
    assert there.backing_device.endswith("GPU:0") and (there.numpy() == HOST).all()


def check_numba_cuda():
    from numba import cuda

    assert cuda.is_available() and DEVICE_NAME in str(cuda.get_current_device().name)
    assert (cuda.to_device(HOST).copy_to_host() == HOST).all()


def pause():
    print("paused", flush=True)
    input()


def check_torch_through_a_move():
    import torch

    there, pinned = torch.from_numpy(HOST).cuda(), torch.from_numpy(HOST).pin_memory()
    copy = torch.empty_like(there)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    copy.copy_(pinned, non_blocking=True)
    pause()
    end.record()
    assert (there.cpu().numpy() == HOST).all() and (copy.cpu().numpy() == HOST).all() and start.elapsed_time(end) > 0
    check_torch()


def check_jax_through_a_move():
    import jax

    there = jax.device_put(HOST).block_until_ready()
    pause()
    assert (numpy.asarray(there) == HOST).all()
    check_jax()


def check_cupy_through_a_move():
    import cupy

    there = cupy.asarray(HOST)
    with cupy.cuda.Stream() as stream:
        there += 1
        stream.begin_capture()
        there += 1
        graph = stream.end_capture()
        graph.launch()
        pause()
        graph.launch()
        assert ((there + 1).get() == HOST + 4).all()


if __name__ == "__main__":
    globals()[f"check_{sys.argv[1].replace('-', '_')}"]()
    print("finished")
