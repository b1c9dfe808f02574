"""JAX looks for NVIDIA's device files before it uses CUDA. tests/latest has the real JAX; this has only its list."""

import sys

import pytest

PRELUDE = """
import ctypes, os, sys, types

def import_jax():
    module = sys.modules["jax._src.hardware_utils"] = types.ModuleType("hardware_utils")
    module._NVIDIA_GPU_DEVICES = ["/dev/no-such-device"]
    import colorsys
    return module

def existing(module):
    return sum(map(os.path.exists, module._NVIDIA_GPU_DEVICES))

# JAX's extensions keep the interpreter's lock while they call the driver, as PyDLL does and CDLL does not.
def load():
    return ctypes.PyDLL("libcuda.so.1")
"""
SKIP = {"JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}


@pytest.mark.parametrize(
    ("steps", "env", "found"),
    [
        ("jax = import_jax()", {}, 0),
        ("jax = import_jax(); load()", {}, 1),
        ("jax = import_jax(); load().cuInit(0); load().cuInit(0)", {}, 1),
        ("load().cuInit(0); jax = import_jax(); load().cuInit(0)", {}, 1),
        ("load(); jax = import_jax()", SKIP, 1),
        ("load(); jax = import_jax(); ctypes.CDLL('libcuda.so.1').cuInit(0)", {}, 0),
    ],
    ids=["no client", "loaded", "once", "after another library", "checks skipped", "without the lock"],
)
def test_jax_finds_a_device_file_once_the_client_is_in_the_process(run, steps, env, found):
    # -I ignores PYTHONPATH, as a job's script may.
    result = run([sys.executable, "-I", "-c", f"{PRELUDE}{steps}; print(existing(jax))"], env)
    assert (result.stdout, result.stderr) == (f"{found}\n", ""), result


@pytest.mark.parametrize("module", ["None", "types.ModuleType('m')", "other"])
def test_a_module_of_another_shape_is_left_alone(run, module):
    steps = f"""
other = types.ModuleType("m")
other._NVIDIA_GPU_DEVICES = ()
sys.modules["jax._src.hardware_utils"] = {module}
print(load().cuInit(0), other._NVIDIA_GPU_DEVICES)"""
    result = run([sys.executable, "-c", PRELUDE + steps])
    assert (result.stdout, result.stderr) == ("0 ()\n", ""), result


def test_the_table_that_jaxs_check_of_cupti_needs_is_there_and_empty(run):
    steps = """
table = ctypes.POINTER(ctypes.c_size_t)()
print(load().cuGetExportTable(ctypes.byref(table), bytes.fromhex("7cb63f9b9ca48e42a484beb66e6aed7f")), table[0])"""
    result = run([sys.executable, "-c", PRELUDE + steps])
    assert (result.stdout, result.stderr) == ("0 8\n", ""), result
