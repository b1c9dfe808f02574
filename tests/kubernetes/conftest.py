"""One cluster for all these tests, with the chart installed: one server outside it, and one in the DaemonSet."""

import shutil

import pytest
from support.cluster import NODE, TOOLS, Cluster, eventually, write_images
from support.harness import BUILD, ROOT, scratch_folder
from support.pools import Node, User, tenant
from support.toolchain import compile_program

CHART = ROOT / "integrations/kubernetes/chart"


def build_image(cluster):
    """From the recipe and the tarball, on a base that has the CPU device's compiler."""
    base = write_images(cluster.folder / "base.tar", TOOLS / "compiler.tar", {"local/base:1": ["bash"]})
    recipe, image = CHART.parent / "Containerfile", cluster.folder / "yonder.tar"
    flags = [
        "--file",
        recipe,
        f"--build-arg=BASE=docker-archive:{base}",
        f"--tag=docker-archive:{image}:local/yonder:1",
    ]
    cluster.do("buildah", "build", *flags, BUILD / "packages")
    base.unlink()
    return image


def install_chart(cluster):
    values = {
        "image": "local/yonder:1",
        "imagePullPolicy": "Never",
        "device": "cpu",
        "period": 1,
        "servers": [cluster.outer.address],
        "namespaces": {"vision": "lab"},
        "server": {"enabled": True, "settings": {"warm": 0}, "tenants": {"admin": {"admin": True}, "speech": {}}},
    }
    keys = [f"--from-file={cluster.outer.key_of(name)}" for name in ("admin", "lab", "speech")]
    for namespace in ("yonder", "vision", "speech"):
        cluster.kubectl("create", "namespace", namespace)
    cluster.kubectl("create", "secret", "generic", "yonder-keys", "--namespace=yonder", *keys)
    cluster.release = ["yonder", CHART, "--namespace=yonder", "--values", cluster.write("values.json", values)]
    cluster.do("helm", "install", *cluster.release)
    eventually(lambda: cluster.attempt("kubectl", "label", "node", "node", "yonder.local/server=true").returncode == 0)
    eventually(lambda: len(cluster.get("resourceslices")["items"]) == 2)
    cluster.kubectl("rollout", "status", "daemonset/yonder-plugin", "--namespace=yonder", "--timeout=90s")


@pytest.fixture(scope="session")
def cluster():
    """Also has `outer`, the server outside it, `admin`, a user of both servers, `programs`, a folder with flow, and
    `release`, the words for helm."""
    with Cluster() as cluster:
        cluster.start_node()
        cluster.load_images(build_image(cluster))
        tenants = tenant("lab") + tenant("speech")
        cluster.outer = cluster.enter_context(Node(scratch_folder(), tenants, host=NODE, prefix=cluster.prefix))
        cluster.admin = User(cluster.outer.key, f"{cluster.outer.address},{NODE}", cluster.prefix)
        cluster.programs = scratch_folder()
        cluster.programs.chmod(0o755)
        shutil.copy(compile_program(ROOT / "examples/flow.cu"), cluster.programs)
        try:
            install_chart(cluster)
        except AssertionError as error:
            pytest.fail(f"{error}\n{describe(cluster)}")
        yield cluster


def describe(cluster):
    commands = ("get pods,resourceclaims -A", "events -A --types=Warning", "logs -n yonder -l app.kubernetes.io/name")
    return "\n".join(cluster.attempt("kubectl", *command.split()).stdout for command in commands)


@pytest.fixture
def clean(cluster):
    """Every test must end with no lease and no file of a claim, once its pods are deleted."""
    yield
    print(describe(cluster))
    for namespace in ("default", "vision", "speech"):
        kinds = "jobs,pods,resourceclaims,resourceclaimtemplates"
        cluster.kubectl("delete", kinds, "--all", f"--namespace={namespace}", "--cascade=foreground", "--timeout=90s")
    eventually(lambda: not cluster.admin.leases(), 10)
    assert cluster.do("find", "/run/cdi", "/var/lib/yonder-kubernetes/claims", "-mindepth", "1") == ""
