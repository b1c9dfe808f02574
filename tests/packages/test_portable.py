"""The packages need no more than glibc 2.28, which RHEL 8 has, and hold a current OpenSSL."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.container import in_namespace
from support.harness import BUILD, ROOT, Server, run
from support.toolchain import toolkit
from test_packages import call, from_the_tarball, package

PORTABLE = ROOT / ".deps/portable"
SYSROOT = PORTABLE / "x86_64-conda-linux-gnu/sysroot"
# The machine's own programs and libraries are out of sight there. Of its files, only the test's folder is in /tmp.
OLD_SYSTEM = """
mount -t tmpfs none "$1"
for folder in /dev /proc "$2"; do mkdir -p "$1$folder"; mount --rbind "$folder" "$1$folder"; done
mkdir -p "$1/lib64" "$1/tmp"
cp -P "$3"/lib64/* "$4"/lib/libstdc++.so.6* "$4"/lib/libgcc_s.so.1 "$1/lib64"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("old")


@pytest.fixture(scope="module")
def old_system(tmp_path_factory, folder):
    """What goes before a command so that it runs on glibc 2.28."""
    root = tmp_path_factory.mktemp("root")
    return [*in_namespace(OLD_SYSTEM.strip(), root, folder, SYSROOT, PORTABLE), shutil.which("chroot"), root]


@pytest.fixture(scope="module")
def wheel(folder):
    call(sys.executable, "-m", "pip", "install", "--no-index", "--prefix", folder / "wheel", package("*.whl"))
    return folder / "wheel"


@pytest.fixture(scope="module")
def tarball(folder):
    (folder / "tarball").mkdir()
    return from_the_tarball(folder / "tarball")


def oldest_glibc(wheel_file):
    """The minor version of the oldest glibc that auditwheel finds enough."""
    report = " ".join(call("auditwheel", "show", wheel_file).split())
    verdict = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_x86_64"', report)
    assert verdict, report
    return int(verdict[1])


def test_auditwheel_accepts_the_wheels_tag():
    assert oldest_glibc(package("*-py3-none-manylinux_2_28_x86_64.whl")) <= 28


def test_auditwheel_accepts_the_tarballs_programs(tmp_path, tarball):
    # auditwheel reads nothing but wheels.
    files = [path.relative_to(tarball) for path in tarball.rglob("*") if path.is_file()]
    with zipfile.ZipFile(tmp_path / "tarball-0-py3-none-linux_x86_64.whl", "w") as archive:
        for file in files:
            archive.write(tarball / file, file)
        archive.writestr("tarball-0.dist-info/RECORD", "".join(f"{file},,\n" for file in files))
    assert oldest_glibc(archive.filename) <= 28


def test_the_deb_asks_for_no_newer_glibc():
    assert call("dpkg-deb", "--field", package("*.deb"), "Depends") == "libc6 (>= 2.28)\n"


def test_the_packages_hold_the_openssl_that_was_fetched(wheel, tarball):
    version = re.search(r"libopenssl-static=(\S+)", (ROOT / "scripts/setup").read_text())[1]
    for prefix in (wheel, tarball):
        for part in ("bin/yonder", "lib/yonder/yonder-worker", "lib/yonder/client/libcuda.so.1"):
            assert set(re.findall(rb"OpenSSL (\d+\.\d+\.\d+) ", (prefix / part).read_bytes())) == {version.encode()}


def compile_flow(folder):
    """As the user of an old system would have it."""
    source, program = folder / "flow.o", folder / "flow"
    nvcc = [toolkit() / "bin/nvcc", "-O2", f"-Xcompiler=-isystem{SYSROOT}/usr/include"]
    subprocess.run([*nvcc, "-c", ROOT / "examples/flow.cu", "-o", source], check=True)
    libraries = [toolkit() / "lib64/libcudart_static.a", PORTABLE / "lib/libstdc++.so.6", "-lpthread", "-ldl", "-lrt"]
    old = [f"--sysroot={SYSROOT}", f"-B{SYSROOT}/usr/lib64", f"-L{PORTABLE}/lib"]
    subprocess.run(["cc", *old, source, *libraries, "-lm", "-o", program], check=True)
    return program


def test_the_wheels_client_runs_flow_on_glibc_2_28(folder, old_system, wheel, key):
    assert "release version 2.28." in run([*old_system, "/lib64/libc.so.6"]).stdout
    assert run([*old_system, shutil.copy(BUILD / "bin/yonder", folder), "--version"]).returncode != 0
    flow = compile_flow(folder)
    with Server(key, "--device", "cpu") as server:
        client = [wheel / "bin/yonder", "run", "--server", server.address, "--key", shutil.copy(key, folder)]
        for transport in ("tcp", "shm"):
            picture = folder / f"{transport}.bmp"
            result = run([*old_system, *client, "--transport", transport, "--", flow, picture, "100"])
            assert result.returncode == 0 and picture.read_bytes().startswith(b"BM"), result


def test_the_tarballs_server_runs_on_glibc_2_28(folder, old_system, tarball):
    home = {"XDG_CACHE_HOME": str(folder), "XDG_CONFIG_HOME": str(folder), "XDG_STATE_HOME": str(folder)}
    result = run([*old_system, tarball / "bin/yonder", "run", "--device", "cpu", "--", "nvidia-smi", "-L"], home)
    assert result.returncode == 0 and "CPU device" in result.stdout, result
