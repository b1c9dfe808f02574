"""Pods of a stock image, under the real scheduler, kubelet and containerd. They share one cluster, and run in order."""

import json
import re
from dataclasses import dataclass

import pytest
from support.cluster import NODE, eventually
from support.harness import ROOT

pytestmark = pytest.mark.usefixtures("clean")
FLOW = "/programs/flow /tmp/flow.bmp 20"
CORRECT = "flow: correct"


@dataclass
class Pod:
    cluster: object
    namespace: str
    name: str

    def kubectl(self, *words):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *words)

    def status(self):
        return json.loads(self.kubectl("get", "pod", self.name, "--output=json"))["status"]

    def reach(self, phase):
        eventually(lambda: self.status()["phase"] in (phase, "Failed"))
        assert self.status()["phase"] == phase, self.log()
        return self

    def log(self):
        return self.kubectl("logs", self.name)

    def shell(self, script):
        return self.kubectl("exec", self.name, "--", "sh", "-c", script)

    def event(self, text):
        eventually(lambda: text in self.kubectl("events", f"--for=pod/{self.name}"))

    def delete(self):
        self.kubectl("delete", "pod", self.name)


def request(server=None, kind="yonder-gpu", **more):
    selectors = [{"cel": {"expression": f'device.attributes["gpu.yonder.local"].server == "{server}"'}}]
    return {"deviceClassName": kind, **({"selectors": selectors} if server else {}), **more}


def start(cluster, name, script, *requests, namespace="vision", limits=None):
    """A pod with a claim for each request, as a user with no name, no privilege and a read-only root."""
    claims, names = [], [f"{name}-{i}" for i in range(len(requests))]
    for own, exactly in zip(names, requests, strict=True):
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
        metadata = {"name": own, "namespace": namespace}
        claims.append({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata, "spec": spec})
    container = {
        "name": "main",
        "image": "local/debian:12",
        "imagePullPolicy": "Never",
        "command": ["sh", "-ec", script],
        "resources": {"claims": [{"name": own} for own in names], "limits": limits},
        "securityContext": {
            "runAsUser": 54321,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [{"name": "programs", "mountPath": "/programs"}, {"name": "tmp", "mountPath": "/tmp"}],
    }
    spec = {
        "containers": [container],
        "resourceClaims": [{"name": own, "resourceClaimName": own} for own in names],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "programs", "hostPath": {"path": str(cluster.programs)}}, {"name": "tmp", "emptyDir": {}}],
    }
    cluster.create(
        *claims, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec}
    )
    return Pod(cluster, namespace, name)


def devices(cluster):
    """By server."""
    listed = [device for piece in cluster.get("resourceslices")["items"] for device in piece["spec"]["devices"]]
    return {device["attributes"]["server"]["string"]: device for device in listed}


def test_two_pods_compute_on_two_servers_and_a_third_waits_for_one_to_end(cluster):
    first = start(cluster, "first", "sleep 999", request())
    second = start(cluster, "second", "sleep 999", request(), namespace="speech")
    for pod in (first, second):
        assert CORRECT in pod.reach("Running").shell(FLOW)
    assert [len(server["leases"]) for server in cluster.admin.status()] == [1, 1]
    leases = {lease["tenant"]: lease for lease in cluster.admin.leases()}
    assert leases.keys() == {"lab", "speech"} and all(lease["exclusive"] for lease in leases.values())
    owner = {"cluster": "kubernetes", "host": "node", "namespace": "vision", "pod": "first"}
    assert leases["lab"]["claimed_owner"] == owner
    assert "pod speech/second on node" in cluster.admin.do("status")

    assert len(first.shell("nvidia-smi -L").splitlines()) == 1
    assert "GPU 0" in first.shell("env -i nvidia-smi -L")
    secret = cluster.outer.key_of("lab").read_text().split()[-1]
    assert secret not in first.shell("env; cat /run/yonder/leases/*/lease").lower()

    third = start(cluster, "third", FLOW, request())
    third.event("cannot allocate all claims")
    assert third.status()["phase"] == "Pending"
    first.delete()
    assert CORRECT in third.reach("Succeeded").log()
    eventually(lambda: [lease["tenant"] for lease in cluster.admin.leases()] == ["speech"])
    eventually(lambda: re.search(r"lab +vision/third", cluster.admin.do("usage", "--group", "job")))
    assert re.search(r"lab +vision +\d", cluster.admin.do("usage", "--group", "user"))


def test_a_running_pod_outlasts_its_plugin_and_its_kubelet(cluster):
    def plugin():
        pods = cluster.get("pods", "--namespace=yonder", "--selector=app.kubernetes.io/component=plugin")["items"]
        return pods[0]["metadata"]["name"]

    def goes_on():
        runs = pod.log().count(CORRECT)
        eventually(lambda: pod.log().count(CORRECT) > runs + 1)
        assert [lease["lease"] for lease in cluster.admin.leases()] == held

    pod = start(cluster, "steady", f"while true; do {FLOW}; sleep 0.5; done", request()).reach("Running")
    held, old = [lease["lease"] for lease in cluster.admin.leases()], plugin()
    cluster.kubectl("rollout", "restart", "daemonset/yonder-plugin", "--namespace=yonder")
    cluster.kubectl("rollout", "status", "daemonset/yonder-plugin", "--namespace=yonder", "--timeout=90s")
    assert plugin() != old
    goes_on()

    cluster.kill("kubelet")
    cluster.start_kubelet()
    log = ["kubectl", "logs", "--namespace=yonder", plugin()]
    eventually(lambda: cluster.attempt(*log).stdout.count("the kubelet has registered") == 2)
    goes_on()
    assert pod.status()["containerStatuses"][0]["restartCount"] == 0


