"""scripts/layers, on small trees that break one rule each."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

LAYERS = Path(__file__).resolve().parents[3] / "scripts" / "layers"
TABLE = "src: base < left | right < top  # A comment.\nsrc/top: core < .\n"


@pytest.fixture
def check(tmp_path):
    def run(files, *folders, table=TABLE):
        texts = {name: "".join(f'#include "{each}"\n' for each in headers.split()) for name, headers in files.items()}
        for name, text in {**texts, "scripts/layers.txt": table}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        command = [sys.executable, LAYERS, "--root", tmp_path, *folders]
        done = subprocess.run(command, env={**os.environ, "BUILD": "build"}, capture_output=True, text=True)
        assert (done.returncode != 0) == bool(done.stdout + done.stderr)
        return done.stdout + done.stderr

    return run


def test_includes_may_go_down(check):
    files = {"src/base/a.h": "", "src/top/core/b.h": "base/a.h", "src/top/c.h": "", "src/top/c.c": "top/c.h core/b.h"}
    assert check(files) == ""


@pytest.mark.parametrize(
    ("file", "header"),
    [("base/a.c", "top/b.h"), ("left/a.c", "right/b.h"), ("top/core/a.c", "top/b.h"), ("new/a.c", "base/b.h")],
)
def test_an_include_against_the_order_is_named(check, file, header):
    assert f"src/{file}:1: includes src/{header}, but" in check({f"src/{file}": header, f"src/{header}": ""})


def test_only_the_given_folders_are_reported(check):
    files = {"src/base/a.c": "top/b.h", "src/top/b.h": ""}
    assert check(files, "src/top") == ""
    assert "src/base/a.c:1" in check(files, "src/base")
    assert "src/bsae is not in" in check(files, "src/bsae")


def test_a_generated_header_counts_as_what_it_includes(check):
    files = {"src/base/a.c": "generated/one.h", "src/top/b.h": ""}
    assert "run `make` first" in check(files)
    files |= {"build/generated/one.h": "generated/two.h", "build/generated/two.h": "top/b.h"}
    assert "src/base/a.c:1: includes src/top/b.h (through generated/one.h)" in check(files)


def ring(size):
    files = {f"src/base/m{at}.c": f"base/m{(at + 1) % size}.h" for at in range(size)}
    return files | {f"src/base/m{at}.h": "" for at in range(size)}


def test_a_cycle_within_a_folder_may_have_four_modules(check):
    assert check(ring(4)) == ""
    heading, *cut = check(ring(5)).splitlines()
    assert "a cycle of 5 modules is over the limit of 4: m0 m1 m2 m3 m4" in heading
    assert cut == ["    src/base/m0.c:1: includes src/base/m1.h"]


def test_no_cycle_may_cross_a_folder_whatever_the_table_says(check):
    files = {"src/left/a.h": "right/b.h", "src/right/b.h": "", "src/right/b.c": "left/a.h"}
    assert "crosses folders: left/a right/b" in check(files, table="src: left < right\nsrc: right < left\n")


def test_a_folder_may_have_thirty_files(check):
    assert check({f"src/base/m{at}.c": "" for at in range(30)}) == ""
    assert "src/base: 31 files" in check({"src/base/last.c": ""})


def test_a_mistyped_table_is_refused(check):
    assert "layers.txt:1: expected" in check({"src/base/a.c": ""}, table="src: base, top\n")
