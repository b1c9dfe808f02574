"""nvidia-smi, on the CPU device and on mock cards."""

import copy
import csv
import re
from xml.etree import ElementTree

import pytest
from support import suites
from support.harness import Server, scratch_folder
from support.nvml import mock_cards, read_report, read_xml
from support.routes import remote_route


@pytest.fixture(scope="module")
def seen(server):
    return suites.probe(remote_route(server))


@pytest.fixture(scope="module")
def smi(key):
    """Runs it on two cards of one server and two of another, which have the same PCI addresses."""
    flags, env = ["--device", "gpu", "--warm", "0"], mock_cards(scratch_folder(), 2)
    with Server(key, *flags, env=env) as first, Server(key, *flags, env=env) as second:
        both = copy.copy(first)
        both.address = ",".join(f"{server.address}/{card}" for server in (first, second) for card in (0, 1))

        def output(*words):
            result = both.run(["nvidia-smi", *words])
            assert result.returncode == 0 and not result.stderr, result
            return result.stdout

        yield output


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
        ("--query-gpu=.brand", 2, '".brand" is not a field'),
        ("--query-compute-apps=memory.total", 2, "--help-query-compute-apps"),
        ("--query-gpu=name --format=json", 2, "--format=csv"),
        ("-q -d COLOUR", 2, '"COLOUR" is not a section'),
        ("-q -x -d MEMORY", 2, "-d cannot"),
        ("-x", 2, "go with -q"),
        ("-q -L", 2, "two kinds"),
        ("topo", 2, "needs an option"),
        ("dmon -s z", 2, '"pucmt"'),
        ("-pm 1", 2, "not available"),
        ("-r", 2, "not available"),
        ("-lgc 1000", 2, "1000"),
        ("--gpu-reset", 2, "not available"),
        ("-i 7", 6, "7"),
    ],
)
def test_smi_refuses(run, flags, status, complaint):
    result = run(["nvidia-smi", *flags.split()])
    assert result.returncode == status and complaint in result.stderr and not result.stdout, result


def test_the_report_says_the_same_as_text_and_as_xml(smi):
    text, root = read_report(smi("-q", "-i", "2")), ElementTree.fromstring(smi("-q", "-x", "-i", "2"))
    xml = read_xml(root)
    assert root.find("gpu").get("id") == text["GPU/PCI/Bus Id"] == "00007001:3B:00.0"
    assert (text["GPU/PCI/Device Id"], xml["gpu/pci/pci_device_id"]) == ("0x233510DE", "233510DE")
    for label, tag, value in [
        ("Attached GPUs", "attached_gpus", "4"),
        ("GPU/Product Name", "gpu/product_name", 'A <card> & "more"?[2J'),
        ("GPU/FB Memory Usage/Reserved", "gpu/fb_memory_usage/reserved", "16 MiB"),
        ("GPU/Temperature/Memory Current Temp", "gpu/temperature/memory_temp", "43 C"),
        ("GPU/Temperature/GPU Shutdown T.Limit Temp", "gpu/temperature/gpu_temp_max_tlimit_threshold", "-8 C"),
        ("GPU/Clocks Event Reasons/Idle", "gpu/clocks_event_reasons/clocks_event_reason_gpu_idle", "Not Active"),
        (
            "GPU/Clocks Event Reasons/SW Power Cap",
            "gpu/clocks_event_reasons/clocks_event_reason_sw_power_cap",
            "Active",
        ),
        ("GPU/Fan Speed", "gpu/fan_speed", "N/A"),
    ]:
        assert text[label] == xml[tag] == value


def test_the_report_has_sections(run, seen):
    result = run(["nvidia-smi", "-q", "-d", "MEMORY,compute"])
    report = read_report(result.stdout)
    assert report["GPU/FB Memory Usage/Total"] == f"{seen['memory'][0] >> 20} MiB", result
    parts = {path.split("/")[1] for path in report if "/" in path}
    assert parts == {"FB Memory Usage", "BAR1 Memory Usage", "Conf Compute Protected Memory Usage", "Compute Mode"}
    # The complaint lists the sections, and each of them must exist.
    sections = re.findall(r"[A-Z_]{3,}", run(["nvidia-smi", "-q", "-d", "?"]).stderr)
    assert len(sections) > 15 and run(["nvidia-smi", "-q", "-d", ",".join(sections)]).returncode == 0


def test_the_report_of_units_has_the_cuda_version_that_conda_reads(run):
    result = run(["nvidia-smi", "--query", "-u", "-x"])
    assert re.search(r"<cuda_version>13\.\d</cuda_version>", result.stdout), result
    assert read_xml(ElementTree.fromstring(result.stdout))["attached_units"] == "0"


def test_every_listed_field_can_be_queried(smi):
    names = re.findall(r'"([^"]+)"', smi("--help-query-gpu"))
    row = smi(f"--query-gpu={','.join(names)}", "--format=csv,noheader", "-i", "1").rstrip("\n").split(", ")
    values = dict(zip(names, row, strict=True))
    assert len(values) > 150
    wanted = {"temperature.memory": "43", "power.draw": "80.13 W", "memory.free": "985 MiB", "pci.bus": "0x3C"}
    wanted |= {"clocks_throttle_reasons.active": "0x0000000000000004", "utilization.jpeg": "[N/A]"}
    assert {name: values[name] for name in wanted} == wanted


def test_a_query_needs_no_format_and_can_go_to_a_file(smi, tmp_path):
    assert smi("--query-gpu=gpu_bus_id", "--id=3,0", "-f", tmp_path / "out") == ""
    assert (tmp_path / "out").read_text() == "pci.bus_id\n00007001:3C:00.0\n00007000:3B:00.0\n"


def test_the_summary_keeps_its_columns(smi):
    lines = smi().splitlines()[1:]
    assert {len(line) for line in lines} == {0, 91}
    assert sum("80W /   N/A |       0MiB /   1000MiB" in line for line in lines) == 4


@pytest.mark.parametrize(
    ("flags", "near", "far", "own"),
    [("-m", "NV4", "SYS", " X "), ("-mp", "PHB", "SYS", " X "), ("-p2p r", "OK", "NS", "X")],
)
def test_the_topology_tells_one_server_from_two(smi, flags, near, far, own):
    rows = [line.split("\t")[1:5] for line in smi("topo", *flags.split()).splitlines()[1:5]]
    assert rows == [[own, near, far, far], [near, own, far, far], [far, far, own, near], [far, far, near, own]]


def test_nvlinks_are_listed(smi):
    links = smi("nvlink", "-s", "-i", "0").splitlines()[1:]
    assert links == [*(f"\t Link {link}: 26.562 GB/s" for link in range(4)), "\t Link 4: <inactive>"]


def test_the_device_monitor_prints_a_line_for_each_gpu(smi):
    rows = [line.split() for line in smi("dmon", "-s", "p", "-c", "1", "-i", "0,3").splitlines()]
    assert rows == [
        ["#", "gpu", "pwr", "gtemp", "mtemp"],
        ["#", "Idx", "W", "C", "C"],
        ["0", "80", "-", "43"],
        ["3", "80", "-", "43"],
    ]


@pytest.mark.parametrize("flags", ["-lms 5", "--loop-ms=5"])
def test_a_loop_prints_one_header(server, flags):
    with server.start(["nvidia-smi", "--query-gpu=index", "--format=csv", *flags.split()]) as process:
        process.expect(r"^index\n0\n0\n0\n")
