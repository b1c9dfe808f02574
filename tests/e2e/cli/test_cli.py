"""The command line: keygen, help, and all that `yonder run` passes between its caller and the program."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.echo_link import ECHO_CLIENT, EchoServer, install
from support.harness import CLIENT_LIB, ROOT, YONDER, Process, environment, keygen, run, wait_until


@pytest.fixture(scope="module")
def echo_server(tmp_path_factory, key):
    with EchoServer(tmp_path_factory.mktemp("root"), key) as server:
        yield server


@pytest.fixture
def remote(echo_server, key):
    return [YONDER, "run", "--server", echo_server.address, "--key", key]


@pytest.fixture(params=["server", "stats", "private"])
def yonder_run(request, remote, tmp_path):
    """The three kinds of run."""
    private = [YONDER, "run", "--device", "cpu", "--log", "error"]
    return {"server": remote, "stats": [*remote, "--stats", tmp_path / "stats"], "private": private}[request.param]


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_keygen_writes_a_private_file_once(tmp_path):
    path = keygen(tmp_path / "my lab.v2.key")
    text = path.read_text()
    assert re.fullmatch(r"yonder-key-v1 my_lab [0-9a-f]{64}\n", text)
    assert path.stat().st_mode & 0o777 == 0o600
    again = run([YONDER, "keygen", path])
    assert again.returncode == 1
    assert "never overwritten" in again.stderr
    assert path.read_text() == text
    assert run([YONDER, "keygen", tmp_path / "other", "--tenant=my_lab"]).returncode == 0
    assert (tmp_path / "other").read_text() != text


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["frobnicate"], 'no command "frobnicate"'),
        (["keygen"], "usage: yonder keygen"),
        (["run"], "usage: yonder run"),
        (["run", "--serv", "x", "true"], 'no option "--serv"'),
        (["run", "-", "true"], 'no option "-"'),
        (["run", "--stats", "--", "true"], "--stats needs a value"),
        (["serve", "--key"], "--key needs a value"),
        (["bench", "--largest", "1"], "4K or more"),
        (["serve", "--grace", "0"], "from 3 to"),
        (["serve"], "yonder keygen"),
        (["serve", "--listen", "127.0.0.1:http"], "HOST:PORT"),
        (["serve", "--cache-size", "lots"], '--cache-size is "lots"'),
    ],
)
def test_a_bad_command_line(words, complaint):
    result = run([YONDER, *words])
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert complaint in result.stderr


def test_a_port_in_use(echo_server, key):
    result = run([YONDER, "serve", "--device", "cpu", "--key", key, "--listen", echo_server.address])
    assert result.returncode == 1
    assert "already in use" in result.stderr


@pytest.mark.parametrize("transport", ["auto", "rdma"])
def test_an_rdma_device_that_is_not_there(key, transport):
    flags = ["--device", "cpu", "--key", key, "--listen", "127.0.0.1:0", "--transport", transport]
    result = run([YONDER, "serve", *flags, "--rdma-device", "missing"])
    assert result.returncode == 1
    assert re.fullmatch(r"yonder: found no RDMA port[^\n]+\n", result.stderr)


def test_version():
    assert re.fullmatch(r"yonder \d+\.\d+\.\d+ \(protocol \d+\.\d+\)\n", run([YONDER, "--version"]).stdout)


def test_the_manual_has_every_option_as_help_gives_it():
    manual = (ROOT / "docs/options.md").read_text().replace("`", "").replace("\\|", "|")
    commands = re.findall(r"^  (\w+) ", run([YONDER, "--help"]).stdout, re.MULTILINE)
    assert {"keygen", "serve", "run"} <= set(commands)
    for command in commands:
        text = run([YONDER, command, "--help"]).stdout
        rows = re.findall(r"^  (--.*?)(?:  \[(\w+)\])?(?:  \(default (.*)\))?\n +(.*)", text, re.MULTILINE)
        assert len(rows) == text.count("\n  --") > 0
        for flag, variable, default, meaning in rows:
            row = rf"\| {re.escape(flag)} \|[^|]*{command}[^|]*\| *{variable} \| *{default} \| {re.escape(meaning)} \|"
            assert re.search(row, manual), flag


def test_arguments_streams_and_status_pass_through(yonder_run):
    script = 'read line; printf "[%s]" "$line" "$@"; echo oops >&2; exit 42'
    with Process([*yonder_run, "sh", "-c", script, "sh", "a b", "", "--help", "$HOME", "--"]) as process:
        process.tell("input")
        result = process.finish()
    assert (result.returncode, result.stdout, result.stderr) == (42, "[input][a b][][--help][$HOME][--]", "oops\n")


def test_the_program_inherits_no_descriptor_or_signal_setting(yonder_run):
    for report in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        assert run(["nohup", *yonder_run, *report]).stdout == run(["nohup", *report]).stdout


def test_the_environment(remote, echo_server, key):
    command = ["env", "-C", key.parent, *remote[:-1], key.name, "--transport", "tcp", "env"]
    result = run(command, {"LD_LIBRARY_PATH": "/mine", "LIBRARY_PATH": ""})
    assert {
        f"LD_LIBRARY_PATH={CLIENT_LIB}:/mine",
        f"LIBRARY_PATH={CLIENT_LIB}",
        f"PATH={CLIENT_LIB}/bin:{os.environ['PATH']}",
        f"YONDER_SERVERS={echo_server.address}",
        f"YONDER_KEY={key}",
        "YONDER_TRANSPORT=tcp",
    } <= set(result.stdout.splitlines())


def test_a_program_that_cannot_start(yonder_run, tmp_path):
    missing = run([*yonder_run, tmp_path / "missing"])
    assert (missing.returncode, missing.stderr.count("\n")) == (127, 1)
    assert run([*yonder_run, tmp_path]).returncode == 126


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_a_signal_reaches_the_program(yonder_run, name):
    with Process(
        [*yonder_run, "sh", "-c", f"trap 'exit 7' {name}; echo ready; while :; do sleep 0.02; done"]
    ) as process:
        process.expect("ready")
        process.popen.send_signal(signal.Signals[f"SIG{name}"])
        assert process.finish(20).returncode == 7


def test_death_by_a_signal_is_passed_back(yonder_run):
    assert run([*yonder_run, "sh", "-c", "kill -USR2 $$"]).returncode == -signal.SIGUSR2


def test_ctrl_c_arrives_once_and_spares_the_private_server(tmp_path):
    program = f"""
