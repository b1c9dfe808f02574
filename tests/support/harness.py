"""Starts Yonder's servers and runs programs through them. The benchmarks and the tests share it.

YONDER_BUILD names the build folder. If YONDER_OUTPUT names a folder, each process's output and statistics stay there.
"""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("YONDER_BUILD", ROOT / "build")).resolve()
YONDER = BUILD / "bin/yonder"
CLIENT_LIB = BUILD / "lib/yonder/client"
CPU_DRIVER = BUILD / "lib/yonder/libyonder-cpu.so"
OWN_POOL = re.compile(r"YONDER_(SERVERS|KEY|LEASE|CONFIG)$|RCUDA_")

Command = Sequence[str | Path]
Environment = Mapping[str, str]


def environment(extra: Environment | None = None) -> dict[str, str]:
    """The caller's environment, less the user's own servers and key, which nothing here may reach."""
    inherited = {name: value for name, value in os.environ.items() if not OWN_POOL.match(name)}
    return {**inherited, **(extra or {})}


@functools.cache
def sanitizer_environment() -> dict[str, str]:
    """What a program that was built without the sanitizers needs to load libraries that were built with them."""
    libraries = subprocess.run(["ldd", YONDER], check=True, capture_output=True, text=True).stdout
    runtime = re.search(r"lib[at]san\S* => (\S+)", libraries)
    # The CUDA runtime never frees its tables, and maps memory into AddressSanitizer's gap.
    return {"LD_PRELOAD": runtime[1], "ASAN_OPTIONS": "detect_leaks=0:protect_shadow_gap=0"} if runtime else {}


def preloading(mock: str) -> dict[str, str]:
    """What makes a program load a library of tests/support/mocks ahead of the C library."""
    sanitizer = sanitizer_environment()
    return {**sanitizer, "LD_PRELOAD": f"{sanitizer.get('LD_PRELOAD', '')} {BUILD}/tests/support/lib{mock}.so"}


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="yonder-")


def scratch_folder() -> Path:
    """A new folder that lasts until this process ends."""
    return Path(tempfile.mkdtemp(dir=_scratch().name))


def output_folder(label: str) -> Path:
    if not os.environ.get("YONDER_OUTPUT"):
        return scratch_folder()
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition("::")[2].partition(" ")[0]
    name = re.sub(r"[^\w.]+", "-", f"{test}-{label}").strip("-")
    os.makedirs(os.environ["YONDER_OUTPUT"], exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name[-120:]}.", dir=os.environ["YONDER_OUTPUT"])).resolve()


@functools.cache
def cpu_driver_environment() -> dict[str, str]:
    """What makes the CPU device a program's own driver, with no client or server between."""
    folder = scratch_folder()
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (folder / name).symlink_to(CPU_DRIVER)
    return {**sanitizer_environment(), "LD_LIBRARY_PATH": str(folder)}


def wait_until(condition: Callable[[], object], seconds: float = 10) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str
    timed_out: bool
    stats: dict[str, Any]

    def __str__(self) -> str:
        ending = "timed out" if self.timed_out else f"exit status {self.returncode}"
        tails = ("\n".join(text.splitlines()[-25:])[-2500:] for text in (self.stdout, self.stderr))
        return "{}\n-- stdout\n{}\n-- stderr\n{}".format(ending, *tails)


class Process:
    """A program in a process group of its own, with its output in files that can be read while it runs."""

    def __init__(self, command: Command, env: Environment | None = None, folder: Path | None = None) -> None:
        folder = folder or output_folder(Path(command[0]).name)
        self._out, self._err, self._stats = (folder / name for name in ("stdout", "stderr", "stats.json"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                command, env=environment(env), stdin=subprocess.PIPE, stdout=out, stderr=err, start_new_session=True
            )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def stdout(self) -> str:
        return self._out.read_text(errors="replace")

    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    def expect(self, pattern: str, seconds: float = 30) -> re.Match[str]:
        """Waits until either stream matches."""

        def search() -> re.Match[str] | None:
            return re.search(pattern, self.stdout() + self.stderr())

        wait_until(lambda: search() or self.popen.poll() is not None, seconds)
        match = search()
        if not match:
            raise RuntimeError(f"{self.popen.args!r} never printed {pattern!r}: {self.finish(0.1)}")
        return match

    def tell(self, line: str = "") -> None:
        assert self.popen.stdin
        self.popen.stdin.write(f"{line}\n".encode())
        self.popen.stdin.flush()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.finish(30)

    def close_input(self) -> None:
        assert self.popen.stdin
        with contextlib.suppress(BrokenPipeError):
            self.popen.stdin.close()

    def finish(self, timeout: float = 60) -> Result:
        """Closes standard input and waits for the end; kills the group after `timeout` seconds."""
        self.close_input()
        timed_out = not wait_until(lambda: self.popen.poll() is not None, timeout)
        if timed_out:
            os.killpg(self.popen.pid, signal.SIGKILL)
        returncode = self.popen.wait()
        text = self._stats.read_text() if self._stats.exists() else ""
        return Result(returncode, self.stdout(), self.stderr(), timed_out, json.loads(text or "{}"))


def run(command: Command, env: Environment | None = None, timeout: float = 60) -> Result:
    with Process(command, env) as process:
        return process.finish(timeout)


def keygen(path: Path) -> Path:
    subprocess.run([YONDER, "keygen", path], check=True, capture_output=True)
    return path


class Server:
    """`yonder serve` on a free port. `prefix` goes before the command, to enter a namespace, say."""

    yonder = YONDER

    def __init__(
        self,
        key: Path,
        *flags: str,
        host: str = "127.0.0.1",
        env: Environment | None = None,
        prefix: Command = (),
        yonder: Path = YONDER,
    ) -> None:
        self.key = key
        self.yonder = yonder
        command: Command = [*prefix, yonder, "serve", "--listen", f"{host}:0", "--key", key, *flags]
        self.process = Process(command, env, output_folder("server"))
        self.address = self.process.expect(r"yonder: serving .* on (\S+:\d+)")[1]

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.popen.terminate()
        self.process.finish(5)
        self.process.__exit__()

    def workers(self) -> list[int]:
        tasks = Path(f"/proc/{self.process.popen.pid}/task")
        return [int(pid) for children in tasks.glob("*/children") for pid in children.read_text().split()]

    def client_environment(self) -> dict[str, str]:
        """What a program needs to reach this server without `yonder run`."""
        path = os.pathsep.join(filter(None, [str(CLIENT_LIB), os.environ.get("LD_LIBRARY_PATH")]))
        settings = {"LD_LIBRARY_PATH": path, "YONDER_SERVERS": self.address, "YONDER_KEY": str(self.key)}
        return {**sanitizer_environment(), **settings}

    def start(
        self,
        command: Command,
        env: Environment | None = None,
        prefix: Command = (),
        label: str = "",
        stats: bool = True,
        flags: Command = (),
    ) -> Process:
        """Starts `command` under `yonder run`. Its result has the statistics."""
        folder = output_folder(label or Path(command[0]).name)
        flags = ["--server", self.address, "--key", self.key, *flags]
        counting: Command = ["--stats", folder / "stats.json"] if stats else []
        env = {**sanitizer_environment(), **(env or {})}
        return Process([*prefix, self.yonder, "run", *flags, *counting, "--", *command], env, folder)

    def run(
        self, command: Command, env: Environment | None = None, timeout: float = 60, prefix: Command = ()
    ) -> Result:
        with self.start(command, env, prefix) as process:
            return process.finish(timeout)
