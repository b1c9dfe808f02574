"""The long version of tests/e2e/link/test_resuming.py."""

import pytest
from support.network import survive


@pytest.mark.parametrize("flags", [[], ["--no-encrypt"]], ids=["tls", "bare"])
def test_checked_programs_survive_200_resets_and_a_partition_of_30_seconds(key, flags):
    survive(key, flags, resets=200, partition_seconds=30)
