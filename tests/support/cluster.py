"""A Kubernetes cluster of one node, in namespaces of its own from which nothing outside can be reached. It needs root.

The programs are those that `scripts/setup --kubernetes` fetches. There is no kube-proxy and no DNS: the API server
listens on its Service's own address.
"""

import contextlib
import hashlib
import io
import json
import os
import secrets
import signal
import subprocess
import tarfile
import time

from support.harness import ROOT, Process, output_folder, scratch_folder

TOOLS = ROOT / ".deps/kubernetes"
API, NODE = "10.96.0.1", "192.0.2.1"
GATES = "DRAConsumableCapacity=true,DRAExtendedResource=true"

# The cgroup namespace makes the caller's control groups the roots, so that its limits hold for the pods too.
MOUNT_CGROUPS = """
grep -E '^[^ ]+ /sys/fs/cgroup[^ ]* cgroup2? ' /proc/mounts >/run/cgroups
while read -r _ folder type options _; do
    umount "$folder"; mount -t "$type" -o "$options" cgroup "$folder"
done </run/cgroups
"""

ISOLATE = f"""
for folder in /run /var/lib /var/log /opt; do mount -t tmpfs tmpfs $folder; done
{MOUNT_CGROUPS}
while read -r _ folder _; do mkdir "$folder/$1"; done </run/cgroups
# The kubelet would set these for the whole machine. It finds them set already.
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \\
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run); echo "${{pair#*=}}" >"$file"; mount --bind "$file" "/proc/sys/${{pair%=*}}"
done
mount --make-rshared /
hostname node
ip link set lo up
ip link add wire type veth peer name end
ip address add {NODE}/24 dev wire; ip address add {API}/32 dev wire
ip link set wire up; ip link set end up
echo ready
# As the first process, it reaps the containers' shims. Its end is the end of everything in the namespace.
exec python3 -c 'import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); sys.stdin.read()'
"""

REMOVE_CGROUPS = f"""
mount -t tmpfs none /run
{MOUNT_CGROUPS}
while read -r _ folder _; do find "$folder/$1" -depth -type d -delete; done </run/cgroups
"""

CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "local/pause:1"
enable_cdi = true
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""


def eventually(condition, seconds=60):
    """Returns the condition's first true value. It is asked seldom, since most start kubectl."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"no success after {seconds} s"
        time.sleep(0.4)
    return value


def make_certificate(folder, address):
    """One that is its own authority: ca.crt and ca.key."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", "/CN=test"]
    files = ["-keyout", folder / "ca.key", "-out", folder / "ca.crt"]
    subprocess.run([*command, *files, "-addext", f"subjectAltName=IP:{address}"], check=True, capture_output=True)


def write_images(path, root, commands):
    """An archive as `docker save` writes it, of images that have the same root file system and differ in command."""
    with root.open("rb") as layer:
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
    common = {"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]}}
    variables = ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
    files = {f"{i}.json": {**common, "config": {"Cmd": c, "Env": variables}} for i, c in enumerate(commands.values())}
    files["manifest.json"] = [
        {"Config": f"{i}.json", "RepoTags": [name], "Layers": ["layer.tar"]} for i, name in enumerate(commands)
    ]
    with tarfile.open(path, "w") as archive:
        archive.add(root, "layer.tar")
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text := json.dumps(content).encode())
            archive.addfile(entry, io.BytesIO(text))
    return path


