"""The scripts that measure the saving and readfix, rehearsed on the CPU device. Their times mean nothing here."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from compare import GENOME
from support.harness import BUILD, ROOT, run

needs_readfix = pytest.mark.skipif(not (BUILD / "bin/readfix").exists(), reason="readfix was not built")


@needs_readfix
def test_the_experiment(tmp_path):
    script, figures = [sys.executable, ROOT / "bench/experiment.py"], tmp_path / "figures.json"
    result = run([*script, "--rehearse", "--json", figures], timeout=600)
    assert result.returncode == 0 and "plan, makespan of 4 jobs" in result.stdout, result
    again = run([*script, "--replay", figures])
    assert again.returncode == 0 and "Jain" in again.stdout and result.stdout.endswith(again.stdout), again


@needs_readfix
@pytest.mark.skipif(
    not (shutil.which("dwgsim") and shutil.which("lighter") and Path(GENOME).exists()),
    reason="it needs dwgsim, lighter and ragout-examples",
)
def test_readfix_beside_lighter(tmp_path):
    figures = tmp_path / "figures.json"
    result = run([sys.executable, ROOT / "apps/readfix/compare.py", "--rehearse", "--json", figures], timeout=600)
    assert result.returncode == 0, result
    for length in 36, 100:
        readfix, lighter = json.loads(figures.read_text())[f"length {length}"].values()
        assert readfix["errors"] == pytest.approx(20000 * 30 * 0.015, rel=0.05)
        assert readfix["left"] <= lighter["left"] + 0.02 * readfix["errors"]


def test_a_million_jobs_are_planned():
    result = run([sys.executable, ROOT / "bench/plan.py"], timeout=900)
    assert result.returncode == 0 and result.stdout.startswith("1000000 jobs"), result
