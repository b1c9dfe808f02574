"""An operator's day: who owns a lease, how time is divided, looking at a running job, checks and health."""

import getpass
import re
import signal
import socket
import sqlite3
import time
import urllib.error
from contextlib import ExitStack, closing

import pytest
from support import suites
from support.harness import ROOT, YONDER, keygen, run, wait_until
from support.pools import REFUSED, Node, tenant
from support.toolchain import compile_program

METRICS = ["--metrics", "127.0.0.1:0"]


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path, tenant("ann") + tenant("bob"), "--ledger", tmp_path / "ledger.db", *METRICS) as started:
        yield started


def start_load(stack, user, *flags):
    """A job that always has long kernels queued, once it is told to go."""
    job = stack.enter_context(user.start("run", *flags, compile_program(ROOT / "bench/sharing/load.cu"), "100"))
    job.expect("ready")
    return job


def go(jobs):
    for job in jobs:
        job.tell(f"long {time.monotonic()} 600")


def test_the_owner_is_in_status_the_log_and_the_ledger(node, tmp_path):
    ann, user, host = node.user("ann"), getpass.getuser(), socket.gethostname()
    with ann.start("run", "--name", "train", "sh", "-c", "echo held; read line; exit 7", SLURM_JOB_ID=90210) as job:
        job.expect("held")
        pid = job.popen.pid
        owner = f"{user}@{host}, process {pid}, Slurm job 90210"
        assert ann.leases()[0]["claimed_owner"] == {"host": host, "user": user, "pid": pid, "slurm_job": "90210"}
        assert re.search(f"CLAIMED OWNER +PROGRAM\n.* {owner}  train\n", ann.do("status"))
        job.finish()
    lease = f'yonder: lease 1 of tenant "ann", for "train" (claimed owner {owner}), '
    assert re.fullmatch(
        "starts on device 0.\nends after .* s with status 7.\n", "".join(node.process.stderr().split(lease)[1:])
    )
    assert ann.usage("--group", "user")["ann"]["user"] == user
    assert ann.usage("--group", "job")["ann"]["job"] == "slurm-90210"
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        assert ledger.execute("SELECT host, user, pid, slurm_job FROM leases").fetchall() == [
            (host, user, pid, "90210")
        ]


def test_reservations_are_billed_by_the_time_held(node):
    ann = node.user("ann")
    ann.do("run", "--memory", "512M", "--name", "reserving", "sleep", "0.1")
    row = ann.usage("--group", "model")["ann"]
    assert row["reserved_gib_hours"] == pytest.approx(row["lease_seconds"] / 7200) and row["exclusive_hours"] == 0
    assert row["model"] == ann.status()[0]["devices"][0]["name"]
    node.user("bob").do("run", "--exclusive", "sleep", "0.1")
    row = node.admin.usage()["bob"]
    assert row["exclusive_hours"] == pytest.approx(row["lease_seconds"] / 3600) and row["reserved_gib_hours"] == 0


def test_time_is_divided_among_tenants_by_weight(tmp_path):
    """Equal leases would give bob's three jobs 75% of the time, and tenants of equal weight 50%. He is due 25%."""
    with Node(tmp_path, tenant("ann", weight=3) + tenant("bob")) as node, ExitStack() as stack:
        go([start_load(stack, node.user(name)) for name in ("ann", "bob", "bob", "bob")])

        def is_divided():
            leases = node.admin.leases()
            ann, bob = (
                sum(each["gpu_seconds"] for each in leases if each["tenant"] == name) for name in ("ann", "bob")
            )
            return ann + bob > 3 and bob < 0.4 * (ann + bob)

        # While other tests keep ann's one program from the processor, the time that it leaves is rightly bob's.
        assert wait_until(is_divided, 60), node.admin.leases()


def test_attach_joins_a_lease_and_looking_needs_no_free_device(node):
    ann, bob = node.user("ann"), node.user("bob")
    with ann.start("run", "--exclusive", "--memory", "64M", suites.program("steps"), "launches", "8") as job:
        job.expect("ready")
        query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader"]
        assert ann.do("run", "--attach", "1", *query) == "64 MiB\n"
        assert "ready" in ann.do("run", "--attach", "1", suites.program("steps"), "launches")
        assert re.fullmatch(r"\d+ MiB\n", bob.do("run", *query))
        assert "no lease 1 that this key may see" in bob.refusal("--attach", "1")
        assert "only a lease's own tenant" in node.admin.refusal("--attach", "1")
        assert "Leave out --memory" in ann.attempt("run", "--attach", "1", "--memory", "1G", "true").stderr
        job.tell(10)
        job.expect("done 10")
        report = ann.attempt("run", "--attach", "1", "--explain", "true").stderr
        assert re.search(r"as the server counted: .* [1-9]\d* round trips", report) and "The link now takes" in report
        assert [lease["lease"] for lease in node.admin.leases()] == [1]


