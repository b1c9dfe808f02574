"""PyTorch, JAX, CuPy and NVIDIA's libraries give the same results locally and through Yonder."""

import sys
from pathlib import Path

import pytest
from support import suites
from support.differ import require_same, run_on
from support.routes import remote_route
from support.trial import WORKLOADS, Trial, framework_environment

ALLOCATORS = ["backend:native", "backend:cudaMallocAsync", "expandable_segments:True"]
PATHS = [
    "triton_tma",
    "jax_transfers",
    "shared_tensors",
    "data_loader",
    "layers",
    "collectives",
    "streams_and_graphs",
    "cupy_memory",
    "management",
    "failed_assertion",
]


def check_path(routes, name, **env):
    command = [sys.executable, Path(__file__).with_name("paths.py"), name]
    results = run_on(routes[:2], command, lambda: {**framework_environment(), **env}, timeout=100)
    local, remote = results.values()
    assert local.returncode == 0 and local.stdout.endswith("finished\n"), f"local: {local}"
    require_same(results)
    assert remote.stats["calls"] > 0
    return remote


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(routes, name):
    with Trial(name, "gpu", timeout=120) as trial:
        trial.start(routes[:2], count_last=True)
        for route in (0, 1):
            trial.play(route, 3, "untimed")
        trial.compare()
        print("for each step:", trial.finish())


@pytest.mark.parametrize("name", PATHS)
def test_path(routes, name):
    check_path(routes, name)


# Asked for more than the card has, expandable segments fill it before they fail.
@pytest.mark.parametrize(
    "setting",
    [*ALLOCATORS[:-1], pytest.param(ALLOCATORS[-1], marks=pytest.mark.alone), "pinned_use_cuda_host_register:True"],
)
def test_allocator(routes, setting):
    check_path(routes, "allocations", PYTORCH_CUDA_ALLOC_CONF=setting)


def test_a_profiler_changes_no_result(routes):
    remote = check_path(routes, "profiler")
    assert "yonder:" not in remote.stderr, remote.stderr


def test_nvjpeg_works_without_the_engines_and_one_line_says_so(routes):
    before, _, after = check_path(routes, "jpeg").stderr.partition("imported")
    assert "yonder:" not in before and after.count("yonder: nvJPEG") == 1, (before, after)


@pytest.mark.alone
def test_recovery_from_out_of_memory(routes):
    # Each run fills the GPU, so they take turns.
    command = [sys.executable, Path(__file__).with_name("paths.py"), "out_of_memory"]
    results = {route.name: route.run(command) for route in routes[:2]}
    assert results["local"].returncode == 0, results["local"]
    require_same(results)


@pytest.mark.alone
def test_pytorch_runs_out_of_its_lease_and_the_neighbour_is_unharmed(server):
    command = [sys.executable, Path(__file__).with_name("paths.py"), "out_of_memory"]
    with remote_route(server).start([suites.program("steps"), "uploads", "1024"]) as neighbour:
        neighbour.expect("ready")
        limited = remote_route(server, flags=["--memory", "4G"]).run(command)
        assert limited.returncode == 0 and "retries 1" in limited.stdout, limited
        assert "total 4096 MiB" in limited.stderr and "holds 4" in limited.stdout, limited
        neighbour.tell(20)
        assert "done 20" in neighbour.finish().stdout


@pytest.mark.parametrize("setting", ALLOCATORS)
def test_pytorch_computes_on_two_servers(key, setting):
    command = [sys.executable, Path(__file__).with_name("paths.py"), "two_devices"]
    with suites.two_servers(key, "gpu") as both:
        result = remote_route(both).run(command, {"PYTORCH_CUDA_ALLOC_CONF": setting}, timeout=100)
    assert result.returncode == 0 and result.stdout.endswith("finished\n"), result
