"""Every case, and more random programs, while they are swapped at random moments."""

import pytest
from support import suites
from support.harness import Server
from support.swapping import check_while_swapped


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_all_cases_and_20_seeds(key, transport):
    programs = [[suites.program(suite), "--share"] for suite in suites.SUITES]
    with Server(key, "--device", "cpu") as server:
        check_while_swapped(server, transport, [*programs, [suites.program("random"), "1", "20", "100"]])
