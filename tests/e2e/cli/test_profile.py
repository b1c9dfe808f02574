"""`yonder run --profile`, and the CUPTI that the client answers."""

import contextlib
import os
import re
import signal
import subprocess
from collections import Counter

import pytest
from support import suites
from support.faulty_drivers import compile_wrapper, wrapper_environment
from support.harness import CPU_DRIVER, ROOT, YONDER, Server, run, scratch_folder, wait_until
from support.pools import Node, tenant
from support.routes import Relay
from support.toolchain import compile_program, toolkit
from support.traces import Trace, begin, end, track

ADD = "void demo::add<int>(int*, int)"


def scene(name):
    return [suites.program("profiled"), name]


def profile(server, command, *flags, env=None):
    path = scratch_folder() / "trace.json"
    with server.start(command, env, flags=["--profile", path, *flags]) as process:
        result = process.finish()
    assert result.returncode == 0, result
    return result, Trace(path)


def inside(inner, outer):
    return begin(outer) <= begin(inner) and end(inner) <= end(outer)


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_a_trace_has_calls_work_and_ranges(server, transport):
    result, trace = profile(server, scene("everything"), env={"YONDER_TRANSPORT": transport})
    assert result.stdout == "2 nodes, total 10\n"
    assert trace.names("kernel") == {ADD: 8, "linger": 1} and trace.names("graph") == {"graph": 1}
    assert trace.counts["dropped_records"] == trace.counts["untimed_work"] == 0 < trace.counts["quick_queries"]
    assert {"grid": [2, 1, 1], "block": [3, 1, 1]}.items() <= trace.of("kernel", ADD)[0]["args"].items()
    moved = Counter()
    for event in trace.of("copy") + trace.of("memset"):
        moved[event["name"].removeprefix("copy ")] += event["args"]["bytes"]
    sizes = {"pageable to device": 4 << 20, "device to pinned": 1000, "device to device": 200, "device to pageable": 4}
    assert moved == {**sizes, "memset": 64}

    # The two launches in the capture ran nothing. The others came from two threads and went to two streams.
    assert trace.names("call")["cuLaunchKernel"] == 11
    launches = Counter((track(call), trace.threads[track(work)]) for call, work in trace.arrows if work["name"] == ADD)
    assert sorted((count, "default" in stream) for (_, stream), count in launches.items()) == [(3, False), (5, True)]
    assert len({thread for thread, _ in launches}) == 2
    assert any(re.fullmatch(rf"device 0 of process \d+, on {server.address}, .*", n) for n in trace.processes.values())

    (step,), (linger,), (wait,) = (
        trace.of("nvtx", "step"),
        trace.of("kernel", "linger"),
        trace.of("call", "cuStreamSynchronize"),
    )
    assert linger["dur"] >= 20000 and begin(step) < begin(linger) and inside(wait, step)
    assert any(inside(trip, wait) for trip in trace.of("link", "round trip"))
    assert trace.of("link", "link bytes")[-1]["args"]["sent"] > 4 << 20 or transport == "shm"
    texts = {"step": 1, "library: registered": 1, "wide é世😀": 1, '"},{\\ ?[2J??': 1, "across threads": 2}
    assert trace.names("nvtx") == texts

    assert re.search(rf"(?m)^ +[\d.]+ +8 +[\d.]+ +{re.escape(ADD)}$", result.stderr), result
    # Only the five longest are listed, and on a busy machine those may be others.
    rows = re.findall(r"(?m)^ *([\d.]+) +\d+ +[\d.]+ +(.+)$", result.stderr.partition("WAITING FOR THE SERVER\n")[2])
    longest = {name: float(milliseconds) for milliseconds, name in rows}
    waited = sum(trip["dur"] for trip in trace.of("link", "round trip") if inside(trip, wait)) / 1000
    assert len(longest) == 5 and longest.get("cuStreamSynchronize", min(longest.values())) > waited - 0.01, result


def test_a_profile_adds_no_round_trip_to_the_programs_calls(server):
    profiled, _ = profile(server, scene("steps"))
    plain = server.run(scene("steps"))
    assert profiled.stats["waited"] == plain.stats["waited"] and plain.stderr == ""


