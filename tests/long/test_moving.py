"""Every case, and more random programs, while they are swapped and moved at random moments."""

import contextlib
from collections import Counter

import pytest
from support import suites
from support.moving import Journey, run_while_moved


@pytest.mark.parametrize(("transport", "disabled"), [("tcp", ""), ("tcp", "all"), ("shm", "sharing")])
def test_all_cases_and_20_seeds(key, transport, disabled):
    programs = [[suites.program(suite), "--share"] for suite in suites.SUITES]
    outcomes = Counter()
    with contextlib.ExitStack() as stack:
        journey = Journey(stack, key)
        for seed, program in enumerate([*programs, [suites.program("random"), "1", "20", "100"]]):
            outcomes += run_while_moved(journey, program, seed, transport, YONDER_DISABLE=disabled)
    print(outcomes)
    assert outcomes["moved"] >= 10, outcomes


@pytest.mark.parametrize(
    "case",
    ["ipc_handles_of_small_and_large_allocations_count_their_opens", "ipc_memory_and_events_order_two_processes"],
)
def test_processes_that_share_memory_come_and_go_during_moves(key, case):
    script = f'for i in $(seq 200); do "$0" {case} || exit; done'
    with contextlib.ExitStack() as stack:
        outcomes = run_while_moved(Journey(stack, key), ["sh", "-c", script, suites.program("processes")], 1)
    assert outcomes["moved"] >= 10, outcomes
