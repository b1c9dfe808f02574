"""No command overwrites a file that is not its own kind of output."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.harness import BUILD, ROOT, YONDER, run

RUN = [YONDER, "run", "--device", "cpu"]
COMMANDS = {
    "plan": [YONDER, "plan", "jobs.csv", "--html"],
    "run": [*RUN, "--stats", "{}", "touch", "started"],
    "keygen": [YONDER, "keygen"],
    "bench/run": [sys.executable, ROOT / "bench/run.py", "--rehearse", "--json"],
    "bench/experiment": [sys.executable, ROOT / "bench/experiment.py", "--rehearse", "--json"],
    "bench/plan": [sys.executable, ROOT / "bench/plan.py", "--jobs", "10", "--keep"],
    "bench/chart": [sys.executable, ROOT / "bench/chart.py", "other.json"],
    "readfix/compare": [sys.executable, ROOT / "apps/readfix/compare.py", "--rehearse", "--json"],
}


def write_to(name, path):
    command = COMMANDS[name]
    return run([path if word == "{}" else word for word in command] if "{}" in command else [*command, path])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("YONDER_BUILD", str(BUILD))
    Path("jobs.csv").write_text("start,seconds,gpus,busy_percent,memory\n0,60,1,50,1G\n")
    shutil.copy("jobs.csv", "other.csv")
    Path("other.json").write_text('{"version": 1, "card": "mine"}')
    with closing(sqlite3.connect("gpu7.db")) as database:
        database.execute("CREATE TABLE leases (id)")


@pytest.mark.parametrize("name", COMMANDS)
def test_other_files_are_left_alone(name):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for path in "gpu7.db", "other.csv", "other.json":
        result = write_to(name, path)
        assert result.returncode != 0 and path in result.stderr and "overwritten" in result.stderr, result
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["plan", "run", "bench/plan"])
def test_an_empty_file_and_an_earlier_output_are_replaced_through_a_link(name):
    Path("out").touch()
    Path("link").symlink_to("out")
    assert write_to(name, "link").returncode == 0
    first = Path("out").read_text()
    Path("out").write_text(first + " " * 100)
    assert write_to(name, "link").returncode == 0
    assert Path("out").read_text() == first != "" and Path("link").is_symlink()


def test_what_the_program_wrote_there_is_kept():
    result = run([*RUN, "--stats", "out", "sh", "-c", "echo results >out"])
    assert (result.returncode, Path("out").read_text()) == (125, "results\n")


def test_a_standard_stream_is_appended_to():
    run(["sh", "-c", 'echo first >log; "$@" >>log', "sh", *RUN, "--stats", "/dev/stdout", "true"])
    first, rest = Path("log").read_text().split("\n", 1)
    assert (first, json.loads(rest)["calls"]) == ("first", 0)