class Cluster(contextlib.ExitStack):
    """`prefix` goes before a command to run it on the node. Only the API server starts by itself."""

    def __init__(self):
        super().__init__()
        self.folder = scratch_folder()
        self.group = f"yonder-test-{secrets.token_hex(4)}"
        self.daemons = {}
        self.env = {"PATH": f"{TOOLS}/bin:{os.environ['PATH']}", "HOME": str(self.folder)}
        self.env["KUBECONFIG"] = self.kubeconfig = str(self.folder / "kubeconfig")

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._isolate()
            self._start_api_server()
            on_failure.pop_all()
        return self

    def _isolate(self):
        unshare = ["unshare", "--mount", "--cgroup"]
        spaces = ["--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self.callback(subprocess.run, [*unshare, "sh", "-c", REMOVE_CGROUPS, "sh", self.group])
        holder = self.enter_context(Process([*unshare, *spaces, "sh", "-ec", ISOLATE, "sh", self.group]))
        self.callback(holder.finish)
        holder.expect("ready")
        with open(f"/proc/{holder.popen.pid}/task/{holder.popen.pid}/children") as children:
            self.prefix = ["nsenter", "--all", "-t", children.read().split()[0]]

    def start(self, name, *arguments):
        self.daemons[name] = Process([*self.prefix, name, *arguments], self.env, output_folder(name))
        return self.enter_context(self.daemons[name])

    def attempt(self, *command, given=None):
        env = {**os.environ, **self.env}
        return subprocess.run(
            [*self.prefix, *command], input=given, env=env, capture_output=True, text=True, timeout=180
        )

    def do(self, *command, given=None):
        result = self.attempt(*command, given=given)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _start_api_server(self):
        make_certificate(self.folder, API)
        self.token = secrets.token_hex(16)
        self.certificate, self.key = self.folder / "ca.crt", self.folder / "ca.key"
        server = {"server": f"https://{API}", "certificate-authority": str(self.certificate)}
        self.write(
            "kubeconfig",
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "admin", "user": {"token": self.token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
                "current-context": "test",
            },
        ).chmod(0o600)
        self.start("etcd", "--data-dir=/var/lib/etcd")
        tokens = self.write("tokens.csv", f"{self.token},admin,admin,system:masters\n")
        self.start(
            "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={NODE}", "--secure-port=443"),
            *(f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self.key}"),
            *(f"--service-account-key-file={self.certificate}", f"--service-account-signing-key-file={self.key}"),
            *(f"--service-account-issuer=https://{API}", "--service-cluster-ip-range=10.96.0.0/24"),
            *(f"--token-auth-file={tokens}", "--authorization-mode=RBAC", f"--feature-gates={GATES}"),
            "--kubelet-preferred-address-types=InternalIP",
        )
        eventually(lambda: self.attempt("kubectl", "get", "--raw=/readyz").returncode == 0)

    def start_node(self):
        """Starts the scheduler, the controller manager, containerd and the kubelet, with the image local/debian:12."""
        self.start_scheduler(sharing=False)
        self.start("kube-controller-manager", *self._control_flags(), f"--root-ca-file={self.certificate}")
        addresses = {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "isGateway": True, "ipam": addresses}
        self.write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
        config = self.write("containerd.toml", CONTAINERD.format(folder=self.folder))
        self.start("containerd", "--config", config).expect("successfully booted")
        commands = {"local/debian:12": ["bash"], "local/pause:1": ["sleep", "infinity"]}
        self.load_images(write_images(self.folder / "stock.tar", TOOLS / "stock.tar", commands))
        self.start_kubelet()

    def _control_flags(self, gates=GATES):
        return [
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--feature-gates={gates}",
        ]

    def start_scheduler(self, sharing):
        """With that gate, the scheduler of 1.34 crashes on a request for more devices than one slice has."""
        gates = f"DRAExtendedResource=true,DRAConsumableCapacity={str(sharing).lower()}"
        self.start("kube-scheduler", *self._control_flags(gates))

    def kill(self, name):
        os.killpg(self.daemons[name].popen.pid, signal.SIGKILL)

    def start_kubelet(self):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupRoot": f"/{self.group}",
            "enforceNodeAllocatable": [],
            "evictionHard": {"memory.available": "1Mi"},
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": False,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 1,
            "resolvConf": "",
        }
        flags = [f"--kubeconfig={self.kubeconfig}", f"--node-ip={NODE}", f"--feature-gates={GATES}"]
        self.start("kubelet", f"--config={self.write('kubelet.json', settings)}", *flags)

    def load_images(self, archive):
        self.do("ctr", "--namespace", "k8s.io", "images", "import", archive)
        archive.unlink()

    def kubectl(self, *words, given=None):
        return self.do("kubectl", *words, given=given)

    def create(self, *objects, verb=("create",)):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl(*verb, "--filename=-", given=listed)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "--output=json"))
