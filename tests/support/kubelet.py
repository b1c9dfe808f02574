"""Starts the kubelet's plug-in as a plain process, and calls it as a kubelet would."""

import json
import os
import signal

import grpc

from support.harness import BUILD, CLIENT_LIB, Process, sanitizer_environment, scratch_folder, wait_until

PROGRAM = BUILD / "bin/yonder-kubernetes"
DRIVER = "gpu.yonder.local"
SERVICE = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/"


def encode(*texts):
    """A protobuf message whose fields are these, in order. Each is under 128 bytes."""
    parts = (text.encode() if isinstance(text, str) else text for text in texts)
    return b"".join(bytes([number << 3 | 2, len(part)]) + part for number, part in enumerate(parts, 1))


def decode(message):
    """The fields of a protobuf message that has only text and messages: lists by number."""
    fields = {}
    while message:
        number, size, at = message[0] >> 3, 0, 0
        while at == 0 or message[at] & 128:
            size |= (message[(at := at + 1)] & 127) << 7 * (at - 1)
        fields.setdefault(number, []).append(message[at + 1 : at + 1 + size])
        message = message[at + 1 + size :]
    return fields


def allocated_claim(name, server, namespace="lab", **capacity):
    """A ResourceClaim as the scheduler leaves it, for the server's first device."""
    exactly = {"deviceClassName": "yonder-gpu", **({"capacity": {"requests": capacity}} if capacity else {})}
    result = {"request": "gpu", "driver": DRIVER, "pool": server.replace(":", "/"), "device": "device-0"}
    result |= {"consumedCapacity": capacity} if capacity else {}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}},
        "status": {
            "allocation": {"devices": {"results": [result]}},
            "reservedFor": [{"resource": "pods", "name": f"pod-{name}", "uid": "1"}],
        },
    }


class Plugin:
    """`account` is a folder with a token and ca.crt for the API server at `api`, which is a host and a port."""

    def __init__(self, keys, account, api, *flags, prefix=(), program=PROGRAM):
        self.folder = scratch_folder()
        (self.folder / "plugins_registry").mkdir()
        self.socket = self.folder / "plugins" / DRIVER / "dra.sock"
        self.registration = self.folder / "plugins_registry" / f"{DRIVER}-reg.sock"
        folders = [f"--kubelet-dir={self.folder}", f"--cdi-dir={self.folder}/cdi", f"--state-dir={self.folder}/s"]
        self.command = [*prefix, program, "plugin", "--keys", keys, "--account", account, *folders, *flags]
        self.env = {"KUBERNETES_SERVICE_HOST": api[0], "KUBERNETES_SERVICE_PORT": str(api[1])}

    def start(self):
        self.registration.unlink(missing_ok=True)
        self.process = Process(self.command, self.env)
        assert wait_until(self.registration.exists, 30), self.process.finish(0)
        self.channel = grpc.insecure_channel(f"unix:{self.socket}", [("grpc.use_local_subchannel_pool", 1)])
        return self

    def stop(self, number=signal.SIGKILL):
        self.channel.close()
        if self.process.popen.poll() is None:
            os.killpg(self.process.popen.pid, number)
        result = self.process.finish(20)
        assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr, result.stderr
        return result

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def call(self, method, claims):
        """Returns the fields of each claim's answer, by UID."""
        names = (claim["metadata"] for claim in claims)
        question = b"".join(encode(encode(name["namespace"], name["uid"], name["name"])) for name in names)
        entries = map(decode, decode(self.channel.unary_unary(SERVICE + method)(question, timeout=60)).get(1, []))
        return {entry[1][0].decode(): decode(entry[2][0]) for entry in entries}

    def prepare(self, claim):
        """Returns the error, which is empty after a success."""
        return self.call("NodePrepareResources", [claim])[claim["metadata"]["uid"]].get(2, [b""])[0].decode()

    def unprepare(self, claim):
        assert self.call("NodeUnprepareResources", [claim]) == {claim["metadata"]["uid"]: {}}

    def claim_folder(self, claim):
        return self.folder / "s/claims" / claim["metadata"]["uid"]

    def leftovers(self):
        return [*(self.folder / "cdi").iterdir(), *(self.folder / "s/claims").iterdir()]

    def environment(self, claim):
        """That of a process with the claim's leases, as its CDI file gives them to a container."""
        specification = json.loads(next((self.folder / "cdi").glob(f"*{claim['metadata']['uid']}*")).read_text())
        leases = scratch_folder()
        for index, device in enumerate(specification["devices"]):
            (leases / str(index)).symlink_to(device["containerEdits"]["mounts"][0]["hostPath"])
        client = {"LD_LIBRARY_PATH": str(CLIENT_LIB), "YONDER_TRANSPORT": "tcp"}
        return {**sanitizer_environment(), **client, "YONDER_LEASE": str(leases)}
