"""The ledger can be trusted: copied, backed up, on a full disk, on NFS, and during a report."""

import contextlib
import json
import shutil
import signal
import socket
import sqlite3

import pytest
from support.harness import YONDER, keygen, preloading, run, wait_until
from support.ledgers import make_ledger
from support.pools import Network, Node, User, shell, tenant

NOBODY = User(None, None)


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def leases_in_a_copy(ledger):
    try:
        return query(shutil.copy(ledger, ledger.with_name("copy.db")), "SELECT count(*) FROM leases")[0][0]
    except sqlite3.DatabaseError:  # it was copied in the middle of a write
        return None


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"


def test_the_file_alone_is_whole_within_seconds(tmp_path, ledger):
    with Node(tmp_path, "", "--ledger", ledger) as node:
        assert leases_in_a_copy(ledger) == 0
        for total in (3, 6):
            for _ in range(3):
                node.admin.do("run", "true")
            assert wait_until(lambda: leases_in_a_copy(ledger) == total)  # noqa: B023


def test_a_backup_of_a_running_server_restores_and_replaces_only_backups(tmp_path, ledger):
    backup, other = tmp_path / "backup.db", make_ledger(tmp_path / "other.db", keygen(tmp_path / "admin.key"), 5)
    (tmp_path / "notes.txt").write_text("mine")

    def assert_kept(path):
        before = path.read_bytes()
        result = NOBODY.attempt("usage", "--ledger", other if path == ledger else ledger, "--backup", path)
        assert result.returncode == 1 and "overwritten" in result.stderr and path.read_bytes() == before, result

    with Node(tmp_path, "", "--ledger", ledger) as node:
        assert_kept(ledger)
        for total in (1, 2):
            node.admin.do("run", "true")
            node.admin.usage()
            assert NOBODY.do("usage", "--ledger", ledger, "--backup", backup) == ""
            assert NOBODY.usage("--ledger", backup)["admin"]["leases"] == total
    assert [path.name for path in tmp_path.glob("backup*")] == ["backup.db"] and backup.stat().st_mode & 0o077 == 0
    assert query(backup, "PRAGMA integrity_check") == [("ok",)]
    assert_kept(other)
    assert_kept(tmp_path / "notes.txt")
    assert "the ledger itself" in NOBODY.attempt("usage", "--ledger", backup, "--backup", backup).stderr
    assert "name the file with --ledger" in NOBODY.attempt("usage", "--backup", backup).stderr
    with Node(tmp_path, "", "--ledger", backup) as restored, restored.admin.holding():
        assert [lease["lease"] for lease in restored.admin.leases()] == [3]
    assert_kept(backup)


@pytest.mark.parametrize("ending", ["room", "SIGTERM", "SIGKILL"])
def test_a_full_disk_is_reported_and_loses_nothing(tmp_path, ending):
    disk = tmp_path / "disk"
    disk.mkdir()
    flags = ["--ledger", disk / "ledger.db", "--worker-user", "root"]
    with contextlib.ExitStack() as stack:
        prefix = Network(stack).prefix
        shell(prefix, f"mount -t tmpfs -o size=5m none {disk}")
        node = stack.enter_context(Node(tmp_path, tenant("ann"), *flags, prefix=prefix))
        ann = User(node.key_of("ann"), node.address, prefix)
        shell(prefix, f"cat /dev/zero > {disk}/filler 2> /dev/null || true")
        for _ in range(3):
            ann.do("run", "true")
        result = ann.attempt("usage")
        assert result.returncode == 1 and "cannot write its ledger: database or disk is full" in result.stderr, result
        result = ann.attempt("usage", "--ledger", disk / "ledger.db", YONDER_SERVERS="")
        assert result.returncode == 1 and "lacks 3 records" in result.stderr, result
        if ending == "SIGTERM":
            node.process.popen.terminate()
            assert "3 records of usage wait in" in node.process.finish().stderr
        elif ending == "SIGKILL":
            node.process.kill()
        shell(prefix, f"rm {disk}/filler")
        if ending != "room":
            ann = ann.of(stack.enter_context(Node(tmp_path, tenant("ann"), *flags, prefix=prefix)))
        ann.do("run", "true")
        assert ann.usage()["ann"]["leases"] == 4
        assert ann.usage("--ledger", disk / "ledger.db")["ann"]["leases"] == 4


def test_a_signal_leaves_a_whole_backup_and_no_temporary_file(tmp_path, ledger):
    make_ledger(ledger, keygen(tmp_path / "admin.key"), 5)
    backup, env = tmp_path / "backup.db", {**preloading("ill_timed_signals"), "SIGNAL_AT": "create"}
    assert run([YONDER, "usage", "--ledger", ledger, "--backup", backup], env).returncode == -signal.SIGTERM
    assert list(tmp_path.glob("backup*")) == [backup]
    assert query(backup, "SELECT count(*) FROM leases") == query(ledger, "SELECT count(*) FROM leases")


def test_a_ledger_on_nfs_works_and_keeps_a_second_server_out(tmp_path, ledger):
    nfs = preloading("nfs")
    with Node(tmp_path, "", "--ledger", ledger, env=nfs) as node:
        node.admin.do("run", "true")
        assert node.admin.usage()["admin"]["leases"] == NOBODY.usage("--ledger", ledger)["admin"]["leases"] == 1
        assert not list(tmp_path.glob("*-wal")) and not list(tmp_path.glob("*-shm"))
        flags = ["--listen", "127.0.0.1:0", "--key", node.key, "--device", "cpu", "--ledger", ledger]
        assert "another server is writing it" in run([YONDER, "serve", *flags], nfs, timeout=20).stderr
    with Node(tmp_path, "", "--listen", node.address, env=nfs) as again:
        name = f"{socket.gethostname()}-{node.address.partition(':')[2]}"
        assert {f"ledger-{name}.db", f"state-{name}"} <= {path.name for path in again.config.parent.glob("yonder/*")}


def test_admission_does_not_wait_for_a_report(tmp_path, ledger):
    make_ledger(ledger, keygen(tmp_path / "admin.key"), 1)
    # A report on this ledger reads its table of idle energy, which this view makes endless.
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        database.executescript(
            "DROP TABLE idle; CREATE VIEW idle (hour, device, estimated, joules) AS WITH RECURSIVE n(i) AS"
            " (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT 0, '', 0, 0 FROM n WHERE i = 0"
        )
    with Node(tmp_path, tenant("ann"), "--ledger", ledger) as node:
        ann = node.user("ann")
        with node.admin.start("usage") as report:
            for _ in range(5):
                ann.do("run", "--policy", "time", "true")
            assert ann.status() and report.popen.poll() is None
        # The report that nobody waits for any more is interrupted, so the next is answered.
        assert json.loads(node.admin.attempt("usage", "--json", "--tenant", "nobody").stdout)["rows"] == []
