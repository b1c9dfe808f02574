"""NVRTC's cache gives what NVRTC would have compiled."""

import sys
from pathlib import Path

import pytest
from support.toolchain import toolkit

NVRTC = toolkit() / "lib64/libnvrtc.so.13"
pytestmark = pytest.mark.skipif(not NVRTC.exists(), reason="needs NVRTC")

# Each argument is a set of options. Prints digests of the PTX and of the machine code.
COMPILE = """
import ctypes, hashlib, sys
nvrtc = ctypes.CDLL(sys.argv[1])
for words in sys.argv[2:]:
    program, size, options = ctypes.c_void_p(), ctypes.c_size_t(), words.encode().split()
    source = b'extern "C" __global__ void k(float *x) { x[0] = sqrtf(x[1]) / x[2] + x[3] * x[4]; }'
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"k.cu", 0, None, None) == 0
    assert nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)) == 0
    for kind in ("PTX", "CUBIN"):
        assert getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size)) == 0
        out = ctypes.create_string_buffer(size.value + 1)
        assert getattr(nvrtc, f"nvrtcGet{kind}")(program, out) == 0
        print(words, kind, size.value, hashlib.sha256(out).hexdigest())
"""
VARIANTS = ["", "--ftz=true", "--prec-div=false", "--prec-sqrt=false", "--fmad=false", "-Xptxas=-O0", "-rdc=true"]
OPTIONS = [f"-arch=sm_90 {variant}" for variant in VARIANTS] + ["-arch=sm_90a", "-arch=sm_80", "-arch=compute_80"]


@pytest.fixture
def compile_all(run, tmp_path):
    def compile_(options=OPTIONS, library=NVRTC, **env):
        """Returns the output and the number of hits."""
        env = {"CUDA_CACHE_PATH": str(tmp_path), "YONDER_LOG": "debug", **env}
        result = run([sys.executable, "-c", COMPILE, library, *options], env)
        assert result.returncode == 0, result
        return result.stdout, result.stderr.count("NVRTC finds")

    return compile_


def entries(folder: Path):
    return sorted(folder.glob("yonder/*"))


def test_a_later_process_gets_the_same_code_without_compiling(compile_all, tmp_path):
    fresh, hits = compile_all(CUDA_CACHE_DISABLE="1")
    assert (hits, entries(tmp_path)) == (0, [])
    # NVRTC's question for the machine code does not name these options.
    assert len({line.split()[-1] for line in fresh.splitlines()[1:8:2]}) == 4
    assert compile_all()[0] == fresh
    assert compile_all() == (fresh, 2 * len(OPTIONS) - 1)

    first, second, third, *_ = entries(tmp_path)
    first.write_bytes(second.read_bytes())
    second.write_bytes(second.read_bytes()[:-1])
    third.write_bytes(b"")
    assert compile_all()[0] == fresh


def test_the_cache_keeps_to_its_size_and_may_be_unwritable(compile_all, tmp_path):
    fresh, _ = compile_all(OPTIONS[-1:], CUDA_CACHE_MAXSIZE="100")
    assert not entries(tmp_path)
    assert compile_all(OPTIONS[-1:], CUDA_CACHE_PATH="/dev/null") == (fresh, 0)
