"""The CUDA programs of tests/programs, through client, link and worker to the CPU device."""

import contextlib
import shutil

import pytest
from support import suites
from support.routes import Relay, local_route, remote_route

SHORTCUTS = {
    **dict.fromkeys(["posted", "cache", "idle", "early", "staging", "ahead", "uploads", "streaming"], "tcp"),
    **dict.fromkeys(["arenas", "frees"], "tcp"),
    "sharing": "shm",
}


@pytest.mark.parametrize("suite", suites.SUITES)
def test_cases(routes, suite):
    output = suites.check_everywhere(routes, [suites.program(suite), "--share"], timeout=120)
    assert suite != "semantics" or output.count("ok ") == 16


@pytest.mark.parametrize("survey", suites.SURVEYS)
def test_the_client_answers_as_the_driver_does(routes, survey):
    suites.check_everywhere([local_route("cpu"), *routes], [suites.program(survey), "--share"], timeout=120)


def test_random_programs(routes):
    suites.check_everywhere(routes, [suites.program("random"), "1", "2", "150"], timeout=120)


def test_random_programs_that_take_turns(own_server):
    routes = [remote_route(own_server, "tcp", ["--share", "10"]), remote_route(own_server, "shm")]
    suites.check_everywhere(routes, [suites.program("random"), "3", "2", "150"], timeout=120)


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_each_shortcut_is_counted_and_can_be_turned_off(own_server, shortcut):
    cases = [
        "batches_mix_directions",
        "memsets_of_each_width_and_shape",
        "a_pinned_source_is_free_once_its_event_is_done",
    ]
    command, route = [suites.program("copies"), "--share", *cases], remote_route(own_server, SHORTCUTS[shortcut])
    if shortcut == "ahead":
        command = [suites.program("streams"), "a_host_function_runs_once_and_only_after_what_other_streams_owe_it"]
    if shortcut == "uploads":
        command = [suites.program("ordering"), "another_stream_sees_uploads_that_were_waited_for"]
    if shortcut == "streaming":
        command = [suites.program("ordering"), "large_copies_keep_their_order_through_one_host_buffer"]
    if shortcut in ("arenas", "frees"):
        command = [suites.program("allocations"), "all_that_follows_a_free_finds_earlier_work_done"]
    on, off = (route.run(command, {"YONDER_DISABLE": setting}) for setting in ("", shortcut))
    assert on.returncode == off.returncode == 0 and on.stdout == off.stdout, (on, off)
    assert on.stats["shortcuts"][shortcut] > 0 and off.stats["shortcuts"][shortcut] == 0


@pytest.mark.parametrize("kind", suites.WAITS_IN_A_STEP)
def test_round_trips_grow_only_by_the_programs_waits(server, kind):
    assert suites.extra_round_trips(remote_route(server), kind) == {}


def test_large_copies_are_exact_over_a_long_link(server):
    """The delay opens the lanes' windows, and keeps bytes on their way while later calls are made."""
    cases = ["large_copies_keep_their_order_through_one_host_buffer", "a_pageable_source_is_free_on_return"]
    with contextlib.ExitStack() as stack:
        relay = Relay(server, stack)
        relay.set_delay(10000)
        result = relay.route.run([suites.program("ordering"), "--share", *cases])
    assert result.returncode == 0 and result.stdout.count("ok ") == len(cases), result


@pytest.mark.parametrize(("kind", "most"), [("first_launch", 3), ("first_questions", 5)])
def test_the_first_use_of_a_kernel_takes_few_round_trips(server, kind, most):
    """One each for the handle, the checked launch and the step's wait; and for the function and all its attributes."""
    few, many = (suites.stats_of_steps(remote_route(server), kind, count) for count in (1, 11))
    assert many["round_trips"] - few["round_trips"] <= 10 * most, many["waited"]


def test_one_wait_learns_that_other_work_has_ended_and_later_ones_are_answered_here(server):
    result = remote_route(server).run(
        [suites.program("ordering"), "waits_for_uploads_follow_work_that_ended_unnoticed"]
    )
    assert result.returncode == 0 and result.stats["shortcuts"]["uploads"] >= 18, result


def test_uploads_behind_running_kernels_cross_early_and_once(server):
    command = [suites.program("ordering"), "uploads_follow_running_kernels"]
    remote_route(server).run(command)  # The server then has its images.
    early, late = (remote_route(server).run(command, {"YONDER_DISABLE": setting}).stats for setting in ("", "early"))
    assert early["shortcuts"]["early"] == 8
    assert early["round_trips"] <= late["round_trips"]
    assert 9 << 20 < early["bytes_sent"] < late["bytes_sent"] + (64 << 10)


def test_every_allocator_is_held_to_the_lease(own_server):
    suites.check_limits(own_server)


def test_a_page_of_a_large_managed_buffer_moves_alone(server):
    suites.check_managed_traffic(remote_route(server), mebibytes=256)


@pytest.mark.parametrize(("name", "lines"), [("libnvjpeg.5e0b.so.13", 1), ("libcufft.so.12", 0)])
def test_one_line_tells_nvjpeg_of_the_engines_that_it_lacks(server, tmp_path, name, lines):
    """Like such a library, the program has a cudart of its own."""
    program = shutil.copy(suites.program("copies"), tmp_path / name)
    result = remote_route(server).run([program, "--share", "memsets_of_each_width_and_shape"])
    assert result.returncode == 0 and result.stderr.count("yonder: nvJPEG") == lines, result