def test_work_lies_between_its_launch_and_its_wait_whatever_the_servers_clock(key):
    shifted = ["unshare", "--time", "--monotonic", "86400", "--fork", "--kill-child"]
    if subprocess.run([*shifted, "true"], capture_output=True).returncode != 0:
        pytest.skip("time namespaces are not permitted here")
    with Server(key, "--device", "cpu", prefix=shifted) as server, contextlib.ExitStack() as stack:
        stack.callback(server.process.kill)
        relay = Relay(server, stack)
        relay.set_delay(4000)
        _, trace = profile(relay.route.server, scene("steps"), env={"YONDER_TRANSPORT": "tcp"})
    waits = sorted(trace.of("call", "cuCtxSynchronize"), key=begin)
    kernels = [(call, work) for call, work in trace.arrows if work["cat"] == "kernel"]
    assert len(kernels) == 40
    for call, work in kernels:
        assert begin(call) < begin(work) and end(work) < end(next(w for w in waits if begin(w) > begin(call)))


def test_processes_share_a_trace(server):
    _, trace = profile(server, scene("forks"))
    assert sorted(Counter(call["pid"] for call, work in trace.arrows if work["name"] == ADD).values()) == [2, 7]
    assert trace.names("nvtx") == {"parent": 1}


def test_servers_share_a_trace(key):
    with suites.two_servers(key, "cpu") as both:
        _, trace = profile(both, scene("devices"))
    devices = Counter(trace.processes[kernel["pid"]] for kernel in trace.of("kernel"))
    assert {name.split()[1]: count for name, count in devices.items()} == {"0": 3, "1": 4}
    assert len({name.partition(" on ")[2] for name in devices}) == 2


def test_a_stream_may_hold_more_than_the_drivers_queue(server):
    result, trace = profile(server, scene("flood"))
    assert result.stdout == "total 3000\n" and trace.names("kernel") == {ADD: 3000, "linger": 1}


def test_what_does_not_fit_is_counted(server):
    result, trace = profile(server, scene("flood"), "--profile-size", "64K")
    dropped = trace.counts["dropped_records"]
    assert result.stdout == "total 3000\n" and f"lacks the last {dropped} records" in result.stderr
    assert trace.of("yonder", "records dropped")[0]["args"]["dropped_records"] == dropped
    assert 0 < len(trace.of("call")) < 3000 and len(trace.of("call") + trace.of("kernel")) + dropped >= 6002


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_a_trace(server, tmp_path, number):
    with server.start(scene("busy"), flags=["--profile", tmp_path / "trace.json"]) as process:
        os.kill(int(process.expect(r"busy (\d+)")[1]), number)
        assert process.finish().returncode == -number
    trace = Trace(tmp_path / "trace.json")
    assert trace.names("kernel")["linger"] and trace.of("nvtx", "never popped")[0]["args"] == {"unfinished": True}


def test_a_tenant_sees_when_it_was_held_and_nothing_of_its_neighbour(tmp_path):
    path = tmp_path / "trace.json"
    with Node(tmp_path, tenant("ann") + tenant("secret-bob")) as node:
        ann, bob = node.user("ann"), node.user("secret-bob")

        def is_held():
            with ann.start("run", "--profile", path, *scene("busy")) as held:
                held.expect("busy")
                assert held.finish().returncode == 0
            return Trace(path).of("held", "held for other leases")

        with bob.start("run", "--share", "90", "--profile", tmp_path / "bob.json", *scene("busy")) as neighbour:
            neighbour.expect("busy")
            ann.do("run", "--profile", tmp_path / "steps.json", *scene("steps"))
            # While other tests keep bob's program from the processor, ann is rightly not held.
            assert wait_until(is_held, 60)
            assert neighbour.finish().returncode == 0
    assert Trace(tmp_path / "steps.json").names("kernel") == {ADD: 40}
    assert list(Trace(tmp_path / "bob.json").names("kernel")) == ["linger"]
    assert "secret" not in path.read_text()


