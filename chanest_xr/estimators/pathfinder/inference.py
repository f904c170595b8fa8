"""Estimates one sample's patches, in these steps:

1. `subspaces` turns the receive antennas into their modes.
2. Hypotheses on the delays come from `pursuit`, which finds paths in the pilots, from `templates`, which stretches and
   shifts the 3GPP profiles, and from `envelopes`, which has no paths.
3. `posterior` weighs each under every spectrum of `doppler` by its `evidence`, and averages their estimates.
4. `interference` cancels ISI and ICI and reads how fast the paths change, and the likeliest are weighed again.
5. `faint` softens the pursuit's decisions.
"""

from functools import cached_property, lru_cache

import numpy as np

from chanest_xr.arrays import ComplexArray
from chanest_xr.estimators.pathfinder import Patches
from chanest_xr.estimators.pathfinder.doppler import FITTED_ABOVE, DopplerModel
from chanest_xr.estimators.pathfinder.envelopes import Envelopes
from chanest_xr.estimators.pathfinder.faint import FaintPaths
from chanest_xr.estimators.pathfinder.geometry import Geometry, Receiver
from chanest_xr.estimators.pathfinder.hypotheses import Hypothesis, PathHypothesis, Snapshots
from chanest_xr.estimators.pathfinder.interference import Interference
from chanest_xr.estimators.pathfinder.posterior import Posterior
from chanest_xr.estimators.pathfinder.pursuit import Pursuit
from chanest_xr.estimators.pathfinder.subspaces import Modes, interference_root, principal_modes
from chanest_xr.estimators.pathfinder.templates import Templates
from chanest_xr.estimators.protocol import Grid
from chanest_xr.estimators.windows import window_knots
from chanest_xr.phy.pilots import Lattice

WEIGHED_AGAIN = 4
"""So many hypotheses are weighed again with the slopes."""
MOST_ABSORBED = 0.4
"""An estimate that takes in more of the noise has taken in the interference too, and leaves none to read."""
LEAST_SLOPE_GAIN = 0.01
"""Pilots that leak less into each other say nothing of the slopes."""
OVERFITTED_SHARE = 0.05
"""About so much of the pilots' power that the pursuit explains is noise."""
WORTH_SOFTENING = 0.0
MOST_SEARCHED_POSITIONS = 4
PASSES = 1
HAZARD = 0.5


class _DelaySearch:
    """Proposes hypotheses on the delays. It is the same for all slots."""

    def __init__(self, lattice: Lattice, receiver: Receiver) -> None:
        self.geometry = Geometry(lattice, receiver)
        self.faint_paths = FaintPaths(self.geometry)
        self._envelopes = Envelopes(self.geometry)
        self._pursuit = Pursuit(self.geometry)

    @cached_property
    def _templates(self) -> Templates:
        return Templates(self.geometry)

    def __call__(self, snapshots: ComplexArray, templates: bool) -> tuple[list[Hypothesis], float]:
        """Return hypotheses on snapshots of unit power, and the share of that power which is signal."""
        geometry = self.geometry
        envelopes, signal, density = self._envelopes(snapshots)
        correlations = geometry.correlations(snapshots)
        guesses, noise = self._pursuit(correlations, density)
        signal = max(signal, 1 - noise - OVERFITTED_SHARE)
        if templates:
            guesses += self._templates(geometry.fold(snapshots), correlations, signal, noise)
        return [*(PathHypothesis(geometry, paths, noise) for paths in guesses), *envelopes], signal


_delay_search = lru_cache(maxsize=4)(_DelaySearch)
_doppler_model = lru_cache(maxsize=16)(DopplerModel)


