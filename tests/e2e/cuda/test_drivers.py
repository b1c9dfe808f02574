"""Servers whose drivers are older than the program, the driver's variables and log, and its private tables."""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import older_driver, runtimes, suites
from support.harness import BUILD, ROOT, YONDER, run, wait_until
from support.routes import remote_route

OLDEST = 12040
CALLS = [sys.executable, Path(__file__).with_name("driver_calls.py")]
RUNTIME_TABLE, MODULES_TABLE = "6bd5fb6c5bf4e74a8987d93912fd9df9", "6e163fbeb958444d835ce182aff1991e"
NO_TABLE = "00112233445566778899aabbccddeeff"


def ask(route, *arguments, env=None, stderr=""):
    result = route.run([*CALLS, *map(str, arguments)], env)
    assert result.returncode == 0 and re.fullmatch(stderr, result.stderr), result
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def oldest(key):
    with older_driver.server(key, OLDEST) as server:
        yield remote_route(server)


@pytest.fixture(scope="module")
def thirteen(key):
    with older_driver.server(key, 13000) as server:
        yield remote_route(server)


# ---- Older drivers


def test_the_worker_relies_on_no_function_that_the_oldest_driver_lacks():
    """A newer one may only be called by its own handler, or by code that has asked whether the driver has it."""
    versions, used, unguarded = older_driver.versions(), set(), []
    for path in (ROOT / "src/worker").rglob("*.c"):
        for function in path.read_text().split("\n}\n"):
            for name in re.findall(r"\bdriver\.(cu\w+)", function):
                used.add(name)
                if versions[name] > OLDEST and not re.search(rf"worker_{name}\(|DRIVER_HAS\({name}\)", function):
                    unguarded.append(f"{path.name}: {name}")
    assert len(used) > 80 and not unguarded


def test_no_older_function_is_carried_by_a_newer_one_that_the_driver_may_lack():
    """The client sends only the newest variant of a call, unless that is newer than the oldest driver."""
    versions, unguarded = older_driver.versions(), []
    emulated = re.findall(r", 1, \(void \*\)(\w+)\}", (BUILD / "generated/client.c").read_text())
    sources = "".join(path.read_text() for path in (ROOT / "src/client").rglob("*.c"))
    for function in sources.split("\n}\n"):
        own = re.search(r"^CUresult client_(cu\w+)", function, re.M)
        for name in set(re.findall(r"\b(?:remote|client)_(cu\w+?)(?:_with)?\(", function)):
            needed = versions.get(own[1], OLDEST) if own and own[1] not in emulated else OLDEST
            if versions[name] > max(needed, OLDEST) and name not in emulated and "logs_start" not in function:
                unguarded.append(f"{own[1] if own else 'a helper'} calls {name}")
    assert not unguarded


@pytest.mark.parametrize("runtime", ["11.8.89", "12.4.127", "12.9.79"])
def test_the_oldest_driver_serves_the_runtimes_that_it_would_locally(oldest, runtime):
    runtimes.check(oldest, runtime)


def test_the_oldest_driver_creates_contexts(oldest):
    assert ask(oldest, "contexts") == [0, 0, 0, 0]


def test_a_driver_for_cuda_13_0_serves_the_newest_runtime(thirteen):
    runtimes.check(thirteen, runtimes.VERSIONS[-1])
    assert ask(thirteen, "newer_functions") == [2, "hello", [1, 3]]


def test_entry_points_follow_the_servers_driver(oldest, thirteen, server):
    always, of_12_9, of_13_1 = ["cuInit", "cuCtxCreate", "cuGraphAddNode"], "cuLogsRegisterCallback", "cuGraphGetId"
    names = [*always, of_12_9, of_13_1]
    assert ask(oldest, "entry_points", *names) == [OLDEST, always]
    assert ask(thirteen, "entry_points", *names) == [13000, [*always, of_12_9]]
    assert ask(remote_route(server), "entry_points", *names) == [13050, names]


@pytest.mark.parametrize("command", [["serve", "--listen", "127.0.0.1:0"], ["run", "--", "true"]])
def test_a_driver_that_is_too_old_is_refused_by_name(key, command):
    flags = ["--key", key] if command[0] == "serve" else []
    result = run([YONDER, command[0], *flags, *command[1:]], older_driver.environment(12020), timeout=20)
    assert result.returncode and not result.timed_out, result
    assert re.search(r"CUDA 12\.2.*CUDA 12\.4", result.stderr), result


# ---- Variables


def test_launches_block_when_asked_to(routes):
    blocking = [route.varied(route.name, CUDA_LAUNCH_BLOCKING="1") for route in routes]
    suites.check_everywhere(blocking, [suites.program("blocking"), "--share"], timeout=120)