def test_only_a_trace_is_overwritten(server, tmp_path):
    path = tmp_path / "trace.json"
    command = [YONDER, "run", "--server", server.address, "--key", server.key, "--profile", path]
    for _ in range(2):
        result = run([*command, "sh", "-c", "exit 3"])
        assert result.returncode == 3 and "It is empty" in result.stderr and not Trace(path).events, result
    path.write_text('{"traceEvents": []}')
    result = run([*command, "echo", "ran"])
    assert (result.returncode, result.stdout) == (125, "") and "is not a trace from yonder run" in result.stderr
    assert path.read_text() == '{"traceEvents": []}'
    result = run([*command, "--profile-size", "1K", "true"])
    assert result.returncode == 2 and "64K to 64G" in result.stderr, result


@contextlib.contextmanager
def server_with_cupti(key, **env):
    folder, library = scratch_folder(), compile_wrapper("traced_driver")
    (folder / "libnvidia-ml.so.1").symlink_to(CPU_DRIVER)
    env = {**wrapper_environment(library, folder), "YONDER_CUPTI": str(library), **env}
    with Server(key, "--device", "gpu", env=env) as server:
        yield server


def test_a_server_with_cupti_gives_its_times_and_the_kernels_of_graphs(key):
    with server_with_cupti(key) as server:
        result, trace = profile(server, scene("everything"))
    assert trace.names("kernel") == {ADD: 8, "linger": 1, "left": 1, "right": 1}
    assert any(name.endswith("timed by CUPTI") for name in trace.processes.values())
    for kernel in trace.of("kernel"):
        given = {"grid": [11, 0, 0], "block": [0, 0, 12], "registers": 13, "shared_bytes": 14}
        assert kernel["dur"] == 7 and given.items() <= kernel["args"].items()
    assert "overlap 1" in trace.threads[track(trace.of("kernel", "right")[0])]
    assert [(copy["name"], copy["args"]["bytes"]) for copy in trace.of("copy")] == [("copy device to array", 55)]
    assert (
        begin(trace.of("nvtx", "step")[0]) < begin(trace.of("kernel", "linger")[0]) < end(trace.of("nvtx", "step")[0])
    )
    assert trace.counts["untimed_work"] == 1 and "to record: 1 in all" in result.stderr


def test_a_server_whose_cupti_fails_uses_events(key):
    with server_with_cupti(key, CUPTI_FAILS="1") as server:
        _, trace = profile(server, scene("steps"))
        assert "CUPTI fails with error 14" in server.process.stderr()
    assert trace.names("kernel") == {ADD: 40} and any("timed by events" in name for name in trace.processes.values())


def cupti_user():
    """It finds NVIDIA's library as PyTorch does, through an RPATH."""
    folder = toolkit() / "lib64"
    libraries = ["-lcuda", f"-L{folder}", "-l:libcudart.so.13", "-l:libcupti.so.13"]
    flags = ["-Wno-deprecated-declarations", *libraries, f"-Wl,--disable-new-dtags,-rpath,{folder}"]
    return [compile_program(ROOT / "tests/programs/cupti_user.c", *flags)]


@pytest.mark.parametrize("also_traced", [False, True])
def test_a_program_gets_its_records_through_cupti(server, also_traced):
    result, trace = profile(server, cupti_user()) if also_traced else (server.run(cupti_user()), None)
    assert result.returncode == 0, result
    first, starved, third = re.findall(r"(?s).*?dropped \w+\n", result.stdout)
    calls = {"cuLaunchKernel": 40, "cudaMemsetAsync_v3020": 1, "cudaMemcpy_v3020": 1, "cudaDeviceSynchronize_v3020": 1}
    work = {"kernel nothing 3x2 of 5 with 16, operator 8": 40, "memset of 300 to 9, operator 7": 1}
    expected = {**{f"call {name}": count for name, count in calls.items()}, **work, "download of 100, operator 0": 1}
    assert Counter(first.splitlines()) == Counter(third.splitlines()) == {**expected, "dropped none": 1}
    assert starved == "dropped all\n"
    refused = re.findall(r"yonder: (.*) is not supported", result.stderr)
    assert refused == ["cuptiProfilerInitialize", "CUPTI's kind of record 30"], result
    assert not trace or trace.names("kernel") == {"nothing": 127}


def test_cupti_can_be_left_alone(server):
    result = server.run(cupti_user(), {"YONDER_KEEP_CUPTI": "1"})
    assert result.returncode == 1 and result.stderr.count("yonder: a profiler has called CUPTI") == 1, result
