"""Profiles through Yonder against those of the local driver. What profiling costs is printed."""

import contextlib
import os
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import suites
from support.harness import Server
from support.routes import Dialogue, Relay, local_route, remote_route
from support.traces import Trace, begin
from support.trial import framework_environment

ADD = "void demo::add<int>(int*, int)"


def gpu_server(key, **env):
    """If the toolkit has no CUPTI, the one in the frameworks' wheels will do."""
    wheels = [str(path.parent) for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libcupti.so.*")]
    search = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *wheels]))
    return Server(key, "--device", "gpu", env={"LD_LIBRARY_PATH": search, **env})


def start_all(stack, routes, program, **env):
    command = [sys.executable, Path(__file__).with_name("profilers.py"), program]
    env = {**framework_environment(), **env}
    started = {name: stack.enter_context(route.start(command, env, stats=False)) for name, route in routes.items()}
    dialogues = {name: Dialogue(name, process, 100) for name, process in started.items()}
    for dialogue in dialogues.values():
        dialogue.answer()
    return dialogues


def difference(local, remote):
    only = (Counter(local) - Counter(remote), Counter(remote) - Counter(local))
    return "only local: {}\nonly remote: {}".format(*([(n[:120], c) for n, c in side.items()][:8] for side in only))


def devices(trace):
    return [name for name in trace.processes.values() if name.startswith("device")]


@pytest.mark.alone
def test_pytorchs_profile_is_the_local_one(key, tmp_path):
    with gpu_server(key) as server, contextlib.ExitStack() as stack:
        relay = Relay(server, stack)
        traced = remote_route(server, flags=["--profile", tmp_path / "trace.json"])
        routes = {"local": local_route("gpu"), "remote": remote_route(server), "traced": traced, "far": relay.route}
        runs = start_all(stack, routes, "llama")

        # The profiler comes last, since CUPTI stays in a process once it has been used.
        for command, names in (("generate", ["local", "remote", "traced"]), ("generate_profiled", ["local", "remote"])):
            rounds = [
                {name: runs[name].ask(command) for name in names} for _ in range(4 if command == "generate" else 2)
            ]
            print(f"{command}, best ms:", {name: round(min(r[name]["ms"] for r in rounds), 1) for name in names})
            assert len({answer["checksum"] for answers in rounds for answer in answers.values()}) == 1

        relay.set_delay(1000)
        passes = [[runs[name].ask("one_pass") for _ in range(3)] for name in ("local", "far")]
        local, far = (min(tries, key=lambda answer: answer["kernel_us"]) for tries in passes)
        for name, answer in (("local", local), ("1 ms away", far)):
            print(name, {**answer, "kernels": sum(answer["kernels"].values())})
        ends = {name: run.finish() for name, run in runs.items()}
        print(ends["traced"].stderr[-2500:], "server:", server.process.stderr()[-1500:], sep="\n")

    trace = Trace(tmp_path / "trace.json")
    lag = min(begin(work) - begin(call) for call, work in trace.arrows)
    print(devices(trace), trace.counts, len(trace.of("kernel")), "kernels; least lag in ns:", lag)
    assert all(name.endswith("CUPTI") for name in devices(trace)), devices(trace)
    assert any(name.startswith("aten::") for name in local["kernels"]), local["kernels"]
    assert far["kernels"] == local["kernels"], difference(local["kernels"], far["kernels"])
    assert far["with_launch"] == sum(far["kernels"].values()) and far["least_lag_us"] > 0, far["least_lag_us"]
    assert "yonder:" not in ends["far"].stderr, ends["far"]
    assert trace.counts["dropped_records"] == trace.counts["untimed_work"] == 0, trace.counts
    assert far["kernel_us"] == pytest.approx(local["kernel_us"], rel=0.05)


def test_jaxs_trace_has_the_local_kernels(key):
    with gpu_server(key) as server, contextlib.ExitStack() as stack:
        routes = {"local": local_route("gpu"), "remote": remote_route(server)}
        # Tuning may choose other kernels in each process.
        runs = start_all(stack, routes, "jax_step", XLA_FLAGS="--xla_gpu_autotune_level=0")
        local, remote = (run.ask("step") for run in runs.values())
        end = runs["remote"].finish()
        print(f"local {local}\nremote {remote}\n{end}\nserver: {server.process.stderr()[-1500:]}")
    assert local["kernels"] and remote["kernels"] == local["kernels"], difference(local["kernels"], remote["kernels"])
    assert "yonder:" not in end.stderr, end


@pytest.mark.parametrize("method", ["CUPTI", "events"])
def test_a_trace_has_captures_and_full_streams_right(key, tmp_path, method):
    # Only CUPTI sees the two kernels in the graph.
    expected = {"everything": ("2 nodes, total 10\n", 10 if method == "CUPTI" else 8), "flood": ("total 3000\n", 3000)}
    with gpu_server(key, **({"YONDER_CUPTI": "none"} if method == "events" else {})) as server:
        for scene, (output, adds) in expected.items():
            path = tmp_path / f"{scene}.json"
            result = remote_route(server, flags=["--profile", path]).run([suites.program("profiled"), scene])
            print(result, "server:", server.process.stderr()[-1500:], sep="\n")
            assert (result.returncode, result.stdout) == (0, output), result
            trace = Trace(path)
            assert devices(trace)[0].endswith(method) and trace.counts["untimed_work"] == 0, (devices(trace), result)
            assert trace.names("kernel") == {ADD: adds, "linger": 1}, trace.names("kernel")
            assert trace.of("kernel", "linger")[0]["dur"] > 19000
