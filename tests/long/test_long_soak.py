"""The long version of tests/e2e/pool/test_soak.py."""

from support.soak import soak


def test_200_clients_and_10000_cycles_leave_nothing_behind(tmp_path, key):
    soak(tmp_path, key, clients=200, cycles=10000)