def test_the_driver_starts_with_the_programs_variables_and_no_others(key):
    passed = {"CUDA_MODULE_LOADING": "EAGER", "CUDA_DEVICE_MAX_CONNECTIONS": "1", "CUDA_FORCE_PTX_JIT": "1"}
    paths = {"CUDA_CACHE_PATH": "/mine", "CUDA_INJECTION64_PATH": "/mine.so", "CUDA_MPS_PIPE_DIRECTORY": "/mine"}
    own = {"CUDA_DISABLE_JIT": "1", "CUDA_FORCE_PTX_JIT": "0"}
    with older_driver.server(key, 13000, env=own) as server:
        route = remote_route(server)
        usual = ask(route, "variables")
        assert usual.items() >= own.items()
        warning = r"yonder: CUDA_INJECTION64_PATH is ignored: .*\n"
        assert ask(route, "variables", env={**passed, **paths}, stderr=warning) == {**usual, **passed}
        assert ask(route, "variables") == usual


def warm_workers(server):
    found = []
    for pid in server.workers():
        with contextlib.suppress(OSError):
            found += [pid] * (b"--warm" in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[2:3])
    return found


@pytest.mark.parametrize(("setting", "stays_warm"), [("LAZY", True), ("EAGER", False)])
@pytest.mark.parametrize("late", [False, True])
def test_a_warm_worker_serves_only_programs_that_want_its_settings(key, setting, stays_warm, late):
    with older_driver.server(key, 13000, "--warm", "1") as server:
        assert wait_until(lambda: warm_workers(server))
        (warm,) = warm_workers(server)
        arguments, env = ([f"CUDA_MODULE_LOADING={setting}"], {}) if late else ([], {"CUDA_MODULE_LOADING": setting})
        seen = ask(remote_route(server), "variables", *arguments, env=env)
        assert seen.get("CUDA_MODULE_LOADING") == (None if stays_warm else setting)
        if not stays_warm and not late:
            assert warm in warm_workers(server)


# ---- The log


def test_the_log_reaches_a_callback_within_the_call_that_failed(thirteen):
    assert ask(thirteen, "log") == [[[7, 0, "the allocation failed", "MainThread"]], 1]


def test_the_log_file_is_written_on_the_programs_machine(thirteen, tmp_path):
    ask(thirteen, "log", env={"CUDA_LOG_FILE": str(tmp_path / "log")})
    assert (tmp_path / "log").read_text() == "[CUDA][E] the allocation failed\n" * 2


def test_a_child_is_not_held_up_by_a_log_callback_in_its_parent(thirteen):
    assert ask(thirteen, "fork_during_log") == 0


def test_the_cpu_device_takes_a_log_callback(server):
    assert ask(remote_route(server), "log") == [[], 0]


# ---- Private tables


@pytest.mark.parametrize(
    ("table", "slot", "status", "named"),
    [
        (RUNTIME_TABLE, 11, 0, f"slot 11 of the driver's private table {RUNTIME_TABLE}"),
        (MODULES_TABLE, 98, 1, f"slot 98 of the driver's private table {MODULES_TABLE}"),
        (NO_TABLE, 0, 1, f"the driver's private table {NO_TABLE}"),
        (MODULES_TABLE, 98, 0, None),
    ],
)
def test_what_may_have_stopped_a_program_is_named_once(server, table, slot, status, named):
    result = server.run([*CALLS, "private", table, str(slot), str(status)])
    assert result.returncode == status and int(result.stdout) == (1 if table == NO_TABLE else 801), result
    assert [named in line for line in result.stderr.splitlines()] == [True] * bool(named), result


def test_a_table_that_is_missed_at_the_start_is_named_at_once(server):
    assert ask(remote_route(server), "early_table", NO_TABLE, stderr=rf"yonder: .*{NO_TABLE}.*\n") == 1


# ---- Pinned memory


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_pinning_past_the_ceiling_fails_at_once(own_server, transport):
    route = remote_route(own_server, transport, ["--memory", "24M"])
    warning = r"yonder: the lease .* pinned memory.*\n"
    assert ask(route, "pinned", 16, stderr=warning) == [2, 2, 0, 0, 5, 0, 0, 0, 0]


# ---- The doctor

FUTURE_RUNTIME = r"""
#include <dlfcn.h>
int cudaRuntimeGetVersion(int *version) { *version = 14000; return 0; }
int cudaFree(void *pointer)
{
    int (**table)(void), (*get)(void *, const char *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetExportTable");
    return get(&table, "%s") ? 1 : table[10]();
}
"""


def test_the_doctor_starts_the_environments_runtimes_and_names_what_one_lacks(server, tmp_path):
    known, future = (tmp_path / f"lib/python3.12/site-packages/nvidia/cu{major}/lib" for major in (13, 14))
    known.mkdir(parents=True)
    future.mkdir(parents=True)
    (known / "libcudart.so.13").symlink_to(runtimes.library(runtimes.VERSIONS[-1]))
    source = FUTURE_RUNTIME % re.sub("..", r"\\x\g<0>", RUNTIME_TABLE)
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", future / "libcudart.so.14"]
    subprocess.run(compiler, input=source, text=True, check=True)
    result = run([YONDER, "doctor", "--server", server.address, "--key", server.key], {"VIRTUAL_ENV": str(tmp_path)})
    assert result.returncode == 1 and re.search(r"runtime +CUDA 13\.\d starts", result.stdout), result
    assert re.search(rf"so\.14 does not start .* slot 10 of .* {RUNTIME_TABLE}", result.stdout), result
