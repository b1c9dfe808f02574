"""Releases of the CUDA runtime, and the driver's variables and log, on NVIDIA's driver and through Yonder."""

import json
import sys

import pytest
from support import runtimes, suites
from support.differ import require_same, run_on
from support.harness import ROOT, Server
from support.routes import local_route, remote_route

CALLS = [sys.executable, ROOT / "tests/e2e/cuda/driver_calls.py"]


@pytest.mark.crowding
@pytest.mark.parametrize("version", runtimes.ON_A_GPU)
def test_runtimes(server, version):
    for route in (local_route("gpu"), remote_route(server)):
        runtimes.check(route, version)


@pytest.mark.crowding
def test_launches_block_when_asked_to(routes):
    blocking = [route.varied(route.name, CUDA_LAUNCH_BLOCKING="1") for route in routes]
    suites.check_everywhere(blocking, [suites.program("blocking"), "--share"], timeout=90)


@pytest.mark.parametrize("env", [{}, {"CUDA_MODULE_LOADING": "EAGER"}, {"CUDA_DISABLE_PTX_JIT": "1"}], ids=str)
def test_variables_reach_the_driver_of_a_warm_server(key, env):
    with Server(key, "--device", "gpu", "--warm", "1") as server:
        routes = [
            route.varied(route.name, CUDA_CACHE_DISABLE="1", **env)
            for route in (local_route("gpu"), remote_route(server))
        ]
        results = run_on(routes, [*CALLS, "loading"], timeout=60)
    require_same(results)
    mode, loaded = json.loads(results["tcp"].stdout)
    assert (mode == 1, loaded != 0) == ("CUDA_MODULE_LOADING" in env, "CUDA_DISABLE_PTX_JIT" in env)


def test_the_drivers_log_reaches_a_callback(server):
    result = remote_route(server).run([*CALLS, "log"])
    assert result.returncode == 0, result
    heard, in_all = json.loads(result.stdout)
    assert 0 < len(heard) == in_all and all(data == 7 and text for data, _, text, _ in heard)
