"""Random delay profiles that resemble no 3GPP table."""

import numpy as np


def unseen_profiles(seed, count=40):
    """Return profiles of 3 to 24 paths at exponential delays. Power decays with delay, with 4 dB of shadowing."""
    random, profiles = np.random.default_rng(seed), []
    for number in range(count):
        delays = np.append(0, np.sort(random.exponential(random.uniform(1, 2), random.integers(2, 24))))
        powers_db = -10 * np.log10(np.e) * delays + random.normal(0, 4, len(delays))
        profiles.append(
            {"name": f"random {number}", "delays": delays.tolist(), "powers_db": powers_db.clip(-30).tolist()}
        )
    return profiles