import signal, subprocess
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("waiting", flush=True)
signal.sigwait([signal.SIGINT])
subprocess.run(["{ECHO_CLIENT}", "lanes", "1"], check=True)
raise SystemExit(3 if signal.sigpending() else 0)
"""
    master, terminal = pty.openpty()
    command = ["setsid", "--ctty", install(tmp_path), "run", "--device", "cpu", sys.executable, "-c", program]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, env=environment()) as process:
        assert process.stdout.readline() == b"waiting\n"
        os.write(master, b"\x03")
        assert process.wait(30) == 0
    os.close(master)
    os.close(terminal)


def test_the_private_server_says_its_device(tmp_path):
    result = run([install(tmp_path), "run", ECHO_CLIENT, "lanes", "2"], {"CUDA_VISIBLE_DEVICES": "-1"})
    assert result.returncode == 0, result
    assert result.stderr.startswith("yonder: no server is set; using a private one with the CPU device.\n")
    refused = run([YONDER, "run", "--device", "gpu", "true"], {"CUDA_VISIBLE_DEVICES": "-1"})
    assert refused.returncode == 125
    assert "no GPU" in refused.stderr


@pytest.mark.parametrize("kill", [False, True])
def test_a_private_server_leaves_nothing_behind(tmp_path, kill):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [install(tmp_path), "run", "--device", "cpu", ECHO_CLIENT, "ping"]
    with Process(command, {"TMPDIR": str(scratch), "ECHO_WORKER": "stuck"}) as process:
        process.expect("ready")
        pid = process.popen.pid
        family = [*Path(f"/proc/{pid}/task/{pid}/children").read_text().split(), process.expect(r"worker (\d+)")[1]]
        assert len(family) == 3
        assert list(scratch.iterdir())
        if kill:
            process.popen.kill()
        else:
            process.finish()
        assert wait_until(lambda: not any(map(is_running, family)))
        assert not list(scratch.iterdir())


def test_stats_add_up(remote, tmp_path):
    reports = [
        {"calls": 5, "round_trips": 1, "waited": {"cuInit": 1}, "transport": "tcp"},
        {"calls": 2**40, "waited": {"cuInit": 1, "cuMemAlloc": 3}, "shortcuts": {"posted": 9}, "transport": "tcp"},
    ]
    script = 'cd "$YONDER_STATS_DIR"; echo "$1" >1.json; echo "$2" >2.json; echo "{" >3.json; exit 5'
    path = tmp_path / "stats.json"
    path.write_text(json.dumps({"version": 1, "processes": 1, "round_trips": 0, "transport": "old" * 1000}))
    result = run([*remote, "--stats", path, "sh", "-c", script, "sh", *map(json.dumps, reports)])
    assert result.returncode == 5
    assert "3.json" in result.stderr
    assert json.loads(path.read_text()) == {
        "version": 1,
        "processes": 2,
        "calls": 2**40 + 5,
        "round_trips": 1,
        "bytes_sent": 0,
        "bytes_received": 0,
        "waited": {"cuInit": 2, "cuMemAlloc": 3},
        "shortcuts": {"posted": 9},
        "transport": "tcp",
    }


def test_stats_of_a_program_that_used_no_cuda_follow_its_output(remote):
    first, rest = run([*remote, "--stats", "/dev/stdout", "echo", "output"]).stdout.split("\n", 1)
    assert first == "output"
    assert json.loads(rest)["calls"] == 0


def test_a_stats_file_that_cannot_be_written(remote, tmp_path):
    early = run([*remote, "--stats", tmp_path / "none/stats", "echo", "started"])
    assert (early.returncode, early.stdout) == (125, "")
    late = run([*remote, "--stats", "/dev/full", "true"])
    assert late.returncode == 125
    assert "No space" in late.stderr
