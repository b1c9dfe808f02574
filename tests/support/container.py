"""Mount namespaces that stand for containers."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from support.harness import BUILD, scratch_folder


def in_namespace(script, *arguments):
    """A command prefix that makes a mount namespace, runs `script` in it, and then runs the command."""
    command = ["unshare", "-rm", "sh", "-ec", f'{script}; shift {len(arguments)}; cd /; exec "$@"', "sh", *arguments]
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/tmp"], capture_output=True).returncode != 0:
        pytest.skip("mount namespaces are not permitted here")
    return command


def install(prefix):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, stdout=subprocess.DEVNULL)
    return prefix


def cdi_file(prefix: Path) -> str:
    return (prefix / "share/yonder/cdi/yonder.yaml").read_text()


def cdi_mounts(prefix):
    """Pairs of a path on the host and one in the container."""
    return re.findall(r'hostPath: "(.*)"\n *containerPath: (.*)', cdi_file(prefix))


def under_cdi(prefix, server):
    """A command prefix under which the only parts of Yonder are those that the installed CDI file mounts."""
    steps = [
        'mount -t tmpfs none "$1"; mkdir "$1/upper" "$1/work"',
        'mount -t overlay -o "lowerdir=/usr,upperdir=$1/upper,workdir=$1/work" none /usr',
        *(f"touch {to}; mount --bind {shlex.quote(source)} {to}" for source, to in cdi_mounts(prefix)),
    ]
    variables = re.findall(r"^ *- (\w+=.*)", cdi_file(prefix), re.MULTILINE)
    variables += [f"YONDER_SERVERS={server.address}", f"YONDER_KEY={server.key}"]
    return [*in_namespace("; ".join(steps), scratch_folder()), "env", "-u", "LD_LIBRARY_PATH", *variables]
