"""The experiment's arithmetic, on made-up readings of a GPU. tests/long rehearses the runs themselves."""

import json
import sys

from support.harness import ROOT, run

# Until when, the watts and the utilisation.
SPANS = [
    (10, 50, 0),
    (20, 100, 0),
    (30, 300, 0.5),
    (40, 100, 0),
    (48, 200, 0),
    (60, 100, 0),
    (72.5, 400, 1),
    (80, 50, 0),
]


def samples():
    joules = 0
    for tick in range(1, 80 * 20):
        watts, busy = next((watts, busy) for until, watts, busy in SPANS if tick <= until * 20)
        joules += watts / 20
        yield tick / 20, joules, busy


def test_the_report_from_raw_figures(tmp_path):
    solos = {
        "a": {"start": 20, "end": 30, "pause_seconds": 5, "holds_gpu_open": True},
        "b": {"start": 40, "end": 48, "pause_seconds": 4, "holds_gpu_open": False},
    }
    mix = {"start": 60, "jobs": [{"name": "a", "end": 72.5}, {"name": "a", "end": 70}, {"name": "b", "end": 70}]}
    figures = {"card": "a card", "idle": [[2, 4]], "awake": [[12, 14]], "solos": solos, "mixes": [mix], "failures": {}}
    path = tmp_path / "figures.json"
    path.write_text(json.dumps({**figures, "samples": list(samples())}))
    result = run([sys.executable, ROOT / "bench/experiment.py", "--replay", path, "--plan=--overhead 0 --switching 0"])
    assert result.returncode == 0, result
    assert {
        "a card: 50 W idle, 100 W while a process has it open",
        "a 10.00 50% 50% 3000",
        f"a GPU each (derived) 10.00 s 1.00 {2 * 3000 + 1600 - 4 * 50 + 2 * 50}",
        "one GPU (measured) 12.50 s 1.17 5000",
        f"one GPU (yonder plan, a model) 12.50 s 1.17 {1250 + 2 * 2000 + 800}",
        "Jain's index 0.988; 33.3% less energy than with a GPU each",
        "met plan, makespan of 3 jobs 0.000 <= 15 % off",
        "MISSED plan, joules of 3 jobs 21.000 <= 15 % off",
    } <= {" ".join(line.split()) for line in result.stdout.splitlines()}, result
