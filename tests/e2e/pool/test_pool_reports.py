"""What a pool shows of itself: status, top, usage, the ledger and the metrics."""

import contextlib
import csv
import json
import os
import pty
import re
import select
import signal
import sqlite3
import subprocess

import pytest
from support import suites
from support.harness import ROOT, YONDER, environment, run, wait_until
from support.pools import MIB, Node, User, tenant

AWKWARD = "=1+1\x1b[2J\"';DROP TABLE leases;--\n\u202e%s é"
TAMED = "=1+1?[2J\"';DROP TABLE leases;--??%s é"
NOBODY = User(None, None)


@pytest.fixture
def node(tmp_path):
    flags = ["--ledger", tmp_path / "ledger.db", "--metrics", "127.0.0.1:0", "--watts", "50", "--idle-watts", "5"]
    with Node(tmp_path, tenant("ann") + tenant("bob") + tenant("-1"), *flags, gpu=True) as started:
        yield started


@contextlib.contextmanager
def working(user, *flags):
    with user.start("run", *flags, suites.program("steps"), "uploads", "8") as job:
        job.tell(5)
        job.expect("done 5")
        yield job
        assert job.finish().returncode == 0


def test_status_shows_the_whole_pool_and_only_ones_own_leases(node, tmp_path):
    ann, bob = node.user("ann"), node.user("bob")
    with Node(tmp_path, tenant("bob")) as other, working(ann, "--memory", "64M", "--share", "30", "--name", "secret"):
        with ann.queueing(1, "--share", "80", "--name", "secret"):
            first, second = bob.of(node, other).status()
            assert "secret" not in json.dumps(first) + bob.do("status") and "ann" not in json.dumps(first)
        assert (first["leases"], first["queue"], first["waiting"], second["server"]) == ([], [], 1, other.address)
        device = {"leases": 1, "memory_reserved": 64 * MIB, "memory_used": 8 * MIB, "share_reserved": 30}
        assert device.items() <= first["devices"][0].items()
        for user in (ann, node.admin):
            (lease,) = user.leases()
            assert {"tenant": "ann", "program": "secret", "memory": 64 * MIB, "share": 30}.items() <= lease.items()
            assert re.search(rf"{node.address}/0 +1 +ann +8 MiB +64 MiB +30% .* secret\n", user.do("status"))
        result = ann.of(node, other).attempt("status")
        assert result.returncode == 0 and "secret" in result.stdout and f"{other.address} refused key" in result.stderr


def test_top_follows_the_pool_until_q(node):
    terminal, inner = pty.openpty()
    command = [YONDER, "top", "--server", node.address, "--key", node.key]
    env = environment({"TERM": "vt100", "COLUMNS": "160", "LINES": "20"})
    screen = bytearray()

    def shows(text):
        while select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 4096))
        return text.encode() in screen

    with subprocess.Popen(command, stdin=inner, stdout=inner, env=env) as top:
        try:
            assert wait_until(lambda: shows(f"{node.address}/0"))
            with node.user("ann").holding("--name", "late\x1b]0;title\a"):
                assert wait_until(lambda: shows("late?]0;title?"))
            os.write(terminal, b"q")
            assert top.wait(20) == 0
        finally:
            top.kill()
            os.close(terminal)
            os.close(inner)
    assert "top needs a terminal" in node.admin.attempt("top").stderr


def test_the_ledger_agrees_with_what_the_program_counted(node, tmp_path):
    with working(node.user("ann"), "--transport", "tcp", "--stats", tmp_path / "stats.json"):
        pass
    counted, row = json.loads((tmp_path / "stats.json").read_text()), node.admin.usage()["ann"]
    assert counted["bytes_sent"] > 8 * MIB
    for name in ("bytes_sent", "bytes_received"):
        assert row[name] == pytest.approx(counted[name], rel=0.02, abs=4096), name
    assert row["round_trips"] == pytest.approx(counted["round_trips"], abs=2)
    assert row["leases"] == 1 and 0 < row["gpu_seconds"] < row["lease_seconds"]


def test_usage_adds_up_the_pool_and_shows_a_tenant_only_its_own(node, tmp_path):
    with Node(tmp_path, tenant("ann")) as other:
        for user in (node.user("ann"), other.user("ann"), node.user("bob")):
            user.do("run", "true")
        ann, admin = node.user("ann").of(node, other), node.admin.of(node, other)
        assert {name: row["leases"] for name, row in admin.usage().items()} == {"(idle)": 0, "ann": 2, "bob": 1}
        assert ann.usage().keys() == admin.usage("--tenant", "ann").keys() == {"ann"}
        result = ann.attempt("usage", "--tenant", "bob")
        assert (result.returncode, result.stdout) == (1, "") and "admin = yes" in result.stderr
    result = ann.attempt("usage")
    assert result.returncode == 1 and " ann " in result.stdout and other.address in result.stderr, result


