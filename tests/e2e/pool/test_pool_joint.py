"""A run on several servers starts with all its devices, or leaves none taken."""

import contextlib

import pytest
from support.harness import wait_until
from support.pools import Node

BOTH = ["--gpus", "2", "--exclusive"]


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joint")
    with Node(folder) as first, Node(folder) as second:
        yield first, second


def lease_counts(nodes):
    return [len(node.admin.leases()) for node in nodes]


# A waiting run takes servers in the order of their random ids, so it meets the busy one first in one case only.
@pytest.mark.parametrize("busy", [0, 1])
def test_one_busy_server_keeps_a_run_from_both(nodes, busy):
    user, before = nodes[0].admin.of(*nodes), [int(index == busy) for index in range(2)]
    with contextlib.ExitStack() as stack:
        with nodes[busy].admin.holding("--exclusive"):
            assert "Use --wait" in user.refusal(*BOTH) and lease_counts(nodes) == before
            with user.queueing(1, *BOTH) as given_up:
                given_up.popen.terminate()
                assert given_up.finish().stdout == ""
            assert wait_until(lambda: lease_counts(nodes) == before)
            run = stack.enter_context(user.queueing(1, *BOTH))
            rival = stack.enter_context(user.of(*nodes[::-1]).start("run", "--wait", *BOTH, "printenv", "YONDER_LEASE"))
            rival.expect("in the queue")
            assert run.stdout() == ""
        run.expect("held")
        assert (lease_counts(nodes), rival.stdout()) == ([1, 1], "")
        assert run.finish().returncode == 0
        result = rival.finish()
        assert result.returncode == 0 and all(node.address in result.stdout for node in nodes), result
    assert lease_counts(nodes) == [0, 0]
