"""The examples, on the CPU device."""

import re

import pytest
from support.harness import ROOT
from support.toolchain import compile_program

SOURCE = ROOT / "examples/flow.cu"


@pytest.fixture(scope="module")
def flow():
    return compile_program(SOURCE, "-O2")


@pytest.mark.parametrize("steps", [1, 50, 150])
def test_mass_balances_while_the_flow_starts(server, flow, tmp_path, steps):
    result = server.run([flow, tmp_path / "flow.bmp", str(steps)], timeout=200)
    assert result.returncode == 0, result
    change, gained = map(float, re.search(r"changed by (\S+), and (\S+) came in", result.stdout).groups())
    assert change == pytest.approx(gained, abs=0.004 * steps)


def test_only_an_earlier_picture_is_overwritten(server, flow, tmp_path):
    path = tmp_path / "flow.bmp"
    assert [server.run([flow, path, "1"], timeout=200).returncode for _ in range(2)] == [0, 0]
    path.write_bytes(b"BM, and then a photograph")
    assert "not overwritten" in server.run([flow, path, "1"]).stderr
    assert path.read_bytes() == b"BM, and then a photograph"


def test_the_graph_gives_the_hosts_ranks_and_skips_idle_shards(server):
    graph = compile_program(ROOT / "examples/graph.cu", "-O2")
    result = server.run([graph, "2", "10"], timeout=200)
    assert result.returncode == 0 and "graph: correct" in result.stdout, result
    vertices, visits, unreached = map(
        int, re.search(r"(\d+) vertices, (\d+) visits.* (\d+) vert", result.stdout).groups()
    )
    assert unreached == vertices // 4 and 10 * 48 < visits < 12 * 64
    assert [server.run([graph, size]).returncode for size in ("0", "2G")] == [2, 2]
