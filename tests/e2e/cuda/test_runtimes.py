"""Every minor release of the CUDA runtime from 11.8 on."""

import pytest
from support import runtimes
from support.routes import remote_route


@pytest.mark.parametrize("version", runtimes.VERSIONS)
def test_each_release_allocates_copies_and_launches(server, version):
    runtimes.check(remote_route(server), version)


def test_cuda_11_with_lazy_loading(server):
    runtimes.check(remote_route(server), runtimes.VERSIONS[0], {"CUDA_MODULE_LOADING": "LAZY"})
