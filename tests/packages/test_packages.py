"""Each way to install Yonder runs a CUDA program with the checkout out of sight. `make test-packages` runs these."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import suites
from support.container import cdi_mounts, in_namespace, install, under_cdi
from support.harness import BUILD, ROOT, Server, run

# Triton loads the library under its second name, after the runtime has loaded it under the first.
BOTH_NAMES = """
import ctypes
for library, function in (("libcuda", "cuInit"), ("libnvidia-ml", "nvmlInit_v2")):
    first, second = (getattr(ctypes.CDLL(library + suffix), function) for suffix in (".so.1", ".so"))
    assert ctypes.cast(first, ctypes.c_void_p).value == ctypes.cast(second, ctypes.c_void_p).value
    assert second(0) == 0
assert ctypes.CDLL("libnccl-net.so").ncclNetPlugin_v6
"""
SYSTEM_PYTHON = Path(sys.executable).resolve()


def call(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def package(pattern):
    (found,) = (BUILD / "packages").glob(pattern)
    return found


def with_make(folder):
    return install(folder / "a prefix")


def from_the_deb(folder):
    call("dpkg-deb", "--extract", package("*.deb"), folder)
    return folder / "usr"


def from_the_tarball(folder):
    call("tar", "-xf", package("*.tar.gz"), "-C", folder, "--strip-components=1")
    return folder


def with_pip(folder, *source):
    call(SYSTEM_PYTHON, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--quiet", *source)
    return folder


def from_the_wheel(folder):
    return with_pip(folder, "--no-index", package("*.whl"))


def from_git(folder):
    return with_pip(folder, f"git+{ROOT.as_uri()}")


@pytest.fixture
def cases(tmp_path):
    return shutil.copy(suites.program("semantics"), tmp_path)


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    return from_the_deb(tmp_path_factory.mktemp("deb"))


@pytest.mark.parametrize("way", [with_make, from_the_deb, from_the_tarball, from_the_wheel, from_git])
def test_an_installed_yonder_runs_programs(tmp_path_factory, cases, way):
    prefix = way(tmp_path_factory.mktemp("installed"))
    hidden = in_namespace('mount -t tmpfs none "$1"; mount -t tmpfs none "$2"', BUILD, ROOT)
    yonder_run = [*hidden, prefix / "bin/yonder", "run", "--device", "cpu", "--"]
    for command, expected in (
        ([cases, "--share"], "16 cases, 0 failed"),
        (["nvidia-smi", "-L"], "GPU 0: "),
        ([SYSTEM_PYTHON, "-c", BOTH_NAMES], ""),
    ):
        result = run([*yonder_run, *command])
        assert result.returncode == 0 and expected in result.stdout, result


def test_the_unit_and_the_container_file_name_what_is_installed(tmp_path, deb):
    own = with_make(tmp_path)
    for folder, named in ((deb, "/usr"), (own, str(own))):
        unit = (folder / "lib/systemd/system/yonder.service").read_text()
        paths = re.findall(r'ExecStart="(.*)"', unit) + [source for source, _ in cdi_mounts(folder)]
        assert len(paths) > 1 and all((folder / Path(path).relative_to(named)).is_file() for path in paths)


def test_the_container_files_mounts_are_all_that_a_program_needs(tmp_path, key, cases):
    with Server(key, "--device", "cpu") as server:
        container = under_cdi(with_make(tmp_path), server)
        assert "16 cases, 0 failed" in run([*container, cases, "--share"]).stdout
        assert "CPU device" in run([*container, "/usr/bin/nvidia-smi", "-L"]).stdout
        assert run([*container, "sh", "-c", 'test -f "$TRITON_LIBCUDA_PATH/libcuda.so.1"']).returncode == 0


def test_the_manual_page_has_every_option(deb):
    page = run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", deb / "share/man/man1/yonder.1"])
    assert page.returncode == 0 and not page.stderr, page
    flags = set(re.findall(r"^\| `(--[\w-]+)", (ROOT / "docs/options.md").read_text(), re.MULTILINE))
    assert flags and flags <= set(re.findall(r"--[\w-]+", page.stdout))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("yonder ke", "keygen"),
        ("yonder run --tra", "--transport"),
        ("yonder run --transport ", "auto tcp shm rdma"),
        ("yonder serve --stats", ""),
        ("yonder run --key ", ""),
        ("yonder run -- ls --tra", ""),
    ],
)
def test_completion(deb, typed, offered):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _yonder; echo "${COMPREPLY[*]}"'
    answer = call("bash", "-c", script, deb / "share/bash-completion/completions/yonder", *typed.split(" "))
    assert answer == f"{offered}\n"
