"""Which processes NVML and nvidia-smi show."""

import os
import subprocess

import pytest
from support import suites
from support.harness import CLIENT_LIB, Process
from support.harness import run as run_here
from support.nvml import GPU_USER, mock_cards, python
from support.pools import Node, tenant

ON_THE_HOST = os.readlink("/proc/self/ns/pid") == "pid:[4026531836]"


def test_a_program_finds_itself_and_its_siblings_while_they_have_contexts(run):
    source = """
        assert listed() == {}
        check(ctypes.CDLL("libcuda.so.1").cuInit(0))
        assert listed() == {}
        cuda = start_using(6)
        assert listed() == {os.getpid(): 6}
        sibling = start_sibling(10)
        assert listed() == {os.getpid(): 6, sibling.pid: 10}
        assert nvmlSystemGetProcessName(sibling.pid) == sys.executable
        device = nvmlDeviceGetHandleByIndex(0)
        assert nvmlDeviceGetGraphicsRunningProcesses(device) == []
        details = nvmlDeviceGetRunningProcessDetailList(device, nvmlProcessDetailList_v1, 0)
        assert sorted(each.pid for each in details) == sorted([os.getpid(), sibling.pid])
        sibling.kill()
        sibling.wait()
        assert listed() == {os.getpid(): 6}
        check(cuda.cuDevicePrimaryCtxRelease_v2(0))
        assert listed() == {}
        context = ctypes.c_void_p()
        check(cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0))
        assert listed() == {os.getpid(): 0}
        check(cuda.cuCtxDestroy_v2(context))
        assert listed() == {}
    """
    result = run(python(source))
    assert result.returncode == 0, result


def test_smi_shows_processes_in_every_form(run):
    source = """
        import re
        from xml.etree import ElementTree
        start_using(6)
        pid = os.getpid()
        assert smi("--query-compute-apps=pid,name,used_memory,gpu_bus_id", "--format=csv").splitlines() == [
            "pid, process_name, used_gpu_memory [MiB], gpu_bus_id", f"{pid}, {sys.executable}, 6 MiB, 00009000:00:00.0"]
        assert re.search(rf"(?m)^(?=.{{91}}$)\\| +0 +N/A +N/A +{pid} +C .*python\\S* +6MiB \\|$", smi())
        assert re.search(rf"Process ID +: {pid}\\n", smi("-q", "-d", "PIDS"))
        assert ElementTree.fromstring(smi("-q", "-x")).findtext("gpu/processes/process_info/pid") == str(pid)
        assert smi("pmon", "-s", "m", "-c", "1").splitlines()[2].split()[:4] == ["0", str(pid), "C", "6"]
    """
    result = run(python(source))
    assert result.returncode == 0, result


def test_a_process_is_listed_only_on_the_device_that_it_uses(key):
    with suites.two_servers(key, "cpu") as both:
        result = both.run(python("start_using(2, 1)\nassert (listed(0), listed(1)) == ({}, {os.getpid(): 2})"))
    assert result.returncode == 0, result


def test_other_leases_and_other_tenants_are_not_shown(tmp_path):
    # The mock lists them all. In a container the driver's figures are not used, since its ids may be the host's.
    source = f"""
        start_using(2)
        device = nvmlInit() or nvmlDeviceGetHandleByIndex(0)
        if {ON_THE_HOST}:
            assert listed() == {{os.getpid(): 777}}
            samples = nvmlDeviceGetProcessUtilization(device, 0)
            assert [(each.pid, each.smUtil) for each in samples] == [(os.getpid(), 61)]
        else:
            assert listed() == {{os.getpid(): 2}}
            assert code(nvmlDeviceGetProcessUtilization, device, 0) == NVML_ERROR_NOT_SUPPORTED
    """
    with Node(tmp_path, tenant("ann") + tenant("bob"), gpu=True, env=mock_cards(tmp_path)) as node:
        ann, bob = node.user("ann"), node.user("bob")
        with ann.start("run", *GPU_USER, "4") as own, bob.start("run", *GPU_USER, "4") as other:
            own.expect("using")
            other.expect("using")
            ann.do("run", *python(source))


def test_without_a_lease_a_program_finds_its_tenants_processes_that_have_none(tmp_path):
    with Node(tmp_path, tenant("ann") + tenant("bob")) as node:
        ann, bob = ({**node.client_environment(), "YONDER_KEY": str(node.key_of(name))} for name in ("ann", "bob"))
        with (
            Process([*GPU_USER, "4"], ann) as own,
            Process([*GPU_USER, "8"], bob) as other,
            node.user("ann").start("run", *GPU_USER, "10") as leased,
        ):
            for process in (own, other, leased):
                process.expect("using")
            result = run_here(python(f"start_using(2)\nassert listed() == {{os.getpid(): 2, {own.popen.pid}: 4}}"), ann)
            assert result.returncode == 0, result
            result = run_here([CLIENT_LIB / "bin/nvidia-smi", "--query-compute-apps=pid"], bob)
            assert result.stdout == f"pid\n{other.popen.pid}\n", result


def test_a_sibling_whose_id_means_nothing_here_is_not_shown(run):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a PID namespace")
    inner = python("start_using(4)\nassert listed() == {1: 4}\nprint('using')\ninput()")
    source = f"""
        start_using(2)
        with subprocess.Popen({[*unshare, *inner]!r}, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sibling:
            assert sibling.stdout.readline() == b"using\\n"
            assert listed() == {{os.getpid(): 2}}
            sibling.communicate(b"\\n")
    """
    result = run(python(source))
    assert result.returncode == 0, result
