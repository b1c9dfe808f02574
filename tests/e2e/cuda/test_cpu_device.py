"""What a user of the CPU device sees."""

import importlib.util
import sys
from pathlib import Path

import pytest

PRELUDE = r"""
from ctypes import *
cuda, context, module, kernel = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0

def load(image):
    return cuda.cuModuleLoadData(byref(module), image)

def launch(body):
    return (load(b".version 8.0\n.target sm_75\n.address_size 64\n.entry k() {\n%s\n}" % body)
            or cuda.cuModuleGetFunction(byref(kernel), module, b"k")
            or cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None) or cuda.cuCtxSynchronize())
"""


@pytest.mark.parametrize(
    ("call", "code", "line"),
    [
        (r'load(b"\x50\xed\x55\xba\1\0\x10\0" + bytes(8))', 209, "holds no PTX"),
        ('launch(b"mov.u32 %r0, 1;")', 218, "line 5, column 9"),
        ('launch(b"wgmma.fence.sync.aligned;")', 218, "wgmma"),
        ('launch(b"st.global.u32 [16], 1;")', 700, "illegal address 0x10"),
    ],
)
def test_a_fault_in_the_code_is_explained_on_the_programs_own_stderr(run, call, code, line):
    result = run([sys.executable, "-c", f"{PRELUDE}print({call})"])
    assert result.stdout == f"{code}\n" and line in result.stderr, result


def test_a_program_may_mark_a_region_for_a_profiler(run):
    result = run([sys.executable, "-c", f"{PRELUDE}print(cuda.cuProfilerStart(), cuda.cuProfilerStop())"])
    assert result.stdout == "0 0\n", result


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs cupy-cuda13x and NVRTC")
def test_cupys_elementwise_and_reduction_kernels(run, tmp_path):
    settings = {"CUPY_COMPILE_WITH_PTX": "1", "CUPY_CACHE_DIR": str(tmp_path)}
    result = run([sys.executable, Path(__file__).with_name("cupy_kernels.py")], settings, 240)
    assert result.returncode == 0 and "all agree with NumPy" in result.stdout, result
