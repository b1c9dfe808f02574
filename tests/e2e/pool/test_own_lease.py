"""Programs that load the client without `yonder run` are placed, reserve and wait by their variables."""

import contextlib
import sys

import pytest
from support import suites
from support.harness import Process, run, wait_until
from support.pools import MIB, Node

BOTH_LIBRARIES = """
import ctypes, sys
cuda, nvml, device = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
for step in sys.argv[1:]:
    assert (cuda.cuInit(0) if step == "cuda" else nvml.nvmlInit_v2()) == 0
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def nodes(tmp_path):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Node(tmp_path)) for _ in range(3)]


def environment(nodes, **variables):
    return {**nodes[0].client_environment(), "YONDER_SERVERS": ",".join(node.address for node in nodes), **variables}


def start(stack, nodes, **variables):
    job = stack.enter_context(Process([suites.program("steps"), "launches"], environment(nodes, **variables)))
    job.expect("ready")
    return job


@pytest.mark.parametrize(("policy", "counts"), [("", [1, 1, 1]), ("pack", [3, 0, 0])])
def test_they_are_placed_by_policy(nodes, policy, counts):
    with contextlib.ExitStack() as stack:
        jobs = [start(stack, nodes, YONDER_POLICY=policy) for _ in range(3)]
        assert [len(node.admin.leases()) for node in nodes] == counts
        leases = nodes[0].admin.of(*nodes).leases()
        assert {(each["program"], each["claimed_owner"]["pid"]) for each in leases} == {
            ("steps", job.popen.pid) for job in jobs
        }
        for job in jobs:
            job.finish()
    assert wait_until(lambda: not nodes[0].admin.of(*nodes).leases())


def test_they_reserve_and_wait(nodes):
    one, steps = nodes[:1], [suites.program("steps"), "launches"]
    with contextlib.ExitStack() as stack:
        first = start(stack, one, YONDER_MEMORY="64M", YONDER_SHARE="60", YONDER_NAME="train")
        assert {"memory": 64 * MIB, "share": 60, "program": "train"}.items() <= one[0].admin.leases()[0].items()
        assert "Set YONDER_WAIT=1" in run(steps, environment(one, YONDER_EXCLUSIVE="1")).stderr
        assert 'YONDER_MEMORY is "lots"' in run(steps, environment(one, YONDER_MEMORY="lots")).stderr
        second = stack.enter_context(Process(steps, environment(one, YONDER_SHARE="60", YONDER_WAIT="1")))
        second.expect("number 1 in the queue")
        first.kill()
        second.expect("ready")


@pytest.mark.parametrize("order", [["nvml", "cuda"], ["cuda", "nvml"]])
def test_nvml_and_cuda_go_to_the_same_server(nodes, order):
    for _ in range(4):
        assert wait_until(lambda: not any(node.workers() for node in nodes))
        with Process([sys.executable, "-c", BOTH_LIBRARIES, *order], environment(nodes)) as job:
            job.expect("ready")
            assert sorted(len(node.workers()) for node in nodes) == [0, 0, 2]
            job.finish()
