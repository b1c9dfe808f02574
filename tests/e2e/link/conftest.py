import contextlib

import pytest
from support import between


@pytest.fixture(scope="module")
def servers(key):
    with contextlib.ExitStack() as stack:
        yield [between.new_server(stack, key) for _ in range(2)]
