#!/usr/bin/env python3
"""Runs the GPU tests, each in a process of its own: most in parallel, then those that need the GPU to themselves."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
SCREEN = 9000
# The driver makes one context at a time, so more such tests at once only run into their time limits.
CROWDING_AT_ONCE = 2


def collect(expression, marks):
    command = [*PYTEST, HERE, "--collect-only", "-k", expression, "-m", marks]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if listing.returncode not in (0, 5):
        sys.exit(listing.stdout)
    return re.findall(r"^\S+::.*", listing.stdout, re.MULTILINE)


def run_test(test, deadline):
    """Returns the verdict and pytest's output. An interrupted test still stops the processes that it started."""
    started = time.monotonic()
    if started > deadline:
        return "NOT RUN", ""
    command = ["timeout", "-s", "INT", "-k", "10", f"{deadline - started + 0.1:.1f}", *PYTEST, "--tb=short", "-rsP"]
    result = subprocess.run([*command, test], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    verdict = {0: "skipped" if "SKIPPED" in result.stdout else "ok", 1: "FAILED"}.get(result.returncode, "STOPPED")
    print(f"{verdict:8}{time.monotonic() - started:4.0f} s  {test.partition('::test_')[2][:60]}", flush=True)
    return verdict, result.stdout


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="which tests, as for pytest")
    parser.add_argument("-j", type=int, default=8, metavar="N", help="how many at once")
    parser.add_argument("--routes", default="", metavar="NAME,...", help="of tcp, no-shortcuts and shm (default: all)")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="in each batch of random programs")
    parser.add_argument("--limit", type=float, default=600, metavar="SECONDS", help="for the whole run")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="for report.txt, and every log in logs.tar.gz")
    return parser.parse_args()


def main():
    options = parse_options()
    output = options.output and options.output.resolve()
    os.chdir(HERE.parent.parent)
    deadline = time.monotonic() + options.limit
    with (
        tempfile.TemporaryDirectory() as logs,
        ThreadPoolExecutor(options.j) as wide,
        ThreadPoolExecutor(min(options.j, CROWDING_AT_ONCE)) as narrow,
    ):
        os.environ.update(YONDER_OUTPUT=logs, YONDER_TEST_ROUTES=options.routes, YONDER_TEST_SEEDS=str(options.seeds))
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        plain, crowding, alone = (collect(options.k, m) for m in ("not alone and not crowding", "crowding", "alone"))
        started = {
            test: (narrow if test in crowding else wide).submit(run_test, test, deadline) for test in crowding + plain
        }
        results = {test: future.result() for test, future in started.items()}
        results.update({test: run_test(test, deadline) for test in alone})
        if output:
            output.mkdir(parents=True, exist_ok=True)
            shutil.make_archive(str(output / "logs"), "gztar", logs)
            report = (f"==== {verdict} {test}\n{text}\n" for test, (verdict, text) in results.items())
            (output / "report.txt").write_text("".join(report))
    failures = {test: text for test, (verdict, text) in results.items() if verdict not in ("ok", "skipped")}
    for test, text in failures.items():
        reasons = "\n".join(re.findall(r"^E +(.*)", text, re.MULTILINE)) or "it ran out of time"
        print(f"\n== {test.partition('::')[2]}\n{reasons[: SCREEN // len(failures)]}")
    skipped = sum(verdict == "skipped" for verdict, _ in results.values())
    print(f"\n{len(results)} tests: {len(failures)} failed, {skipped} skipped")
    return bool(failures) or not results


if __name__ == "__main__":
    sys.exit(main())
