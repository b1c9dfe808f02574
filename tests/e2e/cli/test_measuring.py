"""`yonder run --explain` and `yonder bench`."""

import json
import re

import pytest
from support.echo_link import EchoServer, tap
from support.harness import YONDER, run, wait_until


@pytest.fixture(scope="module")
def echo_server(tmp_path_factory, key):
    with EchoServer(tmp_path_factory.mktemp("root"), key) as server:
        yield server


@pytest.fixture
def explain(echo_server):
    """explain(**statistics) gives the account of a run whose one process reports them."""

    def account(**statistics):
        script = 'echo "$1" >"$YONDER_STATS_DIR/1.json"; echo output; exit 3'
        command = [YONDER, "run", "--explain", "sh", "-c", script, "sh", json.dumps({"transport": "tcp", **statistics})]
        result = run(command, echo_server.client_environment())
        assert (result.returncode, result.stdout) == (3, "output\n")
        return result.stderr

    return account


def test_explain_ranks_calls_and_advises_on_the_frequent_ones(explain, echo_server):
    waited = {f"cuRare{i}": i for i in range(1, 10)} | {"cuMemAlloc": 3_000_000, "cuStreamSynchronize": 5_000_000}
    text = explain(round_trips=sum(waited.values()), waited=waited, waited_us={"cuMemAlloc": 7500, "cuRare1": 200})
    rows = re.findall(r"^  (\S+) +(\d+) +([\d.]+) +([\d.]+)$", text, re.MULTILINE)
    assert [row[:3] for row in rows[:3] + rows[8:]] == [
        ("cuStreamSynchronize", "5000000", "0.0"),
        ("cuMemAlloc", "3000000", "7.5"),
        ("cuRare9", "9", "0.0"),
        ("(others)", "6", "0.2"),
    ]
    latency_us = float(re.search(r"takes ([\d.]+) us", text)[1])
    assert float(rows[0][3]) / 5000 == pytest.approx(latency_us, abs=0.06)
    assert re.findall(r"- (cu\w+): (\w+)", text) == [("cuStreamSynchronize", "Wait"), ("cuMemAlloc", "Allocate")]
    assert "Copy less" not in text
    assert wait_until(lambda: not echo_server.workers())


@pytest.mark.parametrize("transport", ["tcp", "tcp-unencrypted", "shm"])
def test_explain_advises_on_bytes(explain, transport):
    text = explain(bytes_sent=10**12, transport=transport)
    assert "1000000.0 MB sent" in text
    assert "Copy less" in text
    assert "nearer server" not in text
    assert ("--no-encrypt" in text) == (transport == "tcp")


def test_explain_finds_nothing_to_change(explain):
    assert "Nothing to change" in explain(calls=5)


def test_explain_of_a_program_that_used_no_cuda(echo_server):
    result = run([YONDER, "run", "--explain", "true"], echo_server.client_environment())
    assert result.returncode == 0
    assert re.fullmatch(r"yonder: nothing to explain[^\n]+\n", result.stderr)


def test_explain_times_the_link_with_its_encryption(echo_server):
    script = """echo '{"transport": "tcp"}' >"$YONDER_STATS_DIR/1.json" """
    with tap(echo_server) as (address, recordings):
        flags = ["--server", address, "--key", echo_server.key, "--transport", "tcp"]
        assert "a round trip" in run([YONDER, "run", *flags, "--explain", "sh", "-c", script]).stderr
        sent = b"".join(recordings)
    assert len(sent) > 256 << 10
    assert b"Z" * 64 not in sent  # the meter's filler
