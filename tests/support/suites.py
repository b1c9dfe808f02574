"""The CUDA programs in tests/programs, and the checks that the CPU device's tests and the GPU's both make with them."""

import contextlib
import copy
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import runtimes
from support.between import between_program
from support.differ import require_same, run_on
from support.harness import ROOT, Server
from support.moving import moved_program
from support.proxies import proxy_program
from support.roaming import phases_program
from support.routes import Failure, remote_route
from support.swapping import holder_program
from support.toolchain import compile_program, restricted, toolkit
from support.trial import workload_command
from support.twins import twins_object

SUITES = [
    "copies",
    "errors",
    "processes",
    "host_memory",
    "graphs",
    "streams",
    "modules",
    "semantics",
    "ordering",
    "coherence",
    "allocations",
]
SURVEYS = ["survey_states", "survey_memory", "survey_objects", "survey_model"]
# The waits in each kind of step of steps.cu.
# Queries of an event cost no round trip, since the worker pushes completions.
WAITS_IN_A_STEP = {
    "launches": 1,
    "questions": 1,
    "events": 1,
    "uploads": 1,
    "graphs": 1,
    "host_functions": 1,
    "malloc_free": 1,
    "malloc_async": 1,
    "waited_inputs": 1,
    "load_weights": 1,
    "large_download": 1,
}
NO_DEVICE = 100
POLLING_CASE = "another_thread_polls_while_this_one_waits"


def program(name):
    return compile_program(
        ROOT / f"tests/programs/{name}.cu", "-lcuda", "-Xcompiler=-Wno-deprecated-declarations", "--diag-suppress=1444"
    )


def compile_all():
    """Compiles the programs that the GPU tests run, except those that need a library this toolkit lacks."""
    libraries = workload_command("libraries", "gpu") if (toolkit() / "include/cublas_v2.h").exists() else []
    with ThreadPoolExecutor(2) as pool:
        return [
            restricted("")[0],
            *pool.map(program, [*SUITES, *SURVEYS, "random", "steps", "limits", "devices", "profiled"]),
            *libraries,
            *runtimes.programs(),
            program("blocking"),
            holder_program(),
            moved_program(),
            phases_program(),
            between_program(),
            proxy_program(),
            twins_object(),
        ]


def check_everywhere(routes, command, timeout):
    """The program must pass on every route, with the same output. Returns that of the last route."""
    results = run_on(routes, command, timeout=timeout)
    failures = [
        f"{name}: {line}" for name, result in results.items() for line in re.findall(r"FAIL .*", result.stdout)[:12]
    ]
    try:
        require_same(results, ignore=r"remote only$|^FAIL |^ok |^\d+ cases" if failures else r"remote only$")
    except Failure as failure:
        failures.append(str(failure))
    for name, result in results.items():
        assert result.returncode == 0 and not failures, "\n".join(failures) or f"{name}: {result}"
        assert re.search(r"^ok ", result.stdout, re.MULTILINE)
    return result.stdout


def check_limits(server):
    routes = [remote_route(server, transport, ["--memory", "256M"]) for transport in ("tcp", "shm")]
    check_everywhere(routes, [program("limits"), "--share"], timeout=90)


@contextlib.contextmanager
def two_servers(key, device):
    """Starts two servers, and yields an object that is used like one Server with the first device of each."""
    with Server(key, "--device", device) as first, Server(key, "--device", device) as second:
        both = copy.copy(first)
        both.address = f"{first.address}/0,{second.address}/0"
        yield both


def check_two_devices(both):
    tcp = remote_route(both)
    routes = [tcp, tcp.varied("no-shortcuts", YONDER_DISABLE="all"), remote_route(both, "shm")]
    check_everywhere(routes, [program("devices"), "--share"], timeout=90)


def stats_of_steps(route, kind, count, mebibytes=1):
    with route.start([program("steps"), kind, str(mebibytes)]) as process:
        process.tell(count)
        result = process.finish()
    assert result.returncode == 0 and f"done {count}" in result.stdout, result
    return result.stats


def extra_round_trips(route, kind, steps=40):
    """Compares a short run with a longer one. If the extra steps cost more than their waits, says so by call."""
    few, many = (stats_of_steps(route, kind, count) for count in (1, 1 + steps))
    assert many["calls"] > few["calls"] + steps
    if many["round_trips"] - few["round_trips"] <= steps * WAITS_IN_A_STEP[kind]:
        return {}
    added = {call: count - few["waited"].get(call, 0) for call, count in many["waited"].items()}
    return {"steps": steps, **{call: count for call, count in added.items() if count}}


def check_managed_traffic(route, mebibytes, steps=3):
    few, many = (stats_of_steps(route, "managed", count, mebibytes) for count in (1, 1 + steps))
    for direction in ("bytes_sent", "bytes_received"):
        assert (many[direction] - few[direction]) / steps < 3 * 4096


def check_paging_traffic(route, mebibytes):
    """The first rewrites come back to the host, and later ones do not."""
    stats = stats_of_steps(route, "rewritten", 50, mebibytes)
    if not stats["shortcuts"]["paging"]:
        pytest.skip("this machine or user has no userfaultfd for system calls")
    assert stats["bytes_received"] < 5 * mebibytes << 20


def check_restricted(local, route, denied):
    """The mirror's cases, and the random programs against the driver's own results."""
    check_everywhere([route], [*restricted(denied), program("coherence"), "--share"], timeout=120)
    check_everywhere([local, route], [*restricted(denied), program("survey_model")], timeout=120)


@contextlib.contextmanager
def four_clients(route, mebibytes):
    """Yields a function that kills one client in the middle of its work. The other three must then finish theirs."""
    with contextlib.ExitStack() as stack:
        kinds = ["uploads", "launches", "events", "graphs"]
        clients = [stack.enter_context(route.start([program("steps"), kind, str(mebibytes)])) for kind in kinds]
        for client in clients:
            client.expect("ready")
        victim, *others = clients

        def kill_one():
            victim.tell("1 1000000000")
            victim.expect("done 1\n")
            for client in others:
                client.tell(100)
            victim.kill()

        yield kill_one
        for client in others:
            client.tell(20)
            result = client.finish()
            assert result.returncode == 0 and "done 120" in result.stdout, result


def probe(route, **env):
    result = route.run([sys.executable, ROOT / "tests/support/probe.py"], env)
    assert result.returncode == 0, result
    return json.loads(result.stdout)


def check_visible_devices(route):
    seen = probe(route)
    first = seen["cuda"][0]
    shown = dict.fromkeys(["0", "0,99", first, first[:12]], [first])
    hidden = dict.fromkeys(["", "99", "-1,0", "GPU-x"], NO_DEVICE)
    for setting, devices in {**shown, **hidden}.items():
        # NVIDIA's NVML ignores the variable, and programs apply it themselves.
        assert probe(route, CUDA_VISIBLE_DEVICES=setting) == {**seen, "cuda": devices}, setting
