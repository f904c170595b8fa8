"""Random delay profiles that resemble no 3GPP table, and random recipes."""

import numpy as np


def listed(kind, drawn):
    """Return pairs of delays and powers as a recipe's profiles."""
    return [
        {"name": f"{kind} {number}", "delays": delays.tolist(), "powers_db": powers_db.clip(-60).tolist()}
        for number, (delays, powers_db) in enumerate(drawn)
    ]


def unseen_profiles(seed, count=100):
    """Return profiles of 8 to 20 paths at exponential delays, whose powers fall with delay and scatter by 3 dB."""
    random = np.random.default_rng(seed)
    delays = [np.append(0, np.sort(random.exponential(1.5, random.integers(7, 20)))) for _ in range(count)]
    return listed("unseen", [(own, -3.5 * own + random.normal(0, 3, len(own))) for own in delays])


def dense_profiles(seed, count=40):
    """Return profiles of 64 paths at uniform delays, with powers spread evenly over up to 20 dB."""
    random = np.random.default_rng(seed)
    spans_db = random.uniform(0, 20, count)
    return listed("dense", [(np.sort(random.uniform(0, 1, 64)), -random.uniform(0, span, 64)) for span in spans_db])


def random_settings(seed):
    """Return overrides of chanest_fr3 for one point of operation, from still to a tenth of the spacing in Doppler."""
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    def log_uniform(low, high):
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    spacing_khz, layers = pick(15, 30, 60, 120), pick(1, 1, 1, 2, 2, 3, 4)
    profile = pick(*(f"TDL-{letter}" for letter in "ABCDE"), "CDL-A", "CDL-C", "CDL-D", "EPA", "ETU", "UMa", "UMi")
    settings = {
        "seed": seed,
        "carrier.subcarrier_spacing_khz": spacing_khz,
        "carrier.resource_blocks": pick(1, 2, 4, 4, 6, 12, 12, 25),
        "antennas.tx": layers,
        "antennas.rx": pick(1, 1, 2, 4),
        "scenario.profiles": [profile],
        "scenario.snr_db": pick(-10, 0, 10, 20, 30, 40, 50, 50),
        "scenario.doppler_hz": round(log_uniform(1, 100 * spacing_khz), 1) * (random.random() > 0.15),
        "interference": pick(True, True, False),
        "payload": pick("none", "none", "16qam"),
        "receiver.timing": pick("strongest_path", "strongest_path", "first_path"),
        "label": pick("all_paths", "all_paths", "all_paths", "drop_precursors"),
    }
    if "DL-" in profile:
        settings["scenario.delay_spread_ns"] = round(log_uniform(3, 2000)) * (random.random() > 0.1)
    if random.random() < 0.2:
        symbols = sorted(random.choice(14, pick(1, 2, 3), replace=False).tolist())
        settings["pilots"] = {"symbols": symbols, "subcarrier_step": max(layers, pick(1, 2, 3, 4, 6))}
    else:
        length = pick(1, 1, 2)
        additional = pick(0, 0, 1, 1) if length == 2 else pick(0, 0, 1, 1, 2, 3)
        settings["dmrs"] = {"type": pick(1, 2), "length": length, "additional_positions": additional}
    if random.random() < 0.25:
        settings["impairments.frequency_offset_hz"] = round(pick(-1, 1) * log_uniform(1, 50 * spacing_khz))
    if random.random() < 0.25:
        settings["impairments.timing_error_samples"] = round(random.uniform(-3, 3), 1)
    return settings
