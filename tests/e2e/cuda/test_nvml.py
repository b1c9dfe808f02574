"""NVML, nvidia-smi, and which devices a program sees."""

import csv
import os
import re
import signal
import sys
import textwrap

import pytest
from support import suites
from support.routes import remote_route


def python(source):
    prologue = """
        from pynvml import *
        def code(function, *arguments):
            try:
                function(*arguments)
                return 0
            except NVMLError as error:
                return error.value
    """
    return [sys.executable, "-uc", textwrap.dedent(prologue) + textwrap.dedent(source)]


@pytest.fixture(scope="module")
def seen(server):
    return suites.probe(remote_route(server))


def test_cuda_and_nvml_agree(seen):
    assert len(seen["cuda"]) == 1 and seen["cuda"] == seen["nvml"]


def test_visible_devices_at_the_client(server):
    suites.check_visible_devices(remote_route(server))


def test_nvml_gives_its_own_error_codes(run):
    source = """
        assert code(nvmlInit) == code(nvmlShutdown) == 0
        assert code(nvmlDeviceGetCount) == NVML_ERROR_UNINITIALIZED
        nvmlInit()
        device = nvmlDeviceGetHandleByIndex(0)
        assert code(nvmlDeviceGetHandleByIndex, 1) == NVML_ERROR_INVALID_ARGUMENT
        assert code(nvmlDeviceGetName, None) == NVML_ERROR_INVALID_ARGUMENT
        assert code(nvmlDeviceGetHandleByUUID, "GPU-" + "0" * 32) == NVML_ERROR_NOT_FOUND
        assert code(nvmlDeviceGetHandleByUUID, "x" * 5000) == NVML_ERROR_INVALID_ARGUMENT
        assert code(nvmlDeviceGetFanSpeed, device) == NVML_ERROR_NOT_SUPPORTED
        assert code(nvmlDeviceSetPersistenceMode, device, 1) == NVML_ERROR_NOT_SUPPORTED
        assert nvmlDeviceGetMemoryInfo(device, nvmlMemory_v2).total == nvmlDeviceGetMemoryInfo(device).total
        print(nvmlDeviceGetName(device))
    """
    result = run(python(source))
    assert result.returncode == 0 and "CPU device" in result.stdout, result


def test_nvml_works_on_both_sides_of_a_fork(run):
    source = """
        import os
        nvmlInit()
        device = nvmlDeviceGetHandleByIndex(0)
        name = nvmlDeviceGetName(device)
        child = os.fork()
        assert all(nvmlDeviceGetName(device) == name for _ in range(50))
        assert not child or os.waitpid(child, 0)[1] == 0
    """
    result = run(python(source))
    assert result.returncode == 0, result


def test_nvml_reports_a_lost_server(own_server):
    source = """
        nvmlInit()
        device = nvmlDeviceGetHandleByIndex(0)
        input("ready")
        assert code(nvmlDeviceGetName, device) == code(nvmlDeviceGetUUID, device) == NVML_ERROR_GPU_IS_LOST
    """
    with own_server.start(python(source)) as client:
        client.expect("ready")
        for pid in [*own_server.workers(), own_server.process.popen.pid]:
            os.kill(pid, signal.SIGKILL)
        client.tell()
        result = client.finish()
    assert result.returncode == 0 and result.stderr.count("yonder: lost") == 1, result


def test_smi_lists_and_summarises(run, seen):
    assert re.fullmatch(rf"GPU 0: .*CPU device.* \(UUID: {seen['nvml'][0]}\)\n", run(["nvidia-smi", "-L"]).stdout)
    summary = run(["nvidia-smi"])
    assert summary.returncode == 0 and "CUDA Version: 13" in summary.stdout
    assert f"{seen['memory'][0] >> 20}MiB" in summary.stdout


def test_smi_answers_queries(run, seen):
    def rows(*flags):
        result = run(["nvidia-smi", "--query-gpu=index,uuid,memory.total,fan.speed", *flags])
        assert result.returncode == 0, result
        return list(csv.reader(result.stdout.splitlines(), skipinitialspace=True))

    name, mebibytes = seen["nvml"][0], str(seen["memory"][0] >> 20)
    header = ["index", "uuid", "memory.total [MiB]", "fan.speed [%]"]
    assert rows("--format=csv") == [header, ["0", name, f"{mebibytes} MiB", "[N/A]"]]
    assert rows("--format=csv,noheader,nounits", "-i", name) == [["0", name, mebibytes, "[N/A]"]]


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        ("--query-gpu=colour --format=csv", 2, '"colour" is not a field'),
        ("--query-gpu=name", 2, "--format=csv"),
        ("--gpu-reset", 2, "not available"),
        ("-i 7", 6, "7"),
    ],
)
def test_smi_refuses(run, flags, status, complaint):
    result = run(["nvidia-smi", *flags.split()])
    assert result.returncode == status and complaint in result.stderr and not result.stdout, result
