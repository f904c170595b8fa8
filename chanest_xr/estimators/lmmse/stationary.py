"""The filter for any channel: each link's covariance is a Toeplitz matrix across frequency times one across time."""

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.lmmse.wiener import WienerFilter
from chanest_xr.estimators.toeplitz import ToeplitzModes
from chanest_xr.phy.pilots import Lattice


class Periodogram:
    """The mean periodogram of tapered responses. Without a taper, its sidelobes pass noise as signal at a high SNR."""

    def __init__(self, taper: FloatArray) -> None:
        self._taper = taper / np.linalg.norm(taper)
        self._sum = np.zeros(scipy.fft.next_fast_len(2 * len(taper)))
        self._responses = 0

    def add(self, responses: ComplexArray) -> None:
        """Take in responses shaped (·, subcarrier)."""
        spectra = scipy.fft.fft(responses * self._taper, len(self._sum))
        self._sum += np.sum(spectra.real**2 + spectra.imag**2, axis=0)
        self._responses += len(responses)

    def covariance_by_lag(self) -> ComplexArray:
        return scipy.fft.ifft(self._sum) / self._responses


class StationaryFilter(WienerFilter):
    """A look is one window at one receive antenna. Modes run over transmit antennas, then time, then frequency."""

    def __init__(self, pilots: Lattice, across_time: ComplexArray, by_lag: ComplexArray) -> None:
        self._pilots = pilots
        averaging = pilots.average_adjacent(np.eye(len(across_time))[pilots.symbols])
        time_powers, vectors = np.linalg.eigh(averaging @ across_time @ averaging.T)
        self._time_analysis = vectors.conj().T
        self._time_synthesis = (across_time @ averaging.T @ vectors).astype(np.complex64)

        is_paired = (pilots.partners >= 0).tolist()
        by_kind = {paired: ToeplitzModes(pilots, by_lag, paired) for paired in set(is_paired)}
        self._by_antenna = [by_kind[paired] for paired in is_paired]
        super().__init__(np.ravel([np.outer(time_powers.clip(0), modes.powers) for modes in self._by_antenna]))

    def _analyse(self, raw: ComplexArray) -> tuple[ComplexArray, FloatArray]:
        samples, rx = raw.shape[:2]
        in_time = self._time_analysis @ self._pilots.average_adjacent(raw)
        by_antenna = []
        for antenna, modes in enumerate(self._by_antenna):
            in_modes = modes.analyse(in_time[:, :, antenna].reshape(samples, -1, raw.shape[-1]))
            by_look = in_modes.reshape(samples, rx, -1, *in_modes.shape[2:]).swapaxes(2, 3)
            by_antenna.append(by_look.reshape(samples, rx * len(modes.windows), -1))
        return np.concatenate(by_antenna, axis=-1), np.zeros(samples)

    def _synthesise(self, filtered: ComplexArray) -> ComplexArray:
        samples, positions = len(filtered), len(self._time_analysis)
        by_antenna = []
        for antenna, own in enumerate(np.split(filtered, self._pilots.tx, axis=-1)):
            modes = self._by_antenna[antenna]
            by_row = own.reshape(samples, -1, len(modes.windows), positions, len(modes.powers)).swapaxes(2, 3)
            rows = modes.synthesise(by_row.reshape(samples, -1, *by_row.shape[3:]), antenna)
            by_antenna.append(rows.reshape(*by_row.shape[:3], -1))
        return (self._time_synthesis @ np.stack(by_antenna, axis=2)).swapaxes(-1, -2)
