"""A server with several GPUs, which four_gpus.c describes."""

import contextlib
import re
from pathlib import Path

import pytest
from support import suites
from support.harness import BUILD, wait_until
from support.pools import MIB, Node, tenant


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "tests/support/libfour_gpus.so")
    config, env = tenant("ann", gpus=3, memory="3G"), {"LD_LIBRARY_PATH": str(tmp_path)}
    with Node(tmp_path, config, "--metrics", "127.0.0.1:0", "--context-memory", "0", gpu=True, env=env) as started:
        yield started


def devices_of(user, *requests):
    """Holds a lease for each request at once."""
    with contextlib.ExitStack() as stack:
        for request in requests:
            stack.enter_context(user.holding(*request.split()))
        return [lease["devices"] for lease in user.leases()]


def test_a_server_chooses_among_its_own_devices(node):
    assert devices_of(node.admin, "", "", "--gpus 2", "--memory 3500M") == [[0], [1], [2, 3], [3]]
    assert devices_of(node.admin, *["--policy pack --share 40"] * 3) == [[0], [0], [1]]
    assert devices_of(node.admin, "--exclusive --memory 2G", "--gpus all") == [[1], [0, 2, 3]]
    assert devices_of(node.admin, f"--server {node.address}/3,{node.address}/1") == [[3, 1]]
    assert "Ask for less" in node.admin.refusal("--wait", "--gpus", "2", "--memory", "4G")


def test_a_tenants_ceilings_span_the_devices(node):
    ann = node.user("ann")
    assert "allows this tenant at most 3 GiB. " in ann.refusal("--gpus", "2", "--memory", "2G")
    assert "allows this tenant at most 3 devices. " in ann.refusal("--gpus", "4")
    with ann.holding("--gpus", "all"):
        assert sorted(device["memory_reserved"] for device in ann.status()[0]["devices"]) == [0, *[1024 * MIB] * 3]
        assert "Use --wait" in ann.refusal()


def test_a_request_for_every_device_is_not_overtaken(node):
    with node.admin.holding() as holder, node.admin.queueing(1, "--gpus", "4", "--exclusive") as waiter:
        assert "and a queue" in node.admin.refusal()
        holder.finish()
        waiter.expect("held")


def test_a_worker_is_shown_only_its_leases_devices_in_their_order(node):
    def shown():
        environments = "".join(Path(f"/proc/{pid}/environ").read_text(errors="replace") for pid in node.workers())
        return re.findall(r"CUDA_VISIBLE_DEVICES=GPU-3333[-3]+,GPU-1111[-1]+\0", environments)

    with node.admin.start("run", "--server", f"{node.address}/3,{node.address}/1", suites.program("steps"), "launches"):
        assert wait_until(shown)


def test_a_devices_name_is_escaped_in_the_metrics(node):
    assert r'device="2",kind="gpu",energy_source="",name="a \"card\" \\ 2"} 1' in node.metrics_text()


def test_a_run_of_several_devices_goes_where_the_busiest_of_them_is_least_busy(node, tmp_path):
    with Node(tmp_path, gpu=True, env={"LD_LIBRARY_PATH": str(tmp_path)}) as other, contextlib.ExitStack() as stack:
        for server, gpus in ((node, "3"), (node, "3"), (node, "3"), (other, "4")):
            stack.enter_context(server.admin.holding("--gpus", gpus, "--policy", "pack"))
        user = node.admin.of(node, other)
        assert (user.placed(), user.placed("--gpus", "2")) == ([node.address], [other.address])
