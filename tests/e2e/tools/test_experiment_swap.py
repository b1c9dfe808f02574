"""The arithmetic of `experiment.py --swap`, on made-up readings of a GPU. tests/long rehearses the runs themselves."""

import json
import sys

from support.harness import ROOT, run
from test_experiment import samples


def test_the_report_of_swapping_from_raw_figures(tmp_path):
    """In the plan's turns, each job comes in for 2.5 s, works for 5, idles for 0.25 and leaves for 2.5."""
    solos = {"resident": {"start": 20, "end": 30, "pause_seconds": 5, "holds_gpu_open": True}}
    ways = {
        "queueing": {"start": 40, "jobs": [{"began": 40, "end": 50}, {"began": 50, "end": 60}], "swaps": 0},
        "swapping": {"start": 60, "jobs": [{"began": 60, "end": 72.5}, {"began": 61, "end": 71.5}], "swaps": 3},
    }
    sizes = {"card": 81920, "job": 51000, "reservation": 51200, "swap": 102400}
    figures = {"card": "a card", "idle": [[2, 4]], "awake": [[12, 14]], "solos": solos, "ways": ways, "sizes": sizes}
    path = tmp_path / "figures.json"
    path.write_text(json.dumps({**figures, "failures": {}, "samples": list(samples())}))
    result = run([sys.executable, ROOT / "bench/experiment.py", "--replay", path])
    assert {
        "queueing (measured) 20.00 s 5.00 s 1.50 2800 0",
        f"queueing (yonder plan) 20.00 s 5.00 s 1.50 {2000 + 2 * 2000} 0",
        "swapping (measured) 12.50 s 0.50 s 1.20 5000 3",
        f"swapping (yonder plan) 20.50 s 0.00 s 2.05 {2050 + 2 * 2000} 2",
        "Swapping takes 0.62 times the time and 1.79 times the energy of queueing",
    } <= {" ".join(line.split()) for line in result.stdout.splitlines()}, result
