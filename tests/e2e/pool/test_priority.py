"""Leases whose work on a device yields to more urgent ones'."""

import contextlib

from support import suites
from support.harness import wait_until
from support.pools import Node, tenant
from support.routes import remote_route
from support.swapping import Holder, check_yielding


def test_a_tenant_has_a_highest_priority(tmp_path):
    with Node(tmp_path, tenant("ann") + tenant("bob", priority="low") + tenant("cy", priority="high")) as node:
        assert "at most the priority normal" in node.user("ann").refusal("--priority", "high")
        assert "at most the priority low" in node.user("bob").refusal("--wait", "--priority", "normal")
        assert "one of low|normal|high" in node.admin.attempt("run", "--priority", "urgent", "true").stderr
        with node.user("bob").holding(), node.user("cy").holding("--priority", "High"), node.user("ann").holding():
            assert [lease["priority"] for lease in node.admin.leases()] == ["low", "high", "normal"]
            assert "sh (high priority)" in node.admin.do("status")
        assert "low, normal or high" in node.reload(tenant("ann", priority="top"))


def test_only_the_lower_leases_device_work_waits(own_server):
    check_yielding(own_server)


def test_a_share_is_served_beside_a_higher_priority(own_server):
    with contextlib.ExitStack() as stack:
        low = Holder(stack, own_server, "low", "--priority", "low", "--share", "30")
        high = Holder(stack, own_server, "high", "--priority", "high")
        high.do("spin")
        assert wait_until(lambda: high.lease()["gpu_seconds"] > 0.1)
        low.do("plain 4", "work 0.2")
        high.do("stop")


def test_random_programs_of_different_priorities(own_server):
    routes = [
        remote_route(own_server, transport, ["--priority", priority])
        for transport, priority in (("tcp", "low"), ("shm", "high"))
    ]
    suites.check_everywhere(routes, [suites.program("random"), "9", "1", "150"], timeout=120)
