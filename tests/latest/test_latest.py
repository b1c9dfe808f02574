"""The newest release of each framework finds the device and moves data. `make test-latest` runs these.

Each has an environment of its own under .deps/latest, as its makers say to install it. Every run brings it up to date.
"""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from e2e.pool.test_slurm import shared_cluster  # noqa: F401
from support import gpu
from support.container import install, under_cdi
from support.harness import ROOT, YONDER, Process, Server, run
from support.moving import Journey

FOLDER = ROOT / ".deps/latest"
TOOLS = FOLDER / "python/bin"
PROGRAMS = Path(__file__).with_name("programs.py")
# For each framework, the arguments of each installation.
INSTALLATIONS = {
    "torch": [["torch", "numpy"]],
    "jax": [["jax[cuda13]"]],
    "cupy": [["cupy-cuda13x[ctk]"]],
    # PyTorch pins a Triton, which need not be the newest.
    "triton": [["torch", "numpy"], ["--no-deps", "triton"]],
    # TensorFlow 2.22 cannot be imported with NumPy 2.6, and does not say so to pip.
    "tensorflow": [["tensorflow[and-cuda]", "numpy<2.6"]],
    "numba-cuda": [["numba-cuda[cu13]"]],
}
SHOWN = r"^(?:torch|jax|cupy-cuda\w+|triton|tensorflow|numba-cuda|nvidia-cuda-runtime\S*)==.*"
# The CPU device runs only PTX.
SETTINGS = {"CUPY_COMPILE_WITH_PTX": "1"}


def uv(*arguments):
    # The environments are hard links into this cache, so a library that several of them use is stored once.
    env = {**os.environ, "UV_CACHE_DIR": str(FOLDER / "cache")}
    return subprocess.run([TOOLS / "uv", *arguments], env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def python_with(name):
    uv("venv", "--quiet", "--allow-existing", "--python", TOOLS / "python3", FOLDER / name)
    for arguments in INSTALLATIONS[name]:
        uv("pip", "install", "--quiet", "--upgrade", "--python", FOLDER / name, *arguments)
    return FOLDER / name / "bin/python"


@pytest.fixture(scope="module", autouse=True)
def tools():
    """The newest releases need a newer Python than most distributions have."""
    if not (TOOLS / "uv").exists():
        if not shutil.which("micromamba"):
            pytest.exit(
                "Python and uv come from conda-forge. Put micromamba on the path (https://mamba.readthedocs.io)."
            )
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", "-qy", "-p", TOOLS.parent, *channel, "python=3.13", "uv"], check=True)
    yield
    # The releases that have been replaced.
    uv("cache", "prune", "--quiet")


def check(prefix, name, program, **env):
    result = run([*prefix, python_with(name), PROGRAMS, program], {**SETTINGS, **env}, timeout=300)
    assert result.returncode == 0 and result.stdout.endswith("finished\n"), result
    return result


@pytest.fixture(scope="module")
def server(key):
    with Server(key, "--device", "cpu") as shared:
        yield shared


@pytest.fixture
def yonder_run(server):
    return [*gpu.hiding_prefix(), YONDER, "run", "--server", server.address, "--key", server.key, "--"]


@pytest.mark.parametrize("name", INSTALLATIONS)
def test_it_finds_the_device_and_moves_data(yonder_run, name, capsys, tmp_path):
    result = check(yonder_run, name, name, CUPY_CACHE_DIR=str(tmp_path), TRITON_CACHE_DIR=str(tmp_path))
    assert "yonder:" not in result.stderr, result
    assert name != "torch" or not result.stderr, result
    with capsys.disabled():
        versions = re.findall(SHOWN, uv("pip", "freeze", "--quiet", "--python", FOLDER / name), re.MULTILINE)
        print(f"\n{name}:", *versions)


@pytest.mark.parametrize("program", ["jax", "jax_after_the_driver"])
@pytest.mark.parametrize("skip", ["", "1"], ids=["checked", "unchecked"])
def test_jax_finds_the_device_however_it_starts(yonder_run, program, skip):
    check(yonder_run, "jax", program, **({"JAX_SKIP_CUDA_CONSTRAINTS_CHECK": skip} if skip else {}))


def test_the_users_choice_of_jax_platforms_holds(yonder_run):
    check(yonder_run, "jax", "jax_on_the_cpu", JAX_PLATFORMS="cpu")
    check(yonder_run, "jax", "jax", JAX_PLATFORMS="cuda")


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_its_profiler_sees_the_device(yonder_run, name):
    result = check(yonder_run, name, f"{name}_with_its_profiler")
    assert "yonder:" not in result.stderr, result


@pytest.mark.parametrize(
    ("name", "allocator"),
    [
        ("jax", ""),
        ("cupy", ""),
        ("torch", ""),
        ("torch", "expandable_segments:True"),
        ("torch", "backend:cudaMallocAsync"),
    ],
)
def test_it_moves_to_another_server(key, tmp_path, name, allocator):
    env = {**SETTINGS, "PYTORCH_ALLOC_CONF": allocator, "CUPY_CACHE_DIR": str(tmp_path)}
    with contextlib.ExitStack() as stack:
        journey = Journey(stack, key)
        # JAX takes three quarters of the memory, and the CPU device is slow to digest it.
        command = [python_with(name), PROGRAMS, f"{name}_through_a_move"]
        process = journey.start(command, flags=["--memory", "256M"], env=env)
        process.expect("paused", 300)
        journey.move()
        journey.move()
        process.tell()
        result = process.finish(300)
    assert result.returncode == 0 and result.stdout.endswith("finished\n") and "yonder:" not in result.stderr, result


def test_jax_finds_the_device_under_a_lease(server):
    with Process([YONDER, "lease", "--server", server.address, "--key", server.key]) as lease:
        lease.expect(r"YONDER_LEASE=.*\n")
        check([*gpu.hiding_prefix(), "env", *lease.stdout().splitlines()], "jax", "jax")


def test_jax_finds_the_device_under_slurm(shared_cluster):  # noqa: F811
    check([*gpu.hiding_prefix(), *shared_cluster.prefix, "srun", "--yonder-gpus=1"], "jax", "jax", **shared_cluster.env)


@pytest.mark.parametrize("name", ["jax", "triton"])
def test_it_finds_the_device_under_the_container_file(server, tmp_path, name):
    check([*gpu.hiding_prefix(), *under_cdi(install(tmp_path), server)], name, name, TRITON_CACHE_DIR=str(tmp_path))