def test_names_stay_plain_text(node, tmp_path):
    user = node.user("-1")
    with user.holding("--name", AWKWARD):
        assert user.leases()[0]["program"] == TAMED and user.do("status").endswith(f"  {TAMED}\n")
        assert "DROP" not in node.metrics_text()
    assert [row["tenant"] for row in csv.DictReader(user.do("usage", "--csv").splitlines())] == ["'-1"]
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        assert ledger.execute("SELECT tenant, program FROM leases").fetchall() == [("-1", TAMED)]
    with user.holding("--name", b"caf\xe9" + "é".encode() * 40):
        assert user.leases()[0]["program"] == "caf?" + "é" * 29


def test_the_ledger_survives_kill_9(node, tmp_path):
    ledger, ann = tmp_path / "ledger.db", node.user("ann")
    with working(ann, "--transport", "tcp"):
        pass
    with node.user("bob").holding() as holder:
        assert wait_until(lambda: "bob" in NOBODY.usage("--ledger", ledger))
        before = NOBODY.usage("--ledger", ledger)
        node.process.popen.send_signal(signal.SIGKILL)
        node.process.finish()
        holder.kill()
    after = NOBODY.usage("--ledger", ledger)
    assert after["ann"]["bytes_sent"] == before["ann"]["bytes_sent"] > 8 * MIB
    assert after["bob"]["lease_seconds"] >= before["bob"]["lease_seconds"] > 0
    with Node(tmp_path, tenant("ann"), "--ledger", ledger) as again, again.user("ann").holding():
        assert [lease["lease"] for lease in again.user("ann").leases()] == [3]
        assert again.admin.usage()["ann"]["leases"] == 2
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_ledger_that_is_not_this_servers_is_left_alone(node, tmp_path):
    (tmp_path / "text.db").write_text("my notes\n" * 100)
    for name, script in (("other", ""), ("later", "PRAGMA application_id = 0x596f6e64; PRAGMA user_version = 99;")):
        with contextlib.closing(sqlite3.connect(tmp_path / f"{name}.db")) as database:
            database.executescript(f"CREATE TABLE mine (x); {script}")
    causes = {"text": "not a database", "other": "not a Yonder ledger", "later": "a later version", "ledger": "another"}
    for name, cause in causes.items():
        path = tmp_path / f"{name}.db"
        before = path.read_bytes()
        flags = ["--listen", "127.0.0.1:0", "--key", node.key, "--device", "cpu", "--ledger", path]
        result = run([YONDER, "serve", *flags], timeout=20)
        assert result.returncode == 1 and cause in result.stderr and path.read_bytes() == before, result


def test_metrics_count_what_the_ledger_does(node):
    with working(node.user("ann"), "--memory", "64M", "--share", "30"), node.user("bob").queueing(1, "--exclusive"):
        during = node.metrics()
    expected = {
        'yonder_device_leases{device="0"}': 1,
        'yonder_device_memory_reserved_bytes{device="0"}': 64 * MIB,
        'yonder_device_share_reserved_ratio{device="0"}': 0.3,
        'yonder_tenant_memory_used_bytes{tenant="ann"}': 8 * MIB,
        'yonder_tenant_waiting{tenant="bob"}': 1,
    }
    assert expected.items() <= during.items()
    row, after = node.admin.usage()["ann"], node.metrics()
    for metric, column in (("sent_bytes", "bytes_sent"), ("gpu_seconds", "gpu_seconds"), ("energy_joules", "joules")):
        assert after[f'yonder_tenant_{metric}_total{{tenant="ann"}}'] == pytest.approx(row[column])
    assert all(after[name] >= value for name, value in during.items() if "_total" in name)
    for line in node.metrics_text().splitlines():
        assert re.fullmatch(r'# (HELP|TYPE) \w+ .+|\w+(\{(\w+="[^"\\]*",?)+\})? [-+.\de]+', line)


def test_every_metric_and_label_of_the_dashboard_is_served(node):
    dashboard = json.loads((ROOT / "integrations/grafana/yonder.json").read_text())
    labels = {sample.partition("{")[0]: re.findall(r'(\w+)="', sample) for sample in node.metrics()}
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    targets += [{"expr": each["query"]} for each in dashboard["templating"]["list"] if each["type"] == "query"]
    assert len(targets) > 10
    for target in targets:
        names = re.findall(r"yonder_\w+", target["expr"])
        assert names and set(names) <= labels.keys(), target
        used = re.findall(r"\{\{(\w+)", target.get("legendFormat", "")) + re.findall(r"by \((\w+)", target["expr"])
        assert set(used) <= {"instance", *(label for name in names for label in labels[name])}, target
        assert all((f"rate({name}" in target["expr"]) == name.endswith("_total") for name in names), target


def test_metrics_are_off_by_default(tmp_path):
    with Node(tmp_path) as plain:
        sockets = run(["ss", "--no-header", "--listening", "--tcp", "--processes"]).stdout
        assert sockets.count(f"pid={plain.process.popen.pid},") == 1


@pytest.mark.parametrize("words", [["doctor"], ["bench", "--largest", "4K"]])
def test_yonders_own_programs_are_named_for_their_commands(node, tmp_path, words):
    user = node.user("ann")
    user.do(*words)
    assert user.usage()["ann"]["leases"] == 1
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        assert ledger.execute("SELECT program FROM leases").fetchall() == [(f"yonder {words[0]}",)]
