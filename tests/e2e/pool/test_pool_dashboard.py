"""What the Grafana dashboard covers. test_pool_reports.py checks that each of its metrics and labels is served."""

import json
import re

from support.harness import ROOT
from support.pools import Node

TEXT = (ROOT / "integrations/grafana/yonder.json").read_text()
NOT_SHOWN = {
    "yonder_build_info",
    "yonder_device_leases",
    "yonder_reload_failures_total",
    "yonder_tenant_lease_seconds_total",
}


def test_a_server_exports_what_the_dashboard_names_and_little_else(tmp_path):
    with Node(tmp_path, "", "--metrics", "127.0.0.1:0", "--watts", "50", "--idle-watts", "5", gpu=True) as node:
        exported = {sample.partition("{")[0] for sample in node.metrics()}
    assert set(re.findall(r"yonder_\w+", TEXT)) == exported - NOT_SHOWN


def test_each_panel_has_its_own_number_and_place():
    panels = json.loads(TEXT)["panels"]
    places = [panel["gridPos"] for panel in panels]
    cells = [(at["x"] + x, at["y"] + y) for at in places for x in range(at["w"]) for y in range(at["h"])]
    assert len({panel["id"] for panel in panels}) == len(panels)
    assert len(set(cells)) == len(cells) and max(x for x, _ in cells) < 24
