"""A server under a crowd, and on a full disk. tests/long has a larger crowd."""

import contextlib
import subprocess
import sys

from support import suites
from support.harness import Server
from support.pools import Network, User, shell
from support.soak import soak

LOADS_A_LARGE_MODULE = r"""
import ctypes
cuda, context, module = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
text = b".version 8.0\n.target sm_75\n.address_size 64\n.entry idle() { ret; }" + b" " * (1 << 20)
assert cuda.cuModuleLoadData(ctypes.byref(module), text) == 0
"""


def test_clients_leave_nothing_behind(tmp_path, key):
    soak(tmp_path, key, clients=12, cycles=50)


def test_a_full_disk_costs_warnings_and_no_job(tmp_path, key):
    flags = ["--cache-dir", tmp_path / "cache", "--ledger", tmp_path / "ledger.db", "--state-dir", tmp_path / "state"]
    program = ["run", suites.program("steps"), "launches"]
    with contextlib.ExitStack() as stack:
        machine = Network(stack).prefix
        shell(machine, f"mount -t tmpfs -o size=2m none {tmp_path}")
        server = stack.enter_context(Server(key, "--device", "cpu", "--worker-user", "root", *flags, prefix=machine))
        user = User(key, server.address, machine)
        with user.start(*program) as running:
            running.expect("ready", 60)
            fill = f"rm -r {tmp_path}/cache/lab/*; cat /dev/zero > {tmp_path}/filler"
            assert b"No space" in subprocess.run([*machine, "sh", "-c", fill], capture_output=True).stderr
            with user.start(*program) as late:
                for job in (running, late):
                    job.tell(3)
                    job.expect("done 3", 60)
            user.do("run", sys.executable, "-c", LOADS_A_LARGE_MODULE)
            server.process.expect("cannot write to the module cache")
            server.process.expect("cannot write the ledger")
            server.process.expect("will not outlast a restart")
            shell(machine, f"rm {tmp_path}/filler")
            assert running.finish().returncode == 0
        assert user.usage()["lab"]["leases"] == 3
