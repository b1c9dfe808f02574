#!/usr/bin/env python3
"""Times the loading and the first answer of workloads/llm.py, locally and over TLS on loopback. It needs a GPU."""

import argparse
import contextlib
import itertools
import sys

from support import gpu
from support.harness import ROOT, Server, keygen, scratch_folder
from support.routes import Dialogue, Relay, local_route, remote_route
from support.trial import framework_environment

STAGES = ["unload", "load", "first generate", "second generate", "third generate"]


def time_stages(title: str, dialogues: list[Dialogue]) -> bool:
    """Returns whether all gave the same tokens."""
    same = True
    print(f"{f'seconds {title}':26}", *(f"{dialogue.name:>10}" for dialogue in dialogues))
    for stage in STAGES:
        answers = [dialogue.ask(stage) for dialogue in dialogues]
        print(f"{stage:26}", *(f"{answer['seconds']:10.3f}" for answer in answers), flush=True)
        same = same and all(answer["tokens"] == answers[0]["tokens"] for answer in answers)
    for dialogue in dialogues:
        dialogue.finish()
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=int, default=1000, metavar="US", help="what the relay adds to the round trip")
    parser.add_argument("--stats", action="store_true", help="keep each process's statistics in YONDER_OUTPUT")
    options = parser.parse_args()
    same = True
    with contextlib.ExitStack() as stack:
        routes = {"local": local_route("gpu")}
        # Each has a server with an empty cache of its own, so that neither finds the other's modules.
        key = keygen(scratch_folder() / "bench.key")
        servers = [Server(key, "--device", "gpu", "--cache-dir", str(scratch_folder())) for _ in range(2)]
        routes["yonder"] = remote_route(stack.enter_context(servers[0]))
        relay = Relay(stack.enter_context(servers[1]), stack)
        relay.set_delay(options.delay)
        routes[f"+{options.delay} us"] = relay.route
        command = [sys.executable, str(ROOT / "bench/workloads/llm.py")]
        caches = {name: {"CUDA_CACHE_PATH": str(scratch_folder())} for name in routes}

        def start(name: str) -> Dialogue:
            env = {**framework_environment(), **caches[name]}
            return Dialogue(name, stack.enter_context(routes[name].start(command, env, "llm", options.stats)), 90)

        # Building the model takes longest, so all processes do that at once.
        runs = {title: [start(name) for name in routes] for title in ("with empty caches", "on a second run")}
        for dialogue in itertools.chain(*runs.values()):
            dialogue.answer()
        print(gpu.query("name"))
        for title, dialogues in runs.items():
            same &= time_stages(title, dialogues)
    print("the tokens are the local ones" if same else "THE TOKENS DIFFER")
    return not same


if __name__ == "__main__":
    sys.exit(main())
