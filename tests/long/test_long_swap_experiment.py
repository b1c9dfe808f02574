"""The experiment with twice the card's memory, rehearsed on the CPU device. Its times mean nothing here."""

import json
import sys

from support.harness import ROOT, run


def test_the_jobs_queue_and_then_swap(tmp_path):
    script, path = [sys.executable, ROOT / "bench/experiment.py"], tmp_path / "figures.json"
    result = run([*script, "--swap", "--rehearse", "--json", path], timeout=600)
    assert result.returncode == 0 and "Swapping takes" in result.stdout, result
    figures = json.loads(path.read_text())
    sizes, queueing, swapping = figures["sizes"], figures["ways"]["queueing"], figures["ways"]["swapping"]
    assert len(queueing["jobs"]) * sizes["job"] == len(swapping["jobs"]) * sizes["job"] == 2 * sizes["card"]
    assert queueing["swaps"] == 0 < swapping["swaps"]
    again = run([*script, "--replay", path])
    assert again.returncode == 0 and "Swapping takes" in again.stdout and result.stdout.endswith(again.stdout), again
