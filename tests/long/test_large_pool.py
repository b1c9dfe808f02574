"""Placement in a pool that is too large to ask whole."""

import contextlib
import re

from support.pools import Network, Node, User


def test_a_job_always_asks_the_same_few_servers_and_some_others(tmp_path):
    with contextlib.ExitStack() as stack:
        network = Network(stack)
        host, prefix = network.add_machine()
        nodes = [stack.enter_context(Node(tmp_path, gpu=True, host=host, prefix=prefix)) for _ in range(64)]
        user = User(nodes[0].key, None, network.prefix).of(*nodes)

        def asked(policy, name):
            answer = user.do("run", "--dry-run", "--policy", policy, "--name", name, "true")
            assert f"Asked {16 if policy == 'time' else 8} of 64 servers" in answer
            return set(re.findall(rf"(?m)^{host}:\d+", answer))

        homes = []
        for name in ("one job", "another"):
            samples = [asked("time", name) for _ in range(12)]
            homes.append(set.intersection(*samples))
            assert len(homes[-1]) == 8 and len(set.union(*samples)) > 16
        assert homes[0] != homes[1]
        assert not set.intersection(*(asked("spread", "one job") for _ in range(12)))
