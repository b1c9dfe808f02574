"""`yonder doctor`: each fault of a set-up is found, with its fix."""

import re
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
from support.harness import BUILD, CLIENT_LIB, YONDER, cpu_driver_environment, keygen, run, sanitizer_environment
from support.pools import Node, User

LOADS_CUDA = [sys.executable, "-c", "import ctypes; print('hello'); ctypes.CDLL('libcuda.so.1')"]


@pytest.fixture
def user(server):
    return User(server.key, server.address)


def findings(result):
    """The failures' texts and the checks that passed. Those that depend on this machine are left out."""
    rows = [re.fullmatch(r"(ok|warning|FAILED) +(\w+) +(.+)", line).groups() for line in result.stdout.splitlines()]
    failures = [f"{check}: {text}" for word, check, text in rows if word == "FAILED"]
    assert result.returncode == bool(failures), result
    return failures, [
        check for word, check, _ in rows if word == "ok" and check not in ("latency", "driver", "memory", "runtime")
    ]


def failure(user, *words, **env):
    (only,), _ = findings(user.attempt("doctor", *words, **env))
    return only


@pytest.fixture(scope="module")
def other_libcuda(tmp_path_factory):
    path = tmp_path_factory.mktemp("other") / "libcuda.so.1"
    command = ["cc", "-shared", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", path]
    subprocess.run(command, input=b"int cuInit(unsigned flags) { return 100; }", check=True)
    return path


def test_a_sound_set_up_and_program(user):
    result = user.attempt("doctor", "--transport", "tcp", *LOADS_CUDA)
    assert findings(result) == ([], ["install", "key", "server", "libcuda", "cuda", "kernel", "libcuda", "program"])
    assert re.search(rf"latency +\d+ us to {user.servers} over tcp", result.stdout) and result.stderr == "hello\n"
    assert f"{sys.executable} loads Yonder's, {CLIENT_LIB}/libcuda.so.1" in result.stdout


def test_with_no_server_it_tries_a_private_one():
    result = User(None, None).attempt("doctor", "--device", "cpu", *LOADS_CUDA)
    assert findings(result) == ([], ["install", "libcuda", "cuda", "kernel", "libcuda", "program"])
    assert re.search(r"warning .* no server is set", result.stdout)


def test_named_devices_and_inherited_leases_are_used(user):
    assert findings(user.of(f"{user.servers}/0").attempt("doctor"))[1][-1] == "kernel"
    assert failure(user.of(f"{user.servers}/7")).startswith("lease: cannot lease")
    assert findings(user.attempt("run", YONDER, "doctor")) == ([], ["install", "key", "libcuda", "cuda", "kernel"])


def test_this_machines_driver(user):
    assert re.search(r"ok +driver +this machine can serve", user.do("doctor", **cpu_driver_environment()))


def test_a_driver_that_does_not_work(user, other_libcuda):
    assert re.search(r"warning +driver .*error 100", user.do("doctor", LD_LIBRARY_PATH=other_libcuda.parent))


def test_keys(user, tmp_path):
    assert failure(replace(user, key=None)).startswith("key: no key is set")
    stranger = replace(user, key=keygen(tmp_path / "other.key"))
    assert re.match(r"server: .* refused key .* Use a copy", failure(stranger))
    stranger.key.chmod(0o644)
    assert re.match(r"key: .* Run: chmod 600", failure(stranger))


def test_each_server_is_tried(user, tmp_path):
    shutil.copy(user.key, tmp_path / "admin.key")
    with socket.socket() as closed, Node(tmp_path) as first, Node(tmp_path) as second:
        closed.bind(("127.0.0.1", 0))
        result = user.of(first, f"127.0.0.1:{closed.getsockname()[1]}", second).attempt("doctor", "true")
        (only,), passed = findings(result)
        assert only.startswith("server: cannot reach") and passed.count("kernel") == 2
        assert "it was not run" in result.stdout

        first.admin.do("drain", "--server", first.address)
        with second.admin.holding("--exclusive", "--wait"):
            report = user.of(first, second, user.servers).do("doctor")
            assert "yonder drain --resume" in report and "is leased exclusively" in report
            assert failure(user.of(first, second)) == "kernel: no server takes a lease now."


def test_a_bad_list_of_servers(user):
    assert failure(user.of("127.0.0.1:http")).startswith("servers: ")


def test_hidden_devices(user):
    assert re.match(r"kernel: cuInit gave CUDA_ERROR_NO_DEVICE.*VISIBLE", failure(user, CUDA_VISIBLE_DEVICES="5"))


def test_a_preloaded_libcuda(user, other_libcuda):
    preload = f"{sanitizer_environment().get('LD_PRELOAD', '')} {other_libcuda}"
    assert re.match(
        rf"libcuda: a program loads {other_libcuda}, .* out of LD_PRELOAD", failure(user, LD_PRELOAD=preload)
    )


def test_a_program_that_loads_another_libcuda(user, other_libcuda, tmp_path):
    program = tmp_path / "program"
    flags = ["-xnone", other_libcuda, f"-Wl,--disable-new-dtags,-rpath,{other_libcuda.parent}", "-o", program]
    source = b"int cuInit(unsigned); int main(void) { return !cuInit(0); }"
    subprocess.run(["cc", "-xc", "-", *flags], input=source, check=True)
    assert re.match(rf"libcuda: sh loads {other_libcuda}, .* RPATH", failure(user, "sh", "-c", f"{program}; true"))


def test_a_program_that_loads_none_or_fails(user):
    failures, _ = findings(user.attempt("doctor", "sh", "-c", "exit 3"))
    assert "not seen to load libcuda" in failures[0] and "ended with status 3" in failures[1]


def test_an_installation_that_lacks_a_part(tmp_path):
    (tmp_path / "bin").mkdir()
    (only,), _ = findings(run([shutil.copy(BUILD / "bin/yonder", tmp_path / "bin"), "doctor"]))
    assert re.match(r"install: cannot read .*libcuda.so.1.* Install Yonder again", only)
