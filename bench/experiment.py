#!/usr/bin/env python3
"""Runs a mix of jobs, each alone on the local GPU and then 2, 4 and 8 at once through Yonder on that one GPU.

It prints makespan, slowdown, fairness and joules beside a GPU for each job, and beside what `yonder plan` predicts from
the solo runs. The exit status tells whether everything ran and gave the local results, not whether targets were met.

With --swap it runs jobs whose memory sums to twice the card's, first queueing for room and then swapping.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from report import Figures
from saving.jobs import COPIES, Flow, Framework, Job, Kind, Readfix, size_job
from saving.meter import Meter
from saving.overcommit import JOBS, Mix, count_swaps
from saving.overcommit_tables import OvercommitReport
from saving.tables import LAG_SECONDS, Report
from support import gpu
from support.harness import Server, keygen, scratch_folder
from support.outputs import figures_file
from support.routes import Route, local_route, remote_route

MIXES = [2, 4, 8]
REST_SECONDS = 2
# After the warm-up, the experiment takes about this long for the rests and this many times one job's length.
FIXED_SECONDS, JOB_LENGTHS = 18, 10
SHORTEST_JOB, LONGEST_JOB = 4, 60
BUDGET_SECONDS, SWAP_BUDGET_SECONDS = 110, 180
# One job's length alone, three and a half queueing, and the rest for swapping, which mostly waits for pinned memory.
SWAP_JOB_LENGTHS = 10


class Experiment:
    assurance = "each job gave the local results"

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.began = time.monotonic()
        self.meter = None if options.rehearse else Meter()
        self.failures: dict[str, str] = {}
        self.figures: Figures = {
            "version": 1,
            "card": "no GPU (a rehearsal)" if options.rehearse else gpu.query("name"),
            "transport": options.transport,
            "idle": [],
            "awake": [],
            "solos": {},
            "mixes": [],
            "failures": self.failures,
            "samples": self.meter.samples if self.meter else [],
        }

    def progress(self, text: str) -> None:
        print(f"{time.monotonic() - self.began:4.0f} s  {text}", flush=True)
        if self.options.json:
            self.options.json.write_text(json.dumps(self.figures) + "\n")

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """One part's failure costs no other part's figures."""
        try:
            yield
        except Exception as error:
            self.failures[name] = str(error) or repr(error)
            print(f"== {name} failed: {self.failures[name][-1500:]}", flush=True)

    def settle(self) -> None:
        time.sleep(LAG_SECONDS if self.meter else 0)

    def rest(self, state: str) -> None:
        if self.meter:
            start = time.monotonic()
            time.sleep(REST_SECONDS)
            self.figures[state].append([start, time.monotonic()])

    def kinds(self, local: Route, remote: Route) -> list[Kind]:
        routes, rehearsing = [local, *[remote] * (COPIES - 1)], self.options.rehearse
        kinds = [
            Framework("training", routes, rehearsing, "gpt2_train"),
            Readfix("readfix", routes, rehearsing),
            Framework("generation", routes, rehearsing, "gpt2_generate"),
            Flow("flow", routes, rehearsing),
        ]
        if rehearsing and not importlib.util.find_spec("transformers"):
            self.progress("training and generation are left out: they need PyTorch and transformers")
            return [kind for kind in kinds if not isinstance(kind, Framework)]
        return kinds

    def prepare(self, kinds: list[Kind], stack: contextlib.ExitStack) -> list[Job]:
        def prepare(kind: Kind) -> None:
            with self.attempt(kind.name):
                kind.prepare(stack, self.options.timeout)

        with ThreadPoolExecutor(len(kinds)) as pool:
            list(pool.map(prepare, kinds))
        left = self.options.budget - (time.monotonic() - self.began) - FIXED_SECONDS
        seconds = 0.5 if self.options.rehearse else min(max(left / JOB_LENGTHS, SHORTEST_JOB), LONGEST_JOB)
        jobs = []
        for kind in (kind for kind in kinds if kind.name not in self.failures):
            with self.attempt(kind.name):
                jobs.append(size_job(kind, seconds, self.options.cpu_percent / 100))
        self.progress(f"the jobs have warmed up, and each will take about {seconds:.1f} s alone")
        return jobs

    def run_alone(self, job: Job) -> None:
        start = time.monotonic()
        times = {"start": start, "end": job.run(0), "pause_seconds": job.pause_seconds}
        self.figures["solos"][job.kind.name] = {
            **times,
            "bursts": job.bursts,
            "holds_gpu_open": job.kind.holds_gpu_open,
        }

    def run_together(self, jobs: list[Job]) -> None:
        start = time.monotonic()
        copies = [jobs[: index + 1].count(job) for index, job in enumerate(jobs)]
        with ThreadPoolExecutor(len(jobs)) as pool:
            ends = list(pool.map(Job.run, jobs, copies))
        each = [{"name": job.kind.name, "end": end} for job, end in zip(jobs, ends, strict=True)]
        self.figures["mixes"].append({"start": start, "jobs": each})

    def run_jobs(self, stack: contextlib.ExitStack) -> None:
        flags = ["--device", "cpu" if self.options.rehearse else "gpu", *shlex.split(self.options.serve)]
        server = stack.enter_context(Server(keygen(scratch_folder() / "bench.key"), *flags))
        local = remote_route(server, "shm").varied("local") if self.options.rehearse else local_route("gpu")
        jobs = self.prepare(self.kinds(local, remote_route(server, self.options.transport)), stack)
        self.settle()
        self.rest("awake")
        for job in jobs:
            with self.attempt(job.kind.name):
                self.run_alone(job)
            self.settle()
        self.progress("each has run alone")
        jobs = [job for job in jobs if job.kind.name not in self.failures]
        most = len(jobs) * (COPIES - 1)
        for count in sorted({min(count, most) for count in MIXES} - {0}):
            with self.attempt(f"{count} jobs"):
                self.run_together((jobs * COPIES)[:count])
            self.settle()
            self.progress(f"{count} have run at once")
        for job in jobs:
            with self.attempt(f"the results of {job.kind.name}"):
                job.kind.check()
        if self.failures:
            print(f"== the server's log\n{server.process.stderr()[-1000:]}")

    def run(self) -> None:
        hidden = "cannot open the GPU" if gpu.hiding_prefix() else "are NOT kept from the GPU"
        self.progress(f"{self.figures['card']}; {self.options.transport} on loopback; the clients {hidden}")
        self.rest("idle")
        with contextlib.ExitStack() as stack:
            self.run_jobs(stack)
        self.settle()
        self.rest("idle")
        self.progress("done" if self.failures else f"done, and {self.assurance}")


class SwapExperiment(Experiment):
    assurance = "each job found its memory as it had left it"

    def run_resident_alone(self, mix: Mix) -> None:
        options = self.options
        seconds = 1 if options.rehearse else max((options.budget - FIXED_SECONDS) / SWAP_JOB_LENGTHS, SHORTEST_JOB)
        with mix.server(swaps=False) as server:
            mix.size_jobs(server, seconds, options.timeout)
            self.settle()
            self.rest("awake")
            alone = mix.run(server, 1, options.timeout + seconds)
            self.settle()
        times = {"start": alone["start"], "end": alone["jobs"][0]["end"], "pause_seconds": mix.pause_seconds}
        self.figures["solos"]["resident"] = {**times, "bursts": 2, "holds_gpu_open": True}
        self.progress(f"a job of {mix.sizes.job} MiB has run alone")

    def run_jobs(self, stack: contextlib.ExitStack) -> None:
        self.figures["ways"] = {}
        with self.attempt("the job alone"):
            mix = Mix(shlex.split(self.options.serve), self.options.transport, self.options.rehearse, self.options.card)
            self.figures["sizes"] = dataclasses.asdict(mix.sizes)
            self.run_resident_alone(mix)
        for way in () if self.failures else ("queueing", "swapping"):
            with self.attempt(way), mix.server(swaps=way == "swapping") as server:
                self.settle()
                together = mix.run(server, JOBS, self.options.budget + self.options.timeout)
                self.figures["ways"][way] = {**together, "swaps": count_swaps(server)}
                self.settle()
                self.progress(f"{JOBS} have run by {way}")


def parse_options() -> argparse.Namespace:
    output = os.environ.get("YONDER_OUTPUT")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--swap", action="store_true", help="run the jobs that have twice the card's memory")
    parser.add_argument("--card", type=int, metavar="MIB", help="with --swap, use only this much of the card")
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="sizes the jobs to end in this time")
    parser.add_argument(
        "--cpu-percent", type=int, choices=range(91), metavar="N", help="a job's CPU phases (default: 50)"
    )
    parser.add_argument("--transport", default="tcp", help="by default tcp, with TLS")
    parser.add_argument("--serve", default="", metavar="FLAGS", help="more flags for the server, as --serve='--x y'")
    parser.add_argument("--plan", default="", metavar="FLAGS", help="the same for yonder plan")
    parser.add_argument("--timeout", type=float, default=90, metavar="SECONDS", help="for a job to warm up")
    parser.add_argument(
        "--json",
        type=figures_file("card", "solos"),
        default=os.path.join(output, "experiment.json") if output else None,
        metavar="FILE",
        help="write the raw figures here (default: experiment.json in YONDER_OUTPUT)",
    )
    parser.add_argument("--replay", type=Path, metavar="FILE", help="report and predict again from such figures")
    parser.add_argument("--rehearse", action="store_true", help="try these scripts without a GPU, at tiny sizes")
    options = parser.parse_args()
    if not options.rehearse and not options.replay and not gpu.present():
        parser.error("this machine has no NVIDIA GPU. Run on one that has, or use --rehearse.")
    if options.swap and options.cpu_percent is not None:
        parser.error("--cpu-percent does not apply to the jobs of --swap, which pause for 90% of their time.")
    if options.cpu_percent is None:
        options.cpu_percent = 50
    if options.budget is None:
        options.budget = SWAP_BUDGET_SECONDS if options.swap else BUDGET_SECONDS
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
    return options


def main() -> int:
    options = parse_options()
    if options.replay:
        figures = json.loads(options.replay.read_text())
    else:
        experiment = (SwapExperiment if options.swap else Experiment)(options)
        experiment.run()
        figures = experiment.figures
    (OvercommitReport if "ways" in figures else Report)(figures, shlex.split(options.plan)).print()
    for name, text in figures["failures"].items():
        print(f"FAILED  {name}: {text.splitlines()[0]}")
    return bool(figures["failures"])


if __name__ == "__main__":
    sys.exit(main())
