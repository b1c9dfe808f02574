"""Servers with the CPU device."""

import pytest
from support.differ import all_routes
from support.harness import Server


@pytest.fixture(scope="session")
def server(key):
    """Shared by all tests: do not stop it."""
    with Server(key, "--device", "cpu") as shared:
        yield shared


@pytest.fixture
def own_server(key):
    """For a test that stops the server or counts its workers."""
    with Server(key, "--device", "cpu") as private:
        yield private


@pytest.fixture
def routes(key):
    with all_routes(key, "cpu") as each:
        yield each


@pytest.fixture
def run(server):
    """run(command, env=None, timeout=60) runs it under `yonder run` and returns a harness.Result."""
    return server.run
