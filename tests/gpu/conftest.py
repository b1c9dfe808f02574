"""A server with this machine's GPU. Without one, every test here is skipped. `run` runs them in parallel."""

import os

import pytest
from support import gpu
from support.differ import all_routes
from support.harness import Server


@pytest.fixture(autouse=True, scope="session")
def needs_a_gpu():
    if not gpu.present():
        pytest.skip("this machine has no NVIDIA GPU")


@pytest.fixture
def server(key):
    with Server(key, "--device", "gpu") as private:
        yield private


@pytest.fixture
def routes(key):
    """The local driver, then the routes through Yonder that YONDER_TEST_ROUTES names, or all."""
    wanted = os.environ.get("YONDER_TEST_ROUTES")
    with all_routes(key, "gpu") as (local, *remote):
        yield [local, *(route for route in remote if not wanted or route.name in wanted.split(","))]
