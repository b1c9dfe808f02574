"""For each framework, what a user's first program does: find the device, and move data there and back.

Usage: programs.py NAME, with the Python that has that framework. The CPU device runs only PTX, and most of the
frameworks' own kernels come as machine code, so only those that can compile to PTX also compute.
"""

import ctypes
import sys
import tempfile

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

    with tempfile.TemporaryDirectory() as folder, jax.profiler.trace(folder):
        check_jax()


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


if __name__ == "__main__":
    globals()[f"check_{sys.argv[1].replace('-', '_')}"]()
    print("finished")
