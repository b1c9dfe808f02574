"""The kubelet's plug-in against real servers and a mock of the API server. tests/kubernetes has a whole cluster."""

import http.server
import json
import re
import signal
import ssl
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support.between import between_program
from support.cluster import make_certificate
from support.harness import ROOT, Process, keygen, run, scratch_folder, wait_until
from support.kubelet import DRIVER, PROGRAM, SERVICE, Plugin, allocated_claim, decode
from support.pools import Node, RestartablePort, tenant
from support.proxies import proxy_program

USE = """
import ctypes, sys
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
print("ready", flush=True)
sys.stdin.readline()
sys.exit(cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(1 << 20)) != 0)
"""
PROGRAM_OF_POD = [sys.executable, "-c", USE]


class Api(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            claim = self.server.claims.get(self.path)
            code = 403 if self.headers["Authorization"] != "Bearer secret" else 200 if claim else 404
            body = json.dumps(claim if code == 200 else {"message": http.HTTPStatus(code).phrase}).encode()
            self.send_response(code)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def __init__(self, name="127.0.0.1"):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.claims, self.account = {}, scratch_folder()
        make_certificate(self.account, name)
        (self.account / "token").write_text("secret")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.account / "ca.crt", self.account / "ca.key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        super().__exit__()

    def add(self, name, server, namespace="lab", **capacity):
        claim = allocated_claim(name, server, namespace, **capacity)
        claim["metadata"]["uid"] = str(uuid.uuid4())
        self.claims[f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{name}"] = claim
        return claim

    def plugin(self, keys, *flags):
        return Plugin(keys, self.account, self.server_address, *flags)


@pytest.fixture
def api():
    with Api() as mock:
        yield mock


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path, tenant("lab") + tenant("guests", gpus=1)) as server:
        yield server


@pytest.fixture
def plugin(api, node):
    with api.plugin(node.folder, "--tenant", "visitors=guests") as started:
        yield started


def numbers(user):
    return [lease["lease"] for lease in user.leases()]


def test_the_calls_can_be_repeated_and_run_at_once(api, node, plugin):
    with grpc.insecure_channel(f"unix:{plugin.registration}") as channel:
        identity = decode(channel.unary_unary("/pluginregistration.Registration/GetInfo")(b"", timeout=20))
    assert identity == {1: [b"DRAPlugin"], 2: [DRIVER.encode()], 3: [bytes(plugin.socket)], 4: [b"v1.DRAPlugin"]}
    claims = [api.add(f"c{i}", node.address, memory="8Mi", share="1") for i in range(12)]
    with ThreadPoolExecutor(36) as pool:
        assert set(pool.map(plugin.prepare, claims * 3)) == {""}
        answers = plugin.call("NodePrepareResources", claims)
        assert [(lease["memory"], lease["share"]) for lease in node.admin.leases()] == [(8 << 20, 1)] * 12
        list(pool.map(plugin.unprepare, claims * 3))
    assert (node.admin.leases(), plugin.leftovers()) == ([], [])
    assert len(answers) == 12
    for uid, answer in answers.items():
        device = ["gpu", node.address.replace(":", "/"), "device-0", f"yonder.local/lease={uid}-00"]
        assert decode(answer[1][0]) == {number: [text.encode()] for number, text in enumerate(device, 1)}


def test_a_leases_key_opens_no_other_lease(api, node, plugin):
    own, other = (api.add(name, node.address, memory="64Mi") for name in ("own", "other"))
    assert plugin.prepare(own) == plugin.prepare(other) == ""
    assert run(PROGRAM_OF_POD, plugin.environment(own)).returncode == 0
    file = plugin.claim_folder(own) / "00/lease"
    words, others = file.read_text().split(), (plugin.claim_folder(other) / "00/lease").read_text().split()
    file.chmod(0o600)
    for taken, refusal in (([1], "only run programs under that lease"), ([1, 3], "refused key")):
        file.write_text(" ".join(others[i] if i in taken else word for i, word in enumerate(words)))
        assert refusal in run(PROGRAM_OF_POD, plugin.environment(own)).stderr
    (key := node.folder / "copied").write_text(f"yonder-key-v1 lab {words[4]}\n")
    key.chmod(0o600)
    assert "refused key" in node.admin.attempt("status", "--key", key).stderr
    file.write_text("yonder-lease-v1 cut short")
    assert "cannot read the leases" in run(PROGRAM_OF_POD, plugin.environment(own)).stderr


def test_a_pod_cannot_have_its_server_connect_anywhere(api, node, plugin):
    leases = scratch_folder()
    for index in range(2):
        claim = api.add(f"c{index}", node.address, memory="64Mi")
        assert plugin.prepare(claim) == ""
        env = plugin.environment(claim)
        (leases / str(index)).symlink_to(f"{env['YONDER_LEASE']}/0")
    with Process([between_program()], {**env, "YONDER_LEASE": str(leases)}) as process:
        process.tell("copy 1 2")
        result = process.finish()
    assert result.returncode == 0 and "it makes no connections for a pod" in result.stderr, result


def test_nccl_in_a_pod_is_left_to_its_own_network(api, node, plugin):
    claim = api.add("a", node.address)
    assert plugin.prepare(claim) == ""
    assert run([proxy_program()], plugin.environment(claim)).stdout == '{"adapters": 0}\n'


def test_a_killed_process_frees_its_worker_at_once(api, node, plugin):
    claim = api.add("a", node.address)
    assert plugin.prepare(claim) == ""
    with Process(PROGRAM_OF_POD, plugin.environment(claim)) as process:
        process.expect("ready")
        assert node.admin.leases()[0]["workers"] == 1
    assert wait_until(lambda: node.admin.leases()[0]["workers"] == 0, 20)


def test_no_process_keeps_a_lease_beyond_its_claim(api, node, plugin):
    claim = api.add("a", node.address)
    assert plugin.prepare(claim) == ""
    with Process(PROGRAM_OF_POD, plugin.environment(claim)) as process:
        process.expect("ready")
        plugin.unprepare(claim)
        assert wait_until(lambda: not node.admin.leases(), 20)
        assert "its pod has ended" in process.finish().stderr


def test_a_record_of_version_1_is_taken_up_and_a_damaged_one_is_kept(api, node):
    claim, plugin = api.add("train", node.address), api.plugin(node.folder)
    sample = (ROOT / "tests/formats/1/claim.json").read_text().replace("gpu7/8308", node.address.replace(":", "/"))
    damaged = plugin.claim_folder(claim).with_name("other")
    for folder, text in ((plugin.claim_folder(claim), sample), (damaged, sample[:50])):
        folder.mkdir(parents=True)
        (folder / "claim.json").write_text(text)
    with plugin:
        assert plugin.prepare(claim) == ""
        assert [(each["program"], each["memory"], each["share"]) for each in node.admin.leases()] == [
            ("train-x7k2p", 1 << 26, 30)
        ]
        assert "is damaged" in plugin.process.stderr() and (damaged / "claim.json").exists()


def test_a_lease_outlasts_a_restart_but_not_a_node_that_vanishes(api, tmp_path):
    with Node(tmp_path, tenant("lab"), "--grace", "4") as node, api.plugin(tmp_path) as plugin:
        claim = api.add("a", node.address)
        assert plugin.prepare(claim) == ""
        held = numbers(node.admin)
        assert plugin.stop(signal.SIGTERM).returncode == 0
        plugin.start().stop()
        next((plugin.folder / "cdi").iterdir()).unlink()
        plugin.start()
        time.sleep(5)
        assert (plugin.prepare(claim), numbers(node.admin)) == ("", held)
        assert "another plug-in has it" in run(plugin.command, plugin.env).stderr
        env = plugin.environment(claim)
        plugin.stop()
        assert wait_until(lambda: not node.admin.leases(), 30)
        assert plugin.start().prepare(claim) == ""
        assert run(PROGRAM_OF_POD, env).returncode == 0


def test_a_lease_that_the_server_lost_is_taken_again(api, tmp_path):
    with RestartablePort(tmp_path, keygen(tmp_path / "lab.key")) as port, api.plugin(tmp_path) as plugin:
        claim = api.add("a", port.user.servers)
        assert "cannot reach a server" in plugin.prepare(claim) and not plugin.leftovers()
        port.start()
        assert plugin.prepare(claim) == ""
        env = plugin.environment(claim)
        port.stop(signal.SIGINT)
        port.start()
        plugin.process.expect("Taking a new one")
        assert wait_until(lambda: run(PROGRAM_OF_POD, env).returncode == 0)
        port.stop(signal.SIGINT)
        plugin.unprepare(claim)
        assert not plugin.leftovers()


def test_a_lease_that_the_server_ended_stays_ended(api, node, plugin):
    claim = api.add("a", node.address)
    assert plugin.prepare(claim) == ""
    with Process(PROGRAM_OF_POD, plugin.environment(claim)) as process:
        process.expect("ready")
        node.admin.do("kill", str(numbers(node.admin)[0]), "--reason", "too long")
        assert "killed it: too long" in process.finish().stderr
    assert "killed it: too long" in run(PROGRAM_OF_POD, plugin.environment(claim)).stderr
    assert wait_until(lambda: "has ended the lease" in plugin.prepare(claim))
    plugin.stop()
    assert "has ended the lease" in plugin.start().prepare(claim)
    assert not node.admin.leases()


def test_a_claim_that_was_deleted_unseen_is_collected(api, node, plugin):
    kept, gone, replaced = (api.add(name, node.address, memory="8Mi") for name in ("kept", "gone", "replaced"))
    assert plugin.prepare(kept) == plugin.prepare(gone) == plugin.prepare(replaced) == ""
    plugin.stop()
    del api.claims[next(path for path in api.claims if path.endswith("gone"))]
    api.add("replaced", node.address)
    plugin.start()
    assert wait_until(lambda: [lease["program"] for lease in node.admin.leases()] == ["pod-kept"])


def test_each_refusal_names_its_cause_and_leaves_nothing(api, node, plugin):
    def refusal(claim):
        error = plugin.prepare(claim)
        assert not plugin.claim_folder(claim).exists()
        return error

    assert 'namespace "other" has no tenant' in refusal(api.add("a", node.address, "other"))
    assert "has 1 x" in refusal(api.add("a", node.address, memory="4Ti"))
    stale, two = api.add("a", node.address), api.add("a", node.address, "visitors", memory="8Mi")
    api.add("a", node.address)
    assert "has been replaced" in refusal(stale)
    assert "is not valid" in refusal({"metadata": {**stale["metadata"], "name": "../a"}})
    two["status"]["allocation"]["devices"]["results"] *= 2
    assert "at most 1 device" in refusal(two)
    two["status"]["allocation"]["devices"]["config"] = [{"opaque": {"driver": DRIVER, "parameters": {}}}]
    assert "takes none" in refusal(two)
    node.key_of("lab").rename(node.folder / "misnamed.key")
    assert 'is a key of tenant "lab"' in refusal(api.add("a", node.address, "misnamed"))
    (api.account / "token").write_text("expired")
    assert re.search("answered 403 .* Forbidden", refusal(two))
    make_certificate(api.account, "127.0.0.1")
    assert re.search("cannot ask Kubernetes .* certificate", refusal(two))
    assert (node.admin.leases(), plugin.leftovers()) == ([], [])


def test_an_api_server_under_another_name_is_not_trusted(node):
    with Api("192.0.2.9") as api, api.plugin(node.folder, "--default-tenant", "lab") as plugin:
        assert "IP address mismatch" in plugin.prepare(api.add("a", node.address, "any"))


def test_bad_calls_and_flags_are_refused(plugin):
    cases = [
        ("NodeWatch", b"", grpc.StatusCode.UNIMPLEMENTED),
        ("NodePrepareResources", b"\x0a\x7f", grpc.StatusCode.INVALID_ARGUMENT),
        ("NodePrepareResources", bytes(2 << 20), grpc.StatusCode.RESOURCE_EXHAUSTED),
    ]
    for method, question, code in cases:
        with pytest.raises(grpc.RpcError) as failure:
            plugin.channel.unary_unary(SERVICE + method)(question, timeout=20)
        assert failure.value.code() == code
    assert plugin.call("NodePrepareResources", []) == {}
    for words, cause in (
        (["plugin", "--tenant", "lab"], "NAMESPACE=TENANT"),
        (["plugin", "--server", "a"], "no option"),
        (["controller"], "no server to publish"),
        (["controller", "--server", "a/0"], "whole servers"),
    ):
        result = run([PROGRAM, *words], plugin.env)
        assert result.returncode != 0 and cause in result.stderr, result