class Inference:
    """All that is the same for every sample with these patches."""

    def __init__(self, grid: Grid, patches: Patches) -> None:
        self.patches = patches
        frame, lattice, size = grid.require_frame(), patches.lattice, grid.numerology.fft_size
        knots, shares = window_knots(grid)
        earliest = -grid.numerology.normal_prefix / 2 / size if grid.label == "drop_precursors" else -np.inf
        self._search = _delay_search(lattice, Receiver(size, (tuple(knots / size), tuple(shares)), earliest))
        self._geometry = self._search.geometry
        self._has_interferer = grid.interferer and grid.rx > 1

        symbols = np.add.outer(patches.runs * frame.slot_symbols, lattice.symbols).reshape(len(patches.runs), -1)
        self._interference = None
        if grid.interference and not lattice.data_amplitude[lattice.occupied].any():
            interference = Interference(grid, self._geometry, symbols, patches.starts)
            if interference.slope_gain > LEAST_SLOPE_GAIN:
                self._interference = interference

        # All runs are timed as the last, which leads to the slots ahead.
        numbers = frame.symbol_numbers[symbols[-1]]
        opens = grid.numerology.window_starts(numbers, grid.cp_fraction)
        seen = opens + size / 2 if grid.interference else grid.numerology.middles(numbers)
        middles = frame.symbol_middles[patches.runs[-1, 0] * frame.slot_symbols :]
        positions = self._by_position(seen[:, None])[:, 0]
        times = tuple((positions - positions[0]) / size), tuple((middles - positions[0]) / size)
        slope_gain = self._interference.slope_gain if self._interference else 0.0
        self._of_gains = _doppler_model(*times, slope_gain, False)
        self._of_slopes = _doppler_model(*times, slope_gain, True) if self._interference else None
        self._favours_holding = not frame.ahead

    def _by_position(self, values: ComplexArray) -> ComplexArray:
        """Return (..., position, pilot) from (..., pilot symbol, pilot)."""
        lattice = self.patches.lattice
        by_slot = values.reshape(*values.shape[:-2], -1, len(lattice.symbols), values.shape[-1])
        return lattice.average_adjacent(by_slot).reshape(*values.shape[:-2], -1, values.shape[-1])

    def _snapshots(self, raw: ComplexArray) -> ComplexArray:
        return self._by_position(raw.take(self._geometry.first_ports, axis=2))

    def __call__(self, raw: ComplexArray, templates: bool) -> ComplexArray:
        """Return (rx, patch, layer, symbol, subcarrier) from raw pilots, (rx, patch, layer, pilot symbol, pilot)."""
        geometry = self._geometry
        snapshots = self._snapshots(raw)
        if not snapshots.any():
            return np.zeros((*raw.shape[:3], self._of_gains.symbols, geometry.subcarriers), np.complex64)
        root = np.eye(len(raw))
        if self._has_interferer:
            root = interference_root(geometry, snapshots)
            snapshots = _mix(np.linalg.inv(root), snapshots)
        antennas = principal_modes(geometry, snapshots)
        to_antennas = root @ antennas.vectors
        in_modes = _mix(np.linalg.inv(to_antennas), raw)
        searched, signal = self._searched(self._snapshots(in_modes[: antennas.searched]))
        rms = np.sqrt(np.vdot(searched, searched).real / searched.size)
        hypotheses, share = self._search(searched / rms, templates)
        estimate = self._estimate(in_modes / rms, hypotheses, antennas, share * signal)
        return _mix(
            (rms * to_antennas).astype(np.complex64), estimate.reshape(*raw.shape[:3], -1, geometry.subcarriers)
        )

    def _searched(self, snapshots: ComplexArray) -> tuple[ComplexArray, float]:
        """Return the snapshots to search for paths, and the power of the signal in all of them over that in these."""
        if snapshots.shape[3] <= MOST_SEARCHED_POSITIONS:
            return snapshots, 1.0
        modes = principal_modes(self._geometry, np.moveaxis(snapshots, 3, 0))
        return modes.vectors[:, : modes.searched].conj().T @ snapshots, modes.signals.mean()

    def _estimate(
        self, raw: ComplexArray, hypotheses: list[Hypothesis], antennas: Modes, signal: float
    ) -> ComplexArray:
        geometry, symbols = self._geometry, self._of_gains.symbols

        def weigh(hypotheses, snapshots, model, earlier=None):
            groups = [
                Snapshots(geometry, snapshots[group], signal * antennas.signals[group].mean(), group.start == 0)
                for group in antennas.groups
            ]
            return Posterior(geometry, hypotheses, groups, model, self._favours_holding, earlier)

        snapshots = self._snapshots(raw)
        posterior = weigh(hypotheses, snapshots, self._of_gains)
        found = hypotheses[0]
        cut = 1 - geometry.window_shares(found.paths.delays)
        hazard = (
            self._interference
            and self._of_gains.extrapolates
            and (
                found.paths.powers
                @ (6 * cut * (1 - cut) * self._interference.slope_gain) ** 2
                * snapshots.size
                * signal
                > HAZARD * found.noise
            )
        )
        if self._interference and posterior.absorbed < MOST_ABSORBED and not hazard:
            for _ in range(PASSES):
                snapshots = self._interference(raw, posterior.channel(slice(symbols, None))).take(
                    geometry.first_ports, axis=2
                )
                posterior = weigh(posterior.likeliest(WEIGHED_AGAIN), snapshots, self._of_slopes, posterior)
        elif self._of_gains.positions > FITTED_ABOVE:
            posterior = weigh(posterior.likeliest(WEIGHED_AGAIN), snapshots, self._of_gains, posterior)

        channel = posterior.channel(slice(symbols))
        estimate = channel.of_paths(channel.delays >= geometry.receiver.earliest_labelled, geometry.subcarriers)
        estimate += channel.unresolved
        for member in posterior.members:
            hypothesis = member.hypothesis
            if (
                isinstance(hypothesis, PathHypothesis)
                and hypothesis.paths.found
                and member.weights.sum() > WORTH_SOFTENING
            ):
                estimate += self._search.faint_paths(member, hypothesis.paths, posterior.spectra, symbols)
        return estimate


def _mix(matrix: ComplexArray, values: ComplexArray) -> ComplexArray:
    """Apply a matrix along the first axis."""
    return (matrix @ values.reshape(len(values), -1)).reshape(values.shape)
