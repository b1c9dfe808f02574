"""Fixtures for every test of whole programs. YONDER_BUILD names the build folder; support/ has the helpers."""

import contextlib
import os
import signal

import pytest
from support.harness import keygen


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps the tests away from the user's own configuration and caches."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts background jobs with SIGINT ignored, and nohup SIGHUP. Every program would inherit that."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    return keygen(tmp_path_factory.mktemp("key") / "lab.key")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as each:
        yield each
