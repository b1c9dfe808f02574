"""Many short random programs in one process, which so uses the same addresses again and again."""

from support import suites
from support.differ import all_routes


def test_100_seeds_give_the_models_results(key):
    with all_routes(key, "cpu") as routes:
        suites.check_everywhere(routes, [suites.program("random"), "1", "100", "40"], timeout=900)