def test_a_plain_limit_gets_devices(cluster):
    pod = start(cluster, "plain", f"nvidia-smi -L; {FLOW}", limits={"yonder.local/gpu": "2"})
    assert re.search(rf"(?s)GPU 0.*GPU 1.*{CORRECT}", pod.reach("Succeeded").log())


def test_the_slices_follow_the_pool(cluster):
    address, outer = cluster.outer.address, cluster.admin.of(cluster.outer)
    whole = devices(cluster)[address]
    attributes = {name: next(iter(value.values())) for name, value in whole["attributes"].items()}
    device = outer.status()[0]["devices"][0]
    assert (attributes["model"], attributes["memoryMiB"]) == (device["name"], device["memory"] >> 20)
    assert attributes["computeCapability"] == "{}.{}.0".format(*device["compute_capability"]) != "0.0.0"

    with outer.holding():
        eventually(lambda: devices(cluster)[address]["attributes"]["leasedOutside"]["bool"])
        pod = start(cluster, "whole", FLOW, request(address))
        pod.event("cannot allocate all claims")
    pod.reach("Succeeded").delete()
    with outer.holding("--exclusive"):
        eventually(lambda: devices(cluster).keys() == {f"{NODE}:8308"})
    eventually(lambda: devices(cluster).get(address) == whole)
    outer.do("drain", "--server", address)
    eventually(lambda: address not in devices(cluster))
    outer.do("drain", "--server", address, "--resume")

    cluster.kubectl("label", "node", "node", "yonder.local/server-")
    eventually(lambda: devices(cluster).keys() == {address})
    cluster.kubectl("label", "node", "node", "yonder.local/server=true")
    cluster.kubectl("delete", "resourceslices", "--all")
    eventually(lambda: len(devices(cluster)) == 2)


def test_refusals_are_in_the_pods_events(cluster):
    outer = cluster.admin.of(cluster.outer)
    stranger = start(cluster, "stranger", FLOW, request(f"{NODE}:8308"), namespace="default")
    # Without the controller, the scheduler takes the device for free.
    cluster.kubectl("scale", "deployment/yonder-controller", "--namespace=yonder", "--replicas=0")
    eventually(lambda: "controller" not in cluster.kubectl("get", "pods", "--namespace=yonder"))
    with outer.holding("--exclusive"):
        start(cluster, "crowded", FLOW, request(cluster.outer.address)).event("is leased exclusively")
        stranger.event('namespace "default" has no tenant')
    cluster.kubectl("scale", "deployment/yonder-controller", "--namespace=yonder", "--replicas=1")


def test_parts_of_a_device_and_two_claims_in_one_container(cluster):
    def part(memory, **share):
        return request(cluster.outer.address, "yonder-shared-gpu", capacity={"requests": {"memory": memory, **share}})

    def free_share():
        return devices(cluster)[cluster.outer.address].get("capacity", {}).get("share", {}).get("value")

    # The chart refuses sharing on this version of Kubernetes. Its scheduler is right for slices of one device.
    cluster.kill("kube-scheduler")
    cluster.start_scheduler(sharing=True)
    template = ["helm", "template", *cluster.release, "--set=sharing=true"]
    assert "sharing needs Kubernetes 1.35" in cluster.attempt(*template, "--kube-version=1.34.3").stderr
    parts = [f"--show-only=templates/{name}.yaml" for name in ("classes", "controller")]
    cluster.kubectl("apply", "--filename=-", given=cluster.do(*template, "--kube-version=1.35.0", *parts))
    with cluster.admin.of(cluster.outer).holding("--memory", "1G", "--share", "40"):
        eventually(lambda: free_share() == "60")
    eventually(lambda: free_share() == "100")

    query = "nvidia-smi --query-gpu=memory.total --format=csv,noheader"
    one = start(cluster, "one", "sleep 999", part("1Gi", share="70"))
    two = start(cluster, "two", "sleep 999", part("512Mi"), part("256Mi", share="30"))
    assert one.reach("Running").shell(query) == "1024 MiB\n"
    assert sorted(two.reach("Running").shell(query).splitlines()) == ["256 MiB", "512 MiB"]
    assert CORRECT in two.shell(FLOW)
    assert sorted((lease["memory"] >> 20, lease["share"]) for lease in cluster.admin.leases()) == [
        (256, 30),
        (512, 0),
        (1024, 70),
    ]
    start(cluster, "late", FLOW, part("1Gi", share="1")).event("cannot allocate all claims")


def test_the_example_and_the_other_values_are_valid(cluster):
    folder = ROOT / "integrations/kubernetes"
    cluster.kubectl("create", "--dry-run=server", "--filename", folder / "pytorch-job.yaml")
    template = ["helm", "template", "yonder", folder / "chart", "--namespace=yonder", "--kube-version=1.34.0"]
    values = "--set=image=x,defaultTenant=lab,server.enabled=true,servers={gpu[1-2]},plugin.nodeSelector.fast=true"
    cluster.kubectl("apply", "--dry-run=server", "--filename=-", given=cluster.do(*template, values))
    assert "kind: ServiceMonitor" in cluster.do(*template, values, "--set=serviceMonitor.enabled=true")
    assert "There is no server" in cluster.attempt(*template, "--set=image=x").stderr
    assert "sever" in cluster.attempt(*template, values, "--set=sever.enabled=true").stderr


def test_uninstalling_removes_the_slices(cluster):
    cluster.admin = cluster.admin.of(cluster.outer)
    cluster.do("helm", "uninstall", "yonder", "--namespace=yonder")
    eventually(lambda: not devices(cluster))
