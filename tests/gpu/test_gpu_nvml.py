"""Yonder's NVML and nvidia-smi against NVIDIA's, on all that does not change while a GPU works."""

import re
from xml.etree import ElementTree

import pytest
from support import suites
from support.nvml import python, read_report, read_xml
from support.routes import remote_route

# What changes from one moment to the next, by its name in the text, the XML or the CSV.
CHANGING = re.compile(
    r"used|free|util|throughput|replay|draw|samples|fan.speed|performance.state|pstate|power_state|clocks.event.reasons|"
    r"/clocks/|clocks\.current|current temp$|gpu t\.limit temp$|(gpu|memory)_temp(_tlimit)?$|^temperature\.|"
    r"generation/.*current|current_link_gen|gen\.(gpu)?current",
    re.IGNORECASE,
)
# Driver 580's nvidia-smi calls the display mode deprecated, while its NVML still answers.
NOT_COMPARED = re.compile("timestamp|processes|clock samples|display.mode", re.IGNORECASE)


@pytest.fixture
def both(routes):
    """Gives a command's output with NVIDIA's driver and through Yonder."""

    def outputs(*command):
        results = [route.run(list(command)) for route in routes[:2]]
        assert all(result.returncode == 0 for result in results), "\n".join(map(str, results))
        return [result.stdout for result in results]

    return outputs


def compare(real, ours, least):
    """Ours may lack a value. One that it has must be the real one, or if it changes have the real one's form."""

    def form(path, value):
        return re.sub(r"0x\w+|-?\d+|^Not (?=Active)", "", value or "") if CHANGING.search(path) else value

    ours = {path: value for path, value in ours.items() if not NOT_COMPARED.search(path)}
    wrong = [
        f"{path}: {value!r}, not {real.get(path)!r}"
        for path, value in ours.items()
        if form(path, value) != form(path, real.get(path))
    ]
    assert not wrong, "\n".join(wrong)
    assert len(ours) >= least


@pytest.mark.parametrize(("flags", "least"), [("-q", 140), ("-q -d MEMORY,ECC,POWER,CLOCK,COMPUTE", 70), ("-q -u", 4)])
def test_the_report(both, flags, least):
    compare(*map(read_report, both("nvidia-smi", *flags.split())), least)


@pytest.mark.parametrize(("flags", "least"), [("-q -x", 140), ("--query -u -x", 4)])
def test_the_report_as_xml(both, flags, least):
    compare(*(read_xml(ElementTree.fromstring(text)) for text in both("nvidia-smi", *flags.split())), least)


def test_every_field(both):
    real, ours = (re.findall(r'(?m)^"([^" ]+)"', text) for text in both("nvidia-smi", "--help-query-gpu"))
    tables = both(
        "nvidia-smi", f"--query-gpu={','.join(name for name in ours if name in real)}", "--format=csv", "-i", "0"
    )
    # NVIDIA's leaves the brackets off a few of its "N/A".
    rows = [[line.replace("[N/A]", "N/A").split(", ") for line in table.splitlines()] for table in tables]
    compare(*(dict(zip(header, values, strict=True)) for header, values in rows), 140)


@pytest.mark.parametrize(
    "flags",
    ["-L", "nvlink -s", "--query-gpu=index,name,uuid,pci.bus_id,memory.total,compute_cap,driver_version --format=csv"],
)
def test_the_same_output(both, flags):
    real, ours = both("nvidia-smi", *flags.split())
    assert ours == real


def test_the_summary_and_the_monitors_have_the_same_headings(both):
    for flags, lines in [("", slice(1, 8)), ("dmon -c 1", slice(2)), ("pmon -c 1", slice(2))]:
        real, ours = both("nvidia-smi", *flags.split())
        assert ours.splitlines()[lines] == real.splitlines()[lines]


def test_nvml_describes_the_same_gpu(both):
    source = """
        nvmlInit()
        device = nvmlDeviceGetHandleByIndex(0)
        for name in '''Name UUID Serial Brand Architecture CudaComputeCapability VbiosVersion BoardPartNumber
                NumGpuCores MemoryBusWidth ComputeMode EccMode MigMode MaxPcieLinkGeneration MaxPcieLinkWidth PciInfo
                PowerManagementLimitConstraints SupportedMemoryClocks MinorNumber
                GraphicsRunningProcesses'''.split():
            function = globals()[f"nvmlDeviceGet{name}"]
            print(name, code(function, device) or function(device))
        print(nvmlDeviceGetMemoryInfo(device).total, nvmlDeviceGetP2PStatus(device, device, 0))
        print(nvmlSystemGetDriverVersion(), nvmlSystemGetNVMLVersion(), nvmlSystemGetCudaDriverVersion())
    """
    real, ours = both(*python(source))
    assert ours == real


def test_a_program_finds_itself_and_its_sibling_and_nobody_else(routes):
    source = """
        assert listed() == {}
        start_using(64)
        sibling = start_sibling(128)
        seen = listed()
        assert set(seen) == {os.getpid(), sibling.pid} and seen[sibling.pid] - seen[os.getpid()] in range(48, 80), seen
        assert set(smi("--query-compute-apps=pid", "--format=csv,noheader").split()) == set(map(str, seen))
    """
    with routes[0].start(python("start_using(2)\nprint('using')\ninput()")) as stranger:
        stranger.expect("using")
        for route in routes[1:]:
            result = route.run(python(source))
            assert result.returncode == 0, result


def test_one_gpu_on_two_servers_has_two_bus_ids(key):
    source = """
        import torch
        nvmlInit()
        cuda, number, names = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), set()
        for index in range(2):
            assert torch.ones(2, device=index).sum().item() == 2
            pci = nvmlDeviceGetPciInfo(nvmlDeviceGetHandleByIndex(index))
            properties = torch.cuda.get_device_properties(index)
            assert (pci.domain, pci.bus) == (properties.pci_domain_id, properties.pci_bus_id)
            check(cuda.cuDeviceGetByPCIBusId(ctypes.byref(number), pci.busId.encode()))
            assert number.value == nvmlDeviceGetIndex(nvmlDeviceGetHandleByPciBusId(pci.busId)) == index
            names.add(pci.busId)
        assert len(names) == 2
    """
    with suites.two_servers(key, "gpu") as servers:
        result = remote_route(servers).run(python(source))
    assert result.returncode == 0, result
