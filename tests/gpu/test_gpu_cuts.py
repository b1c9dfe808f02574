"""Training goes on as if nothing had happened when the tunnel that it runs through is killed and restarted."""

import pytest
from support.restarts import RESTARTS, compare_through_restarts
from support.trial import DETERMINISTIC, framework_environment, workload_command


# Each ResNet step uploads its batch over the bulk lanes, so restarts also fall in the middle of copies.
@pytest.mark.parametrize("workload", ["resnet", "jax_train"])
def test_training_through_a_restarting_tunnel_gives_every_local_loss(server, workload):
    env = {**framework_environment(), **DETERMINISTIC}
    losses = compare_through_restarts(server, "gpu", workload_command(workload, "gpu"), env)
    print(f"{workload}: {len(losses)} losses as locally through {len(RESTARTS)} restarts, the last {losses[-1]!r}")
