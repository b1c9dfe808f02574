"""The benchmarks' own tools. Their figures mean nothing without a GPU, and are not looked at."""

import contextlib
import importlib
import json
import sys
import xml.etree.ElementTree as xml

import pytest
from support import suites, trial
from support.harness import BUILD, ROOT, run
from support.routes import Relay, remote_route
from support.toolchain import compile_program

SVG = "{http://www.w3.org/2000/svg}"


def test_the_timing_of_calls_can_be_rehearsed_beside_another_build(tmp_path):
    figures = tmp_path / "figures.json"
    command = [sys.executable, ROOT / "bench/run.py", "--rehearse", "--json", figures, "shm"]
    assert "bin/yonder" in run([*command, "--against", f"old={tmp_path}"]).stderr
    result = run([*command, "--against", f"old={BUILD}"], timeout=200)
    assert result.returncode == 0 and "up_pinned, shm" in result.stdout, result
    assert json.loads(figures.read_text())["calls"].keys() == {"local", "shm", "old"}


def test_no_timed_workload_keeps_statistics(monkeypatch):
    claims_two_seconds_if_counted = """
import itertools, json, os, sys
for _ in itertools.chain(["warm-up"], sys.stdin):
    print(json.dumps({"steps": 1, "seconds": 1 + ("YONDER_STATS_DIR" in os.environ), "results": [0]}), flush=True)
"""
    monkeypatch.setattr(trial, "workload_command", lambda *_: [sys.executable, "-c", claims_two_seconds_if_counted])
    monkeypatch.setattr(sys, "argv", ["run.py", "--rehearse", "--delays=100", "--against", f"old={BUILD}"])
    monkeypatch.syspath_prepend(ROOT / "bench")
    script = importlib.import_module("run")
    with contextlib.ExitStack() as stack:
        benchmark = script.Benchmark(script.parse_options(), stack)
        benchmark.time_workloads(["resnet"])
    assert not benchmark.failures
    assert benchmark.figures["workloads"]["resnet"]["seconds"] == {"local": 1, "remote": 1, "old": 1, "+100 us": 1}


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [([3], [2], "1.500"), ([4, 4], [2, 2], "2.000 +- 0.000"), ([1, 4], [2, 2], "1.000 +- 0.693")],
)
def test_two_builds_are_compared_with_a_standard_error(ours, theirs, expected, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    assert importlib.import_module("builds").compare(ours, theirs) == expected


def test_the_relay_delays_each_round_trip(server):
    with contextlib.ExitStack() as stack:
        relay = Relay(server, stack)
        relay.set_delay(5000)
        stats = suites.stats_of_steps(relay.route, "launches", 10)
    assert stats["waited_us"]["cuMemAlloc"] >= 5000 * stats["waited"]["cuMemAlloc"] > 0


@pytest.mark.parametrize(
    ("script", "status"), [("echo same", 0), ("echo $YONDER_DISABLE", 1), ('[ "$YONDER_DISABLE" ]', 1)]
)
def test_the_differ_compares_output_and_status(script, status):
    result = run([sys.executable, ROOT / "tests/differ.py", "--device", "cpu", "--", "sh", "-c", script])
    assert result.returncode == status and "no-shortcuts" in result.stdout, result


def test_the_chart_has_a_line_for_each_delayed_workload_with_the_local_results(tmp_path):
    seconds = {"local": 2, "remote": 1.8, "+100 us": 2, "+1000 us": 2.5}
    workloads = {
        "resnet": {"seconds": seconds, "results": "identical"},
        "matmul": {"seconds": seconds},
        "graph": {"seconds": {"local": 1, "remote": 1}, "results": "identical"},
    }
    figures, chart = tmp_path / "figures.json", tmp_path / "chart.svg"
    figures.write_text(json.dumps({"card": "<a card>", "delays": [100, 1000], "workloads": workloads}))
    assert run([sys.executable, ROOT / "bench/chart.py", figures, chart]).returncode == 0
    (line,) = xml.parse(chart).iter(f"{SVG}polyline")
    first, second, third = (float(point.split(",")[1]) for point in line.get("points").split())
    assert (first - second) / (second - third) == pytest.approx(0.1 / 0.25, rel=0.01)
    assert "ResNet-50 training, 1.25" in chart.read_text()


@pytest.mark.parametrize("name", ["overlapped_uploads", "overlapped_in_place"])
def test_a_serving_engines_step_waits_only_for_its_token(server, name):
    result = remote_route(server).run([compile_program(ROOT / "bench/workloads/patterns.cu", "-O2"), name])
    assert result.returncode == 0, result
    steps, waited = int(result.stdout.split()[2]), result.stats["waited"]
    assert waited.pop("cuEventSynchronize", 0) < steps
    # What is left belongs to the start and the end, where each of the 21 pinned buffers may take one.
    assert max(waited.values()) <= 30, waited
