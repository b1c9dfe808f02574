"""Training goes on as if nothing had happened when its connections are reset."""

import copy
import random
import time

from support.cutter import Cutter
from support.routes import local_route, remote_route
from support.trial import Trial

CUTS = 10


def test_a_training_run_that_is_cut_ends_with_the_loss_of_an_uncut_run(server):
    # Each step uploads its batch over the bulk lanes, so cuts also fall in the middle of copies.
    with Cutter(server.address) as cutter, Trial("resnet", "gpu", timeout=120) as trial:
        relayed = copy.copy(server)
        relayed.address = cutter.address
        trial.start([local_route("gpu"), remote_route(relayed).varied("cut", YONDER_LOG="info")])
        uncut, cut = trial.dialogues
        moments = random.Random(1)
        for _ in range(CUTS):
            seconds = cut.ask(1)["seconds"]
            cut.process.tell("2")
            time.sleep(moments.uniform(0, seconds))
            assert cutter.cut() >= 3
            cut.answer()
        loss = cut.ask(1)["results"][-1]
        assert loss == uncut.ask(3 * CUTS + 1)["results"][-1]
        assert trial.compare()
        assert cut.process.stderr().count("resumed lane 0 ") >= CUTS
        trial.finish()
        print(f"loss {loss!r} after {CUTS} cuts, as with none")
