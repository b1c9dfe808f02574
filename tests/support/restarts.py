"""Runs a program through a tunnel that is killed and restarted, and compares its results with a local run's."""

import contextlib
import copy
import math
import random
import time

from support.harness import Command, Environment, Server
from support.routes import Dialogue, local_route, remote_route
from support.tunnel import Tunnel

# What the tunnel's port does while it is down, for each restart.
RESTARTS = ["refuses", "closes", "refuses", "complains", "closes"]


def compare_through_restarts(server: Server, device: str, command: Command, env: Environment) -> list[float]:
    """The program answers as those of bench/workloads do. Returns its results, which are the same on both routes."""
    with contextlib.ExitStack() as stack:
        tunnel = stack.enter_context(Tunnel(server.address))
        relayed = copy.copy(server)
        relayed.address = tunnel.address
        routes = local_route(device), remote_route(relayed).varied("tunnel", YONDER_LOG="info")
        local, remote = (Dialogue(each.name, stack.enter_context(each.start(command, env)), 180) for each in routes)
        local.answer()
        remote.answer()
        moments = random.Random(1)
        for meanwhile in RESTARTS:
            # Enough steps for the kill to fall among them, as a rule in the middle of a call or a copy.
            seconds = remote.ask(1)["seconds"]
            remote.process.tell(str(min(math.ceil(0.1 / seconds) + 1, 200)))
            time.sleep(moments.uniform(0, 0.05))
            tunnel.restart(meanwhile, 0.3)
            remote.answer()
        remote.ask(1)
        local.ask(sum(answer["steps"] for answer in remote.answers[1:]))
        expected, results = ([x for answer in each.answers for x in answer["results"]] for each in (local, remote))
        assert results == expected and all(map(math.isfinite, results)) and len(set(results)) > 1
        assert remote.process.stderr().count("resumed lane 0 ") >= len(RESTARTS)
        local.finish()
        assert remote.finish().stats["calls"] > 0
        return results
