"""3GPP's conformance tests, from recipes alone: the SNR at which HARQ delivers 70% of the peak throughput.

    python benchmarks/conformance.py [samples a point] [estimator ...]

The PDSCH test is 1-2 of TS 38.101-4, with the figures that github.com/com-rs/comnum gives for it. The PUSCH tests are
of TS 38.104, as github.com/srsran/srsRAN_matlab gives them. We set their tries four slots apart too.
"""

import sys
from typing import NamedTuple

import chanest_xr as cx

TRIES = 4
COMMON = {
    "carrier.subcarrier_spacing_khz": 15,
    "frame": {"slots": TRIES, "step": 4},
    "receiver.timing": "first_path",
}
PDSCH = COMMON | {
    "carrier.resource_blocks": 6,
    "allocation": {"first_symbol": 2, "symbols": 12},
    "dmrs": {"type": 1, "groups_without_data": 1},
    "antennas": {"tx": 2, "rx": 2, "correlation": "low", "transmit_power": "total"},
    "precoding": {"layers": 1, "kind": "random", "bundle": 2},
}
PUSCH = COMMON | {
    "carrier.resource_blocks": 25,
    "dmrs": {"type": 1, "groups_without_data": 2},
    "antennas": {"rx": 2, "correlation": "low", "direction": "uplink"},
}


class Case(NamedTuple):
    link: dict
    payload: str
    rate_in_1024ths: int
    profile: str
    doppler_hz: float
    required_snr_db: float

    def sweep(self, estimators, snrs_db, samples):
        scenario = {"profiles": self.profile, "doppler_hz": self.doppler_hz}
        recipe = cx.Recipe.load("chanest_fr3", self.link | {"payload": self.payload, "scenario": scenario})
        over = {"scenario.snr_db": snrs_db}
        return cx.sweep(
            recipe, estimators, over=over, samples=samples, code_rate=self.rate_in_1024ths / 1024, harq=TRIES
        )


CASES = {
    "PDSCH 1-2": Case(PDSCH, "qpsk", 308, "TDLC300", 100, 0.2),
    "PUSCH QPSK": Case(PUSCH, "qpsk", 193, "TDLB100", 400, -2.3),
    "PUSCH 16-QAM": Case(PUSCH, "16qam", 658, "TDLC300", 100, 10.1),
    "PUSCH 64-QAM": Case(PUSCH, "64qam", 567, "TDLA30", 10, 12.3),
}


def main(samples, estimators):
    for name, case in CASES.items():
        snrs_db = [round(case.required_snr_db - margin, 1) for margin in (5, 4, 3, 2, 1, 0)]
        curves = case.sweep(estimators, snrs_db, samples)
        print(f"{name}: the requirement is {case.required_snr_db} dB")
        print(curves.snr_at_throughput(0.7, interval=True).round(2), end="\n\n", flush=True)


if __name__ == "__main__":
    count, *names = sys.argv[1:] or [400]
    main(int(count), names or ["robust_mmse", "best", "turbo"])
