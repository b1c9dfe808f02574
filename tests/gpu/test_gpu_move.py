"""Moves between two servers on one card."""

import contextlib

import pytest
from support import moving, suites
from support.trial import DETERMINISTIC, framework_environment, workload_command


@pytest.fixture
def journey(key):
    with contextlib.ExitStack() as stack:
        yield moving.Journey(stack, key, "gpu")


def test_each_kind_of_state_moves(journey):
    moving.check_carried(journey, moving.CARRIED)


@pytest.mark.parametrize("kind", moving.CARRIED_APART + moving.OTHER_HEAPS)
def test_memory_that_graphs_and_kernels_allocate_moves(journey, kind):
    moving.check_carried(journey, [kind])


def test_memory_whose_graph_cannot_be_disabled_stays_until_it_is_freed(journey):
    moving.check_memory_that_stays_until_freed(journey)


def test_processes_keep_their_ipc_handles_through_moves(journey, tmp_path):
    moving.check_ipc(journey, tmp_path)


def test_random_programs_that_are_moved_at_random_moments(journey):
    print(moving.run_while_moved(journey, [suites.program("random"), "100", "8", "200"], 1))


@pytest.mark.parametrize("workload", ["resnet", "gpt2_train", "jax_train", "graph"])
def test_a_workload_that_is_moved_three_times_gives_the_local_results(journey, workload):
    env = {**framework_environment(), **DETERMINISTIC}
    print(moving.compare_through_moves(journey, "gpu", workload_command(workload, "gpu"), env))
