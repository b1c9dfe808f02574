"""NVML, and which devices a program sees."""

import os
import signal

import pytest
from support import suites
from support.harness import cpu_driver_environment
from support.harness import run as run_here
from support.nvml import python
from support.routes import remote_route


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


@pytest.fixture(scope="module")
def both(key):
    with suites.two_servers(key, "cpu") as servers:
        yield servers


def test_affinity_is_what_the_program_may_use_on_its_own_machine(run):
    source = """
        import re, threading
        nvmlInit()
        device = nvmlDeviceGetHandleByIndex(0)
        def bits(words):
            return {64 * i + bit for i, word in enumerate(words) for bit in range(64) if word >> bit & 1}
        allowed = os.sched_getaffinity(0)
        assert bits(nvmlDeviceGetCpuAffinity(device, 200)) == allowed
        os.sched_setaffinity(0, {max(allowed)})
        assert bits(nvmlDeviceGetCpuAffinityWithinScope(device, 200, NVML_AFFINITY_SCOPE_SOCKET)) == {max(allowed)}
        assert f"\\t{max(allowed)}\\t" in smi("topo", "-m")
        seen = []
        def bind():
            nvmlDeviceClearCpuAffinity(device)
            seen.append(os.sched_getaffinity(0) >= allowed)
            nvmlDeviceSetCpuAffinity(device)
            seen.append(os.sched_getaffinity(0))
        thread = threading.Thread(target=bind)
        thread.start()
        thread.join()
        assert seen == [True, {max(allowed)}]
        nodes = int(re.search(r"Mems_allowed:\\s*(\\S+)", open("/proc/self/status").read())[1].replace(",", ""), 16)
        assert nvmlDeviceGetMemoryAffinity(device, 1, NVML_AFFINITY_SCOPE_NODE)[0] == nodes
        assert code(nvmlDeviceGetMemoryAffinity, device, 1, 7) == NVML_ERROR_INVALID_ARGUMENT
        assert code(nvmlDeviceGetCpuAffinity, device, 0) == NVML_ERROR_INVALID_ARGUMENT
        assert code(nvmlDeviceGetNumaNodeId, device) == NVML_ERROR_NOT_SUPPORTED
        assert len(nvmlSystemGetTopologyGpuSet(0)) == 1
    """
    result = run(python(source))
    assert result.returncode == 0, result


@pytest.mark.parametrize(("setting", "order"), [("0,1", [0, 1]), ("1,0", [1, 0]), ("1", [1])])
def test_two_servers_gpus_have_bus_ids_of_their_own(both, setting, order):
    source = f"""
        nvmlInit()
        infos = [nvmlDeviceGetPciInfo(nvmlDeviceGetHandleByIndex(index)) for index in range(2)]
        assert [info.busId for info in infos] == ["00009000:00:00.0", "00009001:00:00.0"]
        for index, info in enumerate(infos):
            assert nvmlDeviceGetIndex(nvmlDeviceGetHandleByPciBusId(info.busId)) == index
            row = smi("-i", info.busId, "--query-gpu=index,pci.domain", "--format=csv,noheader")
            assert row == f"{{index}}, 0x900{{index}}\\n"
        assert code(nvmlDeviceGetHandleByPciBusId, "9002:00:00.0") == NVML_ERROR_NOT_FOUND

        cuda, text, number = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(13), ctypes.c_int()
        check(cuda.cuInit(0))
        for index, info in enumerate(infos):
            result = cuda.cuDeviceGetByPCIBusId(ctypes.byref(number), info.busId.encode())
            if index not in {order}:
                assert result == 101
                continue
            device = number.value
            assert (result, device) == (0, {order}.index(index))
            check(cuda.cuDeviceGetPCIBusId(text, len(text), device))
            assert text.value.decode() == info.busId[4:] == info.busIdLegacy
            check(cuda.cuDeviceGetAttribute(ctypes.byref(number), 50, device))  # its PCI domain
            assert number.value == info.domain
    """
    result = both.run(python(source), {"CUDA_VISIBLE_DEVICES": setting})
    assert result.returncode == 0, result


# The calls with which NCCL starts, under the names that it looks up. It gives up if one fails.
NCCL_START = """
    nvml, count, status = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint(), ctypes.c_uint()
    check(nvml.nvmlInit_v2())
    check(nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)))
    cuda, text = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(17)
    check(cuda.cuInit(0))
    devices = [ctypes.c_void_p() for _ in range(count.value)]
    for index, device in enumerate(devices):
        check(nvml.nvmlDeviceGetHandleByIndex(index, ctypes.byref(device)))
        check(nvml.nvmlDeviceGetCudaComputeCapability(device, ctypes.byref(status), ctypes.byref(status)))
        check(cuda.cuDeviceGetPCIBusId(text, len(text), index))
        assert not os.path.exists(f"/sys/bus/pci/devices/{text.value.decode()}")
        found = ctypes.c_void_p()
        check(nvml.nvmlDeviceGetHandleByPciBusId(text, ctypes.byref(found)))
        assert found.value == device.value
    for one in devices:
        for other in devices:
            for access in (0, 1):
                check(nvml.nvmlDeviceGetP2PStatus(one, other, access, ctypes.byref(status)))
                assert status.value == (NVML_P2P_STATUS_OK if one is other else NVML_P2P_STATUS_NOT_SUPPORTED)
    nvml.nvmlErrorString.restype = ctypes.c_char_p
    print(count.value, nvml.nvmlErrorString(NVML_ERROR_NOT_FOUND).decode())
"""


def test_nccl_finds_what_it_starts_with(both):
    for result, count in (
        (run_here(python(NCCL_START), cpu_driver_environment()), 1),
        (both.run(python(NCCL_START)), 2),
    ):
        assert result.stdout == f"{count} Not Found\n", result
