"""Each way to install Yonder runs a CUDA program with the checkout out of sight. `make test-packages` runs these."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import suites
from support.harness import BUILD, ROOT, Server, run

# Triton loads the library under its second name, after the runtime has loaded it under the first.
BOTH_NAMES = """
import ctypes
for library, function in (("libcuda", "cuInit"), ("libnvidia-ml", "nvmlInit_v2")):
    first, second = (getattr(ctypes.CDLL(library + suffix), function) for suffix in (".so.1", ".so"))
    assert ctypes.cast(first, ctypes.c_void_p).value == ctypes.cast(second, ctypes.c_void_p).value
    assert second(0) == 0
"""
SYSTEM_PYTHON = Path(sys.executable).resolve()


def call(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def package(pattern):
    (found,) = (BUILD / "packages").glob(pattern)
    return found


def with_make(folder):
    call("cmake", "--install", BUILD, "--prefix", folder / "a prefix")
    return folder / "a prefix"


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


def in_namespace(script, *arguments):
    """What goes before a command, so that it runs after `script` has changed its view of the files."""
    command = ["unshare", "-rm", "sh", "-ec", f'{script}; shift {len(arguments)}; cd /; exec "$@"', "sh", *arguments]
    if subprocess.run([*command, "true"], capture_output=True).returncode != 0:
        pytest.skip("these mounts are not permitted here")
    return command


@pytest.fixture
def cases(tmp_path):
    return shutil.copy(suites.program("semantics"), tmp_path)


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    return from_the_deb(tmp_path_factory.mktemp("deb"))


@pytest.mark.parametrize("install", [with_make, from_the_deb, from_the_tarball, from_the_wheel, from_git])
def test_an_installed_yonder_runs_programs(tmp_path_factory, cases, install):
    prefix = install(tmp_path_factory.mktemp("installed"))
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
        paths = re.findall(r'ExecStart="(.*)"', unit) + mounts(folder)[::2]
        assert len(paths) > 1 and all((folder / Path(path).relative_to(named)).is_file() for path in paths)


def mounts(prefix):
    return re.findall(r'(?:host|container)Path: "?([^"\n]*)', (prefix / "share/yonder/cdi/yonder.yaml").read_text())


def test_the_container_files_mounts_are_all_that_a_program_needs(tmp_path, key, cases):
    layers = (
        'mkdir "$1/upper" "$1/work"; mount -t overlay -o "lowerdir=/usr,upperdir=$1/upper,workdir=$1/work" none /usr'
    )
    paths = mounts(with_make(tmp_path))
    binds = "; ".join(
        f"touch {to}; mount --bind '{source}' {to}" for source, to in zip(paths[::2], paths[1::2], strict=True)
    )
    container = in_namespace(f'mount -t tmpfs none "$1"; {layers}; {binds}', call("mktemp", "-dp", tmp_path).strip())
    with Server(key, "--device", "cpu") as server:
        settings = {"YONDER_SERVERS": server.address, "YONDER_KEY": str(key), "LD_LIBRARY_PATH": ""}
        assert "16 cases, 0 failed" in run([*container, cases, "--share"], settings).stdout
        assert "CPU device" in run([*container, "/usr/bin/nvidia-smi", "-L"], settings).stdout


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
