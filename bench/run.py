#!/usr/bin/env python3
"""Times workloads on the local GPU and through Yonder, compares their results and prints the ratios.

All workloads start and warm up together. They are then timed one at a time, the routes taking turns. One more process
of each counts its calls, and is not timed. The exit status tells whether everything ran and gave the local results, not
whether the targets were met.
"""

import argparse
import contextlib
import json
import random
import shlex
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import builds
from calls import timing
from report import Figures, print_report
from support import gpu
from support.harness import Server, keygen, scratch_folder
from support.outputs import figures_file
from support.routes import Failure, Relay, local_route, remote_route
from support.trial import WORKLOADS, Trial

ROUNDS, CALL_ROUNDS = 12, 5
TRANSPORTS = ["tcp", "no-encrypt", "shm"]


class Benchmark:
    def __init__(self, options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self.options = options
        self.stack = stack
        self.device = "cpu" if options.rehearse else "gpu"
        self.began = time.monotonic()
        key = keygen(scratch_folder() / "bench.key")
        # This server still encrypts for each client that does not ask otherwise.
        flags = ["--device", self.device, "--no-encrypt", *shlex.split(options.serve)]
        self.server = stack.enter_context(Server(key, *flags))
        self.others = builds.other_routes(options.against, stack, key, flags, options.transport)
        self.local = remote_route(self.server, "shm").varied("local") if options.rehearse else local_route("gpu")
        self.failures: dict[str, str] = {}
        self.figures: Figures = {
            "version": 1,
            "card": "no GPU (a rehearsal)" if options.rehearse else gpu.query("name"),
            "transport": options.transport,
            "delays": options.delays,
            "against": list(self.others),
            "mebibytes": 8 if options.rehearse else 256,
            "workloads": {},
            "calls": {},
            "failures": self.failures,
        }

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """One part's failure costs no other part's figures."""
        try:
            yield
        except Failure as failure:
            self.failures.setdefault(name, str(failure))
        except Exception as error:
            self.failures.setdefault(name, repr(error))

    def progress(self, text: str) -> None:
        print(f"{time.monotonic() - self.began:4.0f} s  {text}", flush=True)
        if self.options.json:
            self.options.json.write_text(json.dumps(self.figures, indent=1) + "\n")

    def time_steps(self, trial: Trial, relay: Relay) -> None:
        steps = 2 if self.options.rehearse else WORKLOADS[trial.name].steps
        turns: list[tuple[int, str, int | None]] = []
        *timed, counted = trial.dialogues
        counted.ask(steps)
        for number, dialogue in enumerate(timed):
            if dialogue.name == relay.route.name:
                turns += [(number, f"+{delay} us", delay) for delay in self.options.delays]
            else:
                turns.append((number, "remote" if dialogue.name == self.options.transport else dialogue.name, None))
        # A turn's speed can depend on the load before it, so no route may always follow the same one.
        order = random.Random(0)
        for _ in range(2 if self.options.rehearse else ROUNDS):
            for route, label, delay in turns:
                if delay is not None:
                    relay.set_delay(delay)
                trial.play(route, steps, label)
            order.shuffle(turns)
        self.figures["workloads"][trial.name] = {
            "seconds": trial.seconds(),
            "processes": {label: trial.seconds_by_process(label) for label in trial.rounds},
        }

    def time_workloads(self, names: list[str]) -> None:
        relay = Relay(self.server, self.stack)
        remote = remote_route(self.server, self.options.transport)
        routes = [self.local, remote, *self.others.values()]
        trials = [self.stack.enter_context(Trial(name, self.device, self.options.timeout)) for name in names]

        def start(trial: Trial) -> None:
            with self.attempt(trial.name):
                delayed = [relay.route] if WORKLOADS[trial.name].delayed and self.options.delays else []
                timed = [*routes, *delayed] * self.options.processes
                trial.start([*timed, remote.varied("counted")], count_last=True)
            if trial.name in self.failures:
                trial.close()

        def finish(trial: Trial) -> None:
            with trial:
                figures = self.figures["workloads"].get(trial.name)
                if figures and trial.name not in self.failures:
                    with self.attempt(trial.name):
                        figures["per_step"] = trial.finish()

        with ThreadPoolExecutor(len(trials) + 1) as pool:
            compiled = pool.submit(timing.programs)
            list(pool.map(start, trials))
            compiled.result()
            self.progress("the workloads have warmed up")
            for trial in (trial for trial in trials if trial.name not in self.failures):
                with self.attempt(trial.name):
                    self.time_steps(trial, relay)
                    self.figures["workloads"][trial.name]["results"] = "identical" if trial.compare() else "close"
                if trial.name in self.failures:
                    trial.close()
                self.progress(f"{trial.name} is timed")
            list(pool.map(finish, trials))
        self.progress("the workloads have ended")

    def time_calls(self, transports: list[str]) -> None:
        tcp = remote_route(self.server)
        bare = tcp.varied("no-encrypt", YONDER_NO_ENCRYPT="1")
        routes = {
            "local": self.local,
            "no-encrypt": bare,
            "shm": remote_route(self.server, "shm"),
            **self.others,
            "tcp": tcp,
        }
        mebibytes, timeout = self.figures["mebibytes"], min(self.options.timeout, 20)
        with self.attempt("calls"), contextlib.ExitStack() as stack:
            measurers = {
                name: timing.Measurer(route, mebibytes, timeout, self.options.stats, stack)
                for name, route in routes.items()
                if name in ["local", *self.others, *transports]
            }
            raw = []
            for _ in range(1 if self.options.rehearse else CALL_ROUNDS):
                raw.append(timing.raw_tcp(mebibytes))
                for measurer in measurers.values():
                    measurer.play()
            self.figures["raw_tcp"] = timing.medians(raw)
            # TCP is last, so that its footprint is not taken for another worker's.
            for name, measurer in measurers.items():
                self.figures["calls"][name] = measurer.finish(with_footprint=name == "tcp")
            for name in measurers.keys() & {"local", "tcp"}:
                self.figures["calls"][name].update(timing.first_kernel(routes[name], timeout))
        self.progress("the calls are timed")

    def print_failures(self) -> None:
        # All of it has to fit a screen or two.
        for name, text in self.failures.items():
            first, _, rest = text.partition("\n")
            print(f"\n== {name} failed: {first}\n{rest[-4500 // max(len(self.failures), 3) :]}")
        if self.failures:
            print(f"\n== the server's log\n{self.server.process.stderr()[-1000:]}")


def microseconds(text: str) -> list[int]:
    delays = [int(word) for word in text.replace(",", " ").split()]
    if any(delay < 0 for delay in delays):
        raise ValueError(text)
    return sorted(set(delays))


def parse_options() -> argparse.Namespace:
    known = [*WORKLOADS, *TRANSPORTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"workloads ({', '.join(WORKLOADS)}), and links to time single calls and copies on"
        f" ({', '.join(TRANSPORTS)}); by default, all",
    )
    parser.add_argument("--transport", default="tcp", help="the workloads' transport (default: tcp, with TLS)")
    parser.add_argument(
        "--delays",
        type=microseconds,
        default="100,1000,10000",
        metavar="US,...",
        help="what the relay adds to the round trip, or '' for no relay (default: %(default)s)",
    )
    builds.add_options(parser, most_processes=8)
    parser.add_argument("--serve", default="", metavar="FLAGS", help="more flags for the server, as --serve='--x y'")
    parser.add_argument("--stats", action="store_true", help="keep statistics of the single calls, which slows them")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for a workload to warm up")
    parser.add_argument(
        "--json",
        type=figures_file("card", "workloads"),
        metavar="FILE",
        help="also write the figures here, for chart.py",
    )
    parser.add_argument("--rehearse", action="store_true", help="try these scripts without a GPU, at tiny sizes")
    options = parser.parse_args()
    for name in set(options.names) - set(known):
        parser.error(f"there is nothing named {name!r}. Choose from {', '.join(known)}.")
    if not options.rehearse and not gpu.present():
        parser.error("this machine has no NVIDIA GPU to compare with. Run on one that has, or use --rehearse.")
    options.names = options.names or [name for name in known if not (options.rehearse and name == "libraries")]
    return options


def main() -> int:
    options = parse_options()
    with contextlib.ExitStack() as stack:
        benchmark = Benchmark(options, stack)
        hidden = "cannot open the GPU" if gpu.hiding_prefix() else "is NOT kept from the GPU"
        benchmark.progress(f"{benchmark.figures['card']}; {options.transport} on loopback; the client {hidden}")
        if transports := [name for name in TRANSPORTS if name in options.names]:
            benchmark.time_calls(transports)
        if workloads := [name for name in WORKLOADS if name in options.names]:
            benchmark.time_workloads(workloads)
        benchmark.print_failures()
    print_report(benchmark.figures)
    return bool(benchmark.failures)


if __name__ == "__main__":
    sys.exit(main())
