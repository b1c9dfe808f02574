"""Each way of not getting a server gives one line with the cause and the fix, from `run` and from the library."""

import contextlib
import re
import shutil
import socket
import ssl
import subprocess

import pytest
from support.echo_link import ECHO_CLIENT, HELLO, EchoServer, listener, read_to_end
from support.harness import YONDER, Server, keygen, run


@pytest.fixture(scope="module")
def echo_server(tmp_path_factory, key):
    with EchoServer(tmp_path_factory.mktemp("root"), key, "--transport", "tcp") as server:
        yield server


@pytest.fixture(params=["run", "library"])
def refusal(request, key):
    """refusal(address, key, **variables) returns the one line."""

    def attempt(address, key=key, **variables):
        variables.update(YONDER_SERVERS=address, YONDER_KEY=str(key))
        command = [YONDER, "run", "echo", "started"] if request.param == "run" else [ECHO_CLIENT, "ping"]
        result = run(command, variables, timeout=20)
        assert result.returncode == (125 if request.param == "run" else 1), result
        assert "started" not in result.stdout
        assert re.fullmatch(r"yonder: [^\n]+\n", result.stderr), result
        return result.stderr

    return attempt


def answering(answer):
    def handle(connection):
        connection.sendall(answer)
        read_to_end(connection)

    return listener(handle)


def test_no_server(refusal):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert re.search(f"{address}: Connection refused.*yonder serve", refusal(address))


def test_no_server_set():
    result = run([ECHO_CLIENT, "ping"])
    assert result.stdout == "ENOENT\n"
    assert "YONDER_SERVERS" in result.stderr


@pytest.mark.parametrize("address", ["127.0.0.1:port", "127.0.0.1:1/0,127.0.0.1:2/x"])
def test_a_bad_address(refusal, address):
    assert "HOST:PORT" in refusal(address)


@pytest.mark.parametrize("name", ["lab.key", "stranger.key"])
def test_a_wrong_key(refusal, echo_server, tmp_path, name):
    assert f'refused key "{tmp_path / name}"' in refusal(echo_server.address, keygen(tmp_path / name))
    assert not echo_server.workers()


@pytest.mark.parametrize("mode", [0o640, 0o604, 0o620])
def test_a_key_that_others_can_reach(refusal, echo_server, key, tmp_path, mode):
    copy = tmp_path / "open.key"
    shutil.copy(key, copy)
    copy.chmod(mode)
    assert f"chmod 600 {copy}" in refusal(echo_server.address, copy)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "yonder keygen"),
        ("x" * 5000, "yonder keygen"),
        ("yonder-key-v1 lab abcd\n", "damaged"),
        (f"yonder-key-v1 ../up {'0' * 64}\n", "damaged"),
        (f"yonder-key-v1 lab {'0' * 64}\n" * 2, "damaged"),
        (f"yonder-key-v2 lab {'0' * 64}\n", "Upgrade"),
    ],
    ids=["empty", "long", "cut", "tenant", "two", "newer"],
)
def test_a_file_that_is_no_key(refusal, echo_server, tmp_path, text, advice):
    path = tmp_path / "bad.key"
    path.touch(0o600)
    path.write_text(text)
    assert advice in refusal(echo_server.address, path)


def test_a_missing_key(refusal, echo_server, tmp_path):
    assert "No such file" in refusal(echo_server.address, tmp_path / "none")
    assert "--key or YONDER_KEY" in refusal(echo_server.address, "")


@pytest.mark.parametrize(
    ("encoding", "form"),
    [
        ("utf-8-sig", "{} {} {}\r\n"),
        ("utf-16", "{} {} {}\r\n"),
        ("utf-8", "# for gpu7\n\n  {}\t{}\u00a0\n{}"),
    ],
)
def test_a_key_as_editors_save_it(echo_server, key, tmp_path, encoding, form):
    version, tenant, secret = key.read_text().split()
    path = tmp_path / "saved.key"
    path.touch(0o600)
    path.write_bytes(form.format(version, tenant, secret.upper()).encode(encoding))
    assert echo_server.echo("ping", YONDER_KEY=str(path)).returncode == 0


@pytest.mark.parametrize("versions", [(999, 1), (1, 999)])
def test_a_protocol_mismatch(refusal, versions):
    with answering(HELLO.pack(b"YONDER", *versions, 1)) as address:
        assert re.search(r"protocol {}\.{} .*same version".format(*versions), refusal(address))


def test_another_service_on_the_port(refusal):
    with answering(b"SSH-2.0-OpenSSH_9.2\r\n") as address:
        assert "not a Yonder server" in refusal(address)


def test_a_silent_port(refusal):
    with answering(b"") as address:
        assert "timed out" in refusal(address)


def test_a_server_with_a_certificate_in_place_of_the_key(refusal, tmp_path):
    pem = tmp_path / "impostor.pem"
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*make, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    heard = []

    def impersonate(connection):
        connection.sendall(connection.recv(HELLO.size)[:10] + bytes(2))
        with contextlib.suppress(ssl.SSLError), context.wrap_socket(connection, server_side=True) as secured:
            heard.append(secured.recv(1))

    with listener(impersonate) as address:
        assert "refused key" in refusal(address)
    assert not heard


def test_a_server_without_a_gpu(refusal, key):
    with Server(key, env={"CUDA_VISIBLE_DEVICES": "-1"}) as server:
        assert "serving no device" in server.process.stderr()
        assert re.search("has no GPU.*--device cpu", refusal(server.address))
        assert run([ECHO_CLIENT, "ping"], server.client_environment()).stdout == "ENODEV\n"


def test_no_encrypt_at_one_end(refusal, echo_server):
    assert "at both ends" in refusal(echo_server.address, YONDER_NO_ENCRYPT="1")


def test_a_transport_that_is_not_offered(refusal, echo_server):
    assert "--transport auto" in refusal(echo_server.address, YONDER_TRANSPORT="shm")
    assert "auto|tcp" in refusal(echo_server.address, YONDER_TRANSPORT="pigeon")
