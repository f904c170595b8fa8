"""A small recipe of each kind of link."""

from tests.support import small

LINKS = {
    "precoded": {"base": "chanest_fr3_precoded", "carrier__resource_blocks": 4, "precoding__bundle": 2},
    "eigen": {"antennas": {"tx": 4, "rx": 2}, "precoding": {"layers": 2, "kind": "eigen", "bundle": 2}},
    "interfered": {"antennas__rx": 2, "interferer": {"inr_db": {"min": 0, "max": 20}}, "payload": "qpsk"},
    "allocated": {"allocation": {"first_symbol": 2, "symbols": 8}, "payload": "qpsk", "dmrs__groups_without_data": 2},
    "sparse": {"pilots": {"elements": [[2, 0], [11, 6]], "period": 12, "boost_db": 3}, "antennas__tx": 2},
    "superimposed": {"base": "chanest_fr3_superimposed"},
    "awgn": {"scenario__profiles": ["AWGN"], "payload": "qpsk"},
    "awgn and fading": {"scenario__profiles": ["AWGN", "TDL-A"]},
    "slots": {"frame": {"slots": 3, "step": 2}},
    "prediction": {"base": "chanest_fr3_prediction", "carrier__resource_blocks": 1},
    "otfs": {"base": "chanest_fr3_otfs"},
}


def link(kind, **overrides):
    return small(**LINKS[kind] | overrides)