def test_explain_reports_after_an_interrupt_and_names_the_other_leases(node):
    ann, bob = node.user("ann"), node.user("bob")
    with ExitStack() as stack:
        jobs = [start_load(stack, bob, "--name", "secret"), start_load(stack, ann, "--name", "twin")]
        jobs.append(start_load(stack, ann, "--explain", "--transport", "tcp"))
        go(jobs)
        assert wait_until(lambda: (own := ann.leases()[1])["delayed_seconds"] > 1 + 0.2 * own["lease_seconds"], 60)
        jobs[2].popen.send_signal(signal.SIGINT)
        result = jobs[2].finish()
    assert result.returncode == -signal.SIGINT and "as the server counted" in result.stderr, result
    rivals = re.search("while other leases had the device: (.*)", result.stderr)[1]
    assert "lease 1 (of another tenant)" in rivals and 'lease 2 ("twin" of tenant "ann")' in rivals
    assert "--share" in result.stderr and not re.search("nearer server|secret|bob", result.stderr)


def write_tenant(folder, name, text=""):
    folder.mkdir(exist_ok=True)
    if not (folder / f"{name}.key").exists():
        keygen(folder / f"{name}.key")
    (folder / f"{name}.conf").write_text(f"[tenant {name}]\nkey = {name}.key\n{text}")


def test_a_folder_of_tenant_files_is_checked_and_reloaded(tmp_path):
    folder, config = tmp_path / "tenants.d", f"[server]\ntenants-dir = {tmp_path}/tenants.d\n"
    write_tenant(folder, "ann")
    for ignored in ("bob.conf~", ".bob.conf", "bob.conf.dpkg-old"):
        (folder / ignored).write_text("rubbish")
    with Node(folder, config, *METRICS) as node:

        def check():
            return run([YONDER, "serve", "--check", "--config", node.config, "--listen", node.address])

        assert check().stdout == f"{node.config} is sound, with 1 tenant and 1 key.\n"
        mistakes = {
            "max-time = 2\n": "a time with its unit",
            "[server]\n": "only [tenant NAME]",
            "weight = 0\n": "1 to",
        }
        for text, said in mistakes.items():
            write_tenant(folder, "bob", text)
            result = check()
            assert result.returncode == 2 and f"{folder}/bob.conf:3: " in result.stderr and said in result.stderr, (
                result
            )
        assert (
            "stays as it was" in node.reload(config) and node.metrics_text("healthz") == "ok\nthe last reload failed\n"
        )
        write_tenant(folder, "bob")
        assert "with 3 tenants" in node.reload(config) and node.user("bob").do("run", "echo", "ran") == "ran\n"
        assert {"yonder_reload_failures_total": 1, "yonder_last_reload_failed": 0}.items() <= node.metrics().items()
        (folder / "ann.conf").unlink()
        node.reload(config)
        assert "refused key" in node.user("ann").refusal()


@pytest.mark.parametrize("setting", ["device = tpu", "listen = a:b", "ledger = /absent/ledger.db", "shm-socket = here"])
def test_check_finds_what_a_start_would(tmp_path, key, setting):
    (tmp_path / "yonder.conf").write_text(f"[server]\n{setting}\n")
    result = run([YONDER, "serve", "--check", "--key", key, "--config", tmp_path / "yonder.conf"])
    assert result.returncode == 2 and f"yonder.conf:2: {setting.split()[0]} is" in result.stderr, result


def test_health(node, tmp_path):
    assert node.metrics_text("healthz") == "ok\n"
    node.admin.do("drain", "--server", node.address)
    assert node.metrics_text("healthz") == "ok\ndraining\n"
    (tmp_path / "libcuda.so.1").write_text("no driver")
    broken = Node(tmp_path, "", "--device", "gpu", *METRICS, env={"LD_LIBRARY_PATH": str(tmp_path)})
    with broken, pytest.raises(urllib.error.HTTPError, match="503"):
        broken.metrics_text("healthz")


def test_refusals_name_one_ceiling_and_are_counted_with_the_waits(tmp_path):
    with Node(tmp_path, tenant("ann", gpus=2, memory="100M", share=50), *METRICS) as node:
        ann = node.user("ann")
        with ann.holding("--memory", "60M", "--share", "40"):
            assert "allows this tenant at most 100 MiB, and it holds 60 MiB. " in ann.refusal("--memory", "60M")
            assert "at most a share of 50, and its other leases" in ann.refusal("--memory", "1M", "--share", "20")
            assert "this tenant" not in node.admin.refusal("--exclusive") + node.admin.refusal("--memory", "9T")
            assert ann.attempt("run", "--dry-run", "--memory", "60M", "true").returncode == REFUSED
            with ann.holding("--memory", "1M") as holder:
                assert "allows this tenant at most 2 devices, and it holds 2. " in ann.refusal("--memory", "1M")
                with ann.queueing(1, "--memory", "1M") as waiter:
                    holder.finish()
                    waiter.expect("held")
        node.user("stranger").refusal()
        metrics = node.metrics()
    refusals = {re.findall('"(.*)"', name)[0]: count for name, count in metrics.items() if "refusals" in name and count}
    assert refusals == {"ceiling": 3, "no_room": 1, "too_large": 1, "key": 1}
    assert metrics["yonder_queue_wait_seconds_count"] == metrics['yonder_queue_wait_seconds_bucket{le="100"}'] == 1
    assert metrics["yonder_queue_wait_seconds_sum"] > 0
    version = run([YONDER, "--version"]).stdout.split()[1]
    assert any(name.startswith(f'yonder_build_info{{version="{version}"') for name in metrics)
