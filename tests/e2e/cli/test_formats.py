"""Files as each release has stored them, in tests/formats. Every later release must read them alike."""

import contextlib
import csv
import re
import shutil
import sqlite3

import pytest
from support.harness import BUILD, ROOT, YONDER, Process, keygen
from support.pools import MIB, Node, User

FORMATS = ROOT / "tests/formats"
GROUPS = ["tenant", "user", "job", "model"]
NOBODY = User(None, None)


@pytest.fixture
def first(tmp_path):
    """A copy of version 1."""
    folder = shutil.copytree(FORMATS / "1", tmp_path / "1")
    (folder / "ann.key").chmod(0o600)
    return folder


def test_the_key_configuration_and_ledger_of_version_1_run_a_pool(first):
    (first / "libcuda.so.1").symlink_to(BUILD / "tests/support/libfour_gpus.so")
    config = first / "yonder.conf"
    # The mock's cards are no larger than a real one's context.
    env = {"LD_LIBRARY_PATH": str(first), "YONDER_CONTEXT_MEMORY": "0"}
    with Process([YONDER, "serve", "--config", config], env) as server:
        ann = User(None, server.expect(r"serving .* on (\S+)\n")[1], env={"YONDER_CONFIG": config})
        with ann.holding(), ann.holding():
            (status,) = ann.status()
        assert [(each["lease"], each["devices"], each["memory"]) for each in status["leases"]] == [
            (number, [0], 512 * MIB) for number in (4, 5)
        ]
        assert (status["scheduler"], status["devices"][0]["idle_watts"]) == ("least-attained", 50)
        assert "at most 2 devices. " in ann.refusal("--gpus", "3")
        assert "at most 1.5 GiB. " in ann.refusal("--memory", "2G")
        assert "at most a share of 50. " in ann.refusal("--share", "51")
        assert "does not allow this tenant --exclusive. " in ann.refusal("--exclusive")
        assert {name: row["leases"] for name, row in ann.usage().items()} == {"(idle)": 0, "ann": 3, "bob": 2}
        # 300 s less 20 s of waiting, and 45 kJ with 50 W of idle power on top.
        answer = ann.do("run", "--dry-run", "--policy", "energy", "--name", "train", "true")
        assert re.search(r" 280 s +5\.9e\+04 J", answer), answer


def test_the_ledger_of_version_1_by_period(first):
    def report(*flags):
        return NOBODY.do("usage", "--ledger", first / "ledger.db", "--csv", *flags).splitlines()

    assert report() == [
        "period,tenant,leases,lease_seconds,gpu_seconds,bytes_sent,bytes_received,round_trips,joules,estimated_joules",
        "2026-01-31,(idle),0,0.000,0.000,0,0,0,180000.000,0.000",
        "2026-01-31,ann,1,100.000,50.000,1000,10,5,15000.000,0.000",
        "2026-02-01,(idle),0,0.000,0.000,0,0,0,180000.000,0.000",
        "2026-02-01,ann,1,200.000,100.000,2000,20,7,30000.000,0.000",
        "2026-02-01,bob,1,60.000,30.000,400,40,4,7500.000,7500.000",
        "2026-02-02,bob,1,10.000,1.000,1,1,1,,0.000",
    ]
    assert report("--by", "month", "--tenant", "bob")[1:] == ["2026-02,bob,2,70.000,31.000,401,41,5,7500.000,7500.000"]
    assert report("--by", "total", "--tenant", "ann")[1:] == ["total,ann,1,300.000,150.000,3000,30,12,45000.000,0.000"]
    one_day = report("--by", "hour", "--since", "2026-02-01", "--until", "2026-02-01")[1:]
    assert [row.split(",")[:2] for row in one_day] == [["2026-02-01T00:00Z", who] for who in ("(idle)", "ann", "bob")]
    for flags in (["--since", "01/02/2026"], ["--until", "2026-02-30"]):
        assert "Use a date such as" in NOBODY.attempt("usage", "--ledger", first / "ledger.db", *flags).stderr


def test_a_server_migrates_version_1_and_keeps_every_row(first, tmp_path):
    ledger = first / "ledger.db"

    def content():
        with contextlib.closing(sqlite3.connect(ledger)) as database:
            return [[row[:15] for row in database.execute(f"SELECT * FROM {table}")] for table in ("leases", "usage")]

    def reports():
        return [NOBODY.do("usage", "--ledger", ledger, "--csv", "--group", group) for group in GROUPS]

    rows, before = content(), reports()
    assert ledger.read_bytes() == (FORMATS / "1/ledger.db").read_bytes()
    with Node(tmp_path, "", "--ledger", ledger):
        pass
    assert layout(ledger) == layout(shutil.copy(FORMATS / "2/ledger.db", tmp_path / "2.db"))
    assert content() == rows
    assert [[row for row in report.splitlines() if row.startswith("2026-0")] for report in reports()] == [
        report.splitlines()[1:] for report in before
    ]


def test_the_ledger_and_spool_of_version_2_for_billing(tmp_path):
    ledger = shutil.copytree(FORMATS / "2", tmp_path / "2") / "ledger.db"
    assert "lacks 1 records" in NOBODY.attempt("usage", "--ledger", ledger).stderr
    with Node(tmp_path, "", "--ledger", ledger) as node:

        def bill(group):
            march = ["--since", "2026-03-01", "--until", "2026-03-31", "--by", "month", "--group", group]
            rows = csv.DictReader(node.admin.do("usage", "--csv", *march).splitlines())
            columns = ("device_hours", "reserved_gib_hours", "exclusive_hours")
            return {(row["tenant"], row[group]): [float(row[column]) for column in columns] for row in rows}

        train, notebook, spooled = [4, 40, 0], [0.5, 0, 0.5], [0.25, 0.25, 0]
        assert bill("tenant") == {("ann", "ann"): [4.5, 40, 0.5], ("bob", "bob"): spooled}
        assert bill("user") == {("ann", "alice"): train, ("ann", "amir"): notebook, ("bob", "bea"): spooled}
        assert bill("job") == {("ann", "slurm-90210"): train, ("ann", "notebook"): notebook, ("bob", "eval"): spooled}
        h100, a100 = "NVIDIA H100", "NVIDIA A100"
        assert bill("model") == {("ann", h100): train, ("ann", a100): notebook, ("bob", h100): spooled}
        assert re.search(r"ann +alice +1 +7200.0 s .* 4.00 h +40.00 GiB h", node.admin.do("usage", "--group", "user"))


def layout(path):
    with contextlib.closing(sqlite3.connect(path)) as ledger:
        return [
            ledger.execute(sql).fetchall()
            for sql in ("PRAGMA user_version", "SELECT sql FROM sqlite_master ORDER BY name")
        ]


def test_what_this_release_writes_has_a_stored_example(tmp_path):
    """If this fails, raise the format's version and add a folder. The stored files never change."""
    with Node(tmp_path, "", "--ledger", tmp_path / "new.db"):
        pass
    stored = [layout(shutil.copy(path, tmp_path / f"{path.parent.name}.db")) for path in FORMATS.glob("*/ledger.db")]
    assert layout(tmp_path / "new.db") in stored
    assert keygen(tmp_path / "new.key").read_text().split()[0] in {
        path.read_text().split()[0] for path in FORMATS.glob("*/*.key")
    }
