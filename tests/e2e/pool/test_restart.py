"""Jobs outlast their server, and the next one adopts them with their leases and limits."""

import contextlib
import json
import re
import signal
import sys
from pathlib import Path

import pytest
from support import suites
from support.cutter import Cutter
from support.harness import YONDER, keygen, run, wait_until
from support.pools import HOLD, MIB, RestartablePort

ALLOCATOR = """
import ctypes, sys
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
for line in sys.stdin:
    print(f"{int(line)} MiB:", cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(int(line) << 20)), flush=True)
"""


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.fixture
def post(tmp_path, key):
    with RestartablePort(tmp_path, key) as post:
        post.start()
        yield post


@pytest.mark.parametrize(("number", "transport"), [(signal.SIGTERM, "shm"), (signal.SIGKILL, "tcp")])
def test_a_job_goes_on_within_its_limit(post, number, transport):
    command = ["run", "--memory", "64M", "--share", "30", sys.executable, "-c", ALLOCATOR]
    with post.user.start(*command, YONDER_TRANSPORT=transport, YONDER_LOG="info") as job:

        def allocate(mebibytes):
            job.tell(mebibytes)
            return int(job.expect(rf"(?m)^{mebibytes} MiB: (\d+)")[1])

        assert allocate(40) == 0
        (before,) = post.user.leases()
        post.stop(number)
        assert (allocate(41), allocate(2)) == (2, 0)
        assert "adopted 1 lease and 1 worker" in post.start()
        assert (allocate(42), allocate(4)) == (2, 0)
        (after,) = post.user.leases()
        kept = ("lease", "tenant", "program", "devices", "memory", "share")
        assert [after[name] for name in kept] == [before[name] for name in kept] and after["memory"] == 64 * MIB
        assert "share" in post.user.refusal("--share", "80")
        job.expect("resumed the lease")
        assert job.finish().returncode == 0
    assert wait_until(post.is_clear) and not post.user.leases()
    assert post.user.usage()["lab"]["leases"] == 1


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_lanes_are_opened_and_resumed_through_the_next_server(post, transport):
    with (
        Cutter(post.user.servers) as cutter,
        post.user.of(cutter).start("run", suites.program("steps"), "uploads", YONDER_TRANSPORT=transport) as job,
    ):
        job.expect("ready")
        post.stop(signal.SIGKILL)
        cutter.cut()
        job.tell(3)
        post.start()
        job.expect("done 3")
        assert job.finish().returncode == 0
    assert wait_until(post.is_clear)


def test_a_lease_with_no_worker_is_kept_for_its_holder(post):
    script = f"{HOLD[-1]}; echo 1 | {suites.program('steps')} launches"
    with post.user.start("run", "--exclusive", "sh", "-c", script) as job:
        job.expect("held")
        post.stop(signal.SIGTERM)
        assert "adopted 1 lease and 0 workers" in post.start()
        post.user.refusal()
        assert "done 1" in job.finish().stdout
    assert wait_until(post.is_clear)


def test_a_worker_ends_with_its_client_when_there_is_no_server(post):
    with post.user.start("run", suites.program("steps"), "endless") as job:
        job.expect("launched")
        (worker,) = post.workers()
        post.stop(signal.SIGKILL)
        assert is_running(worker)
    assert wait_until(lambda: not is_running(worker))
    post.start("--grace", "3")
    assert not post.workers()


@pytest.mark.parametrize("cause", ["interrupt", "revocation"])
def test_what_ends_an_adopted_job(post, tmp_path, cause):
    with post.user.start("run", suites.program("steps"), "launches") as job:
        job.expect("ready")
        (worker,) = post.workers()
        post.stop(signal.SIGTERM)
        if cause == "interrupt":
            post.start()
            assert post.stop(signal.SIGINT).returncode == 0
        else:
            assert "key is revoked" in post.start(key=keygen(tmp_path / "lab.key"))
        assert wait_until(lambda: not is_running(worker)) and post.is_clear()
        job.tell(1)
        assert job.finish().returncode == 3


def test_a_record_of_another_version_is_left_alone_with_its_job(post):
    with post.user.start("run", suites.program("steps"), "launches") as job:
        job.expect("ready")
        post.stop(signal.SIGTERM)
        record = post.state / "lease-1"
        record.write_text(json.dumps({**json.loads(record.read_text()), "version": 1}))
        assert "cannot adopt" in post.start()
        post.user.do("run", "true")
        job.tell(1)
        assert "done 1" in job.finish().stdout
    assert record.exists()


def test_a_folder_that_is_taken_or_open_is_refused(post, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o755)
    for folder, cause in ((post.state, "another server"), (tmp_path / "open", "mode 700")):
        options = ["--listen", "127.0.0.1:0", "--key", post.user.key, "--device", "cpu", "--state-dir", folder]
        result = run([YONDER, "serve", *options])
        assert result.returncode == 1 and re.fullmatch(f"yonder: .*{cause}.*--state-dir.\n", result.stderr), result
