"""Joules: from a card's counter, which energy_counter.c stands in for, and from configured watts."""

import time

import pytest
from support import suites
from support.harness import BUILD, CPU_DRIVER, sanitizer_environment
from support.pools import Node, User

IDLE_WATTS, BUSY_WATTS = 100, 500


@pytest.fixture
def card(tmp_path):
    """The environment of a server whose GPU has a counter."""
    (tmp_path / "libnvidia-ml.so.1").symlink_to(BUILD / "tests/support/libenergy_counter.so")
    (tmp_path / "libcuda.so.1").symlink_to(CPU_DRIVER)
    return {**sanitizer_environment(), "LD_LIBRARY_PATH": str(tmp_path), "BUSY_SINCE": str(tmp_path / "busy")}


def test_no_joule_is_lost_between_a_servers_start_and_its_end(tmp_path, card):
    ledger, born = tmp_path / "ledger.db", time.monotonic()
    with Node(tmp_path, "", "--ledger", ledger, "--idle-watts", str(IDLE_WATTS), gpu=True, env=card) as node:
        serving = time.monotonic()
        assert node.admin.status()[0]["devices"][0]["energy_source"] == "nvml"
        with node.start([suites.program("steps"), "endless"]) as job:
            job.expect("launched")
            assert node.admin.leases()
            busy = time.monotonic()
            (tmp_path / "soon").write_text(str(busy))
            (tmp_path / "soon").rename(card["BUSY_SINCE"])
            time.sleep(0.3)
            working = time.monotonic()
        stopping = time.monotonic()
    dead = time.monotonic()

    def counted(start, end):
        return IDLE_WATTS * (end - start) + (BUSY_WATTS - IDLE_WATTS) * (end - busy)

    rows = User(None, None).usage("--ledger", ledger)
    assert counted(serving, stopping) <= rows["admin"]["joules"] + rows["(idle)"]["joules"] <= counted(born, dead)
    assert rows["admin"]["joules"] > 0.5 * (BUSY_WATTS - IDLE_WATTS) * (working - busy)
    assert rows["admin"]["estimated_joules"] == 0


def test_configured_watts_stand_in_for_a_counter_and_are_called_an_estimate(tmp_path):
    with Node(tmp_path, "[server]\nwatts = 90 W\nidle-watts = 10\n", gpu=True) as node:
        with node.start([suites.program("steps"), "endless"]) as job:
            job.expect("launched")
            time.sleep(0.1)
        row = node.admin.usage()["admin"]
        assert row["joules"] == row["estimated_joules"] == pytest.approx(80 * row["gpu_seconds"]) != 0
        assert "(estimate)" in node.admin.do("usage") and "W (estimate)" in node.admin.do("status")


def test_a_device_with_no_counter_and_no_watts_reports_no_joules(tmp_path):
    with Node(tmp_path, gpu=True) as node:
        node.admin.do("run", suites.program("steps"), "launches")
        assert node.admin.usage()["admin"]["joules"] is None
        assert "Give --watts" in node.process.stderr()
