"""The LMMSE estimator of a receiver that is told each sample's conditions: the reference that blind methods chase.

The unknowns are the gains of each path in each DM-RS window. Interference counts as white noise of the right power.
"""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.estimators.windows import overlaps
from chanest_xr.phy.correlation import LEVELS, side_correlation
from chanest_xr.phy.fading import MOST_RAYS, jakes_cosines
from chanest_xr.phy.profiles import CDL_NAMES, LINE_OF_SIGHT_DOPPLER, Profile

_LEAST_NOISE = 1e-8


class _Genie:
    """What is the same for all samples on one grid."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._numerology, pilots = grid, grid.numerology, grid.pilots
        used = np.unique(pilots.subcarriers)
        self._used, self._sent = used, pilots.grid()[:, pilots.symbols][..., used]
        self._values, self._columns = pilots.values(), np.searchsorted(used, pilots.subcarriers)
        # The power that the ports send at each distance, in subcarriers, from an average pilot.
        power = np.sum(np.abs(pilots.grid()[:, pilots.symbols[0]]) ** 2, axis=0)
        if grid.payload != "none":
            power[power == 0] = grid.tx
        by_lag = np.correlate(power, pilots.occupied[pilots.symbols[0]].astype(float), "full") / len(used)
        centre = grid.subcarriers - 1
        self._neighbours = by_lag[centre + 1 :] + by_lag[:centre][::-1]
        self._own_power = by_lag[centre]

    def _interference(self, powers: FloatArray, shares: FloatArray, doppler: float) -> FloatArray:
        """Return the power on a pilot, by DM-RS symbol, that Doppler, cut-off symbols and other symbols leak."""
        distance = np.arange(1, len(self._neighbours) + 1)
        leak = (np.sin(np.pi * distance * shares[..., None]) / (np.pi * distance)) ** 2 @ self._neighbours
        leak += shares * (doppler / self._numerology.spacing_hz) ** 2 / 2 * (self._neighbours @ distance**-2.0)
        if self._grid.payload != "none":
            leak += (1 - shares) * self._grid.tx
        elif self._grid.pilots.length == 2:
            leak += np.minimum(shares, 1 - shares) * self._own_power / 2
        return powers @ leak

    def __call__(self, raw: ComplexArray, profile: Profile, told: dict[str, FloatArray]) -> ComplexArray:
        """Estimate one sample, (rx, tx, subcarrier, symbol), from its raw pilots (rx, tx, DM-RS symbol, pilot)."""
        grid, numerology, size = self._grid, self._numerology, self._numerology.fft_size
        delays = profile.delays_in_samples(told["delay_spread"], numerology.sample_rate_hz) - told["timing_offset"]
        shares, middles = overlaps(grid, delays)
        noise = 10 ** (-told["snr"] / 10) + self._interference(profile.powers, shares, float(told["doppler"]))
        noise = np.maximum(noise, _LEAST_NOISE)

        # What each ray gives in each window, (path, window, ray), and at each label time. The last ray is the direct one.
        shifts = (
            np.append(jakes_cosines(MOST_RAYS), LINE_OF_SIGHT_DOPPLER) * told["doppler"] / numerology.sample_rate_hz
        )
        seen = (
            shares[..., None]
            * np.sinc(shifts * size * shares[..., None])
            * np.exp(2j * np.pi * shifts * middles[..., None])
        )
        labelled = np.exp(2j * np.pi * np.outer(numerology.symbol_middles, shifts))
        ray_power = (profile.powers * ~profile.line_of_sight / MOST_RAYS)[:, None, None]
        back = ray_power * seen[..., :-1].conj().swapaxes(1, 2)
        direct = np.sqrt(profile.powers * profile.line_of_sight)

        transmit, receive = LEVELS.get(str(told["mimo_correlation"]), LEVELS["low"])
        across_tx = side_correlation(grid.tx, transmit)
        mode_powers, modes = np.linalg.eigh(side_correlation(grid.rx, receive))

        ramps = np.exp(-2j * np.pi * np.outer(delays, numerology.bins) / size)
        received = np.zeros((grid.rx, *self._sent.shape[1:]), complex)
        for port, columns in enumerate(self._columns):
            received[..., columns] = raw[:, port] * self._values[port]
        # (window, tx·path, pilot), and its products with itself and with each receive mode's pilots.
        steering = (self._sent.swapaxes(0, 1)[:, :, None] * ramps[:, self._used]).reshape(
            len(noise), -1, len(self._used)
        )
        whitened = steering.conj() / noise[:, None, None]
        gram = (whitened @ steering.swapaxes(1, 2)).reshape(len(noise), -1, grid.tx, len(delays))
        matched = np.einsum("swk,rsk->rsw", whitened, np.tensordot(modes.T, received, 1)).reshape(grid.rx, -1)

        # With A the steering and C the prior, Aᴴ·(A·C·Aᴴ + noise)⁻¹·y = (I + Aᴴ·A·C)⁻¹·Aᴴ·y, whitened.
        in_time = (seen[..., :-1] @ back).transpose(1, 2, 0)
        product = (across_tx @ gram)[:, :, None] * in_time[:, None, :, None]
        product = product.reshape(matched.shape[1], -1)
        direct_seen = np.broadcast_to((direct * seen[..., -1].T)[:, None], (len(noise), grid.tx, len(delays)))
        direct_matched = np.einsum("swup,sup->sw", gram, direct_seen).ravel()
        on_modes = modes.sum(axis=0)
        right = np.stack([matched, np.outer(on_modes, direct_matched)], axis=-1)
        solved = np.linalg.solve(np.eye(len(product)) + mode_powers.clip(0)[:, None, None] * product, right)

        # The line of sight is one unknown, shared by all links.
        evidence, precision = np.einsum("r,w,rwk->k", on_modes, direct_seen.ravel().conj(), solved)
        amplitude = evidence / (1 + precision.real)
        weights = (solved[..., 0] - amplitude * solved[..., 1]).reshape(grid.rx, *direct_seen.shape)
        weights = np.einsum("am,tu,msup->atps", modes * mode_powers.clip(0), across_tx, weights, optimize=grid.tx > 1)
        gains = np.einsum("pls,atps->atpl", labelled[:, :-1] @ back, weights) + amplitude * np.outer(
            direct, labelled[:, -1]
        )
        if grid.label == "drop_precursors":
            gains[:, :, delays < -numerology.normal_prefix / 2] = 0
        return ramps.T @ gains


class GenieLmmse:
    name = "genie_lmmse"
    side_info = ("snr", "delay_spread", "doppler", "profile", "mimo_correlation", "timing_offset")
    thread_safe = True

    def __call__(self, observation: Observation) -> ComplexArray:
        raw, told = observation.pilots_by_symbol, observation.side_info
        if set(told["profile"]) & set(CDL_NAMES):
            raise NotApplicable(
                "its prior is a Jakes spectrum with Kronecker antenna correlation. CDL channels have neither, "
                "so it would be no bound there."
            )
        genie = _Genie(observation.grid)
        estimates = np.empty((len(raw), *observation.grid.shape), np.complex64)
        for i, name in enumerate(told["profile"]):
            estimates[i] = genie(
                raw[i], observation.profiles[str(name)], {key: values[i] for key, values in told.items()}
            )
        return estimates
