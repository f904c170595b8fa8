"""Tapped delay lines (TR 38.901, 7.7.2): 3GPP's profiles and users' own."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.channels.source import (
    ChannelRecipe,
    ChannelSource,
    JakesPrior,
    ProfileSource,
    Scenarios,
    line_of_sight_phasors,
)
from chanest_xr.draws import Stream, complex_normal, positions
from chanest_xr.phy.antennas import LEVELS, side_correlation, square_root
from chanest_xr.phy.paths import Paths, jakes_cosines
from chanest_xr.phy.profiles import LINE_OF_SIGHT_DOPPLER, Profile, standard_profile

MAX_RAY_AMPLITUDES = 2**23
"""Paths times links times rays of one sample."""


class _RayTables(NamedTuple):
    positions: IntArray
    """Where the scattered rays are drawn, (tx, rx, path·ray)."""
    powers: FloatArray
    """Their mean powers, (path·ray,)."""
    cosines: FloatArray
    """Each ray's share of the Doppler, and then that of the line of sight, if there is one."""


class TappedDelayLine(ProfileSource):
    """Each tap is a sum of rays with Gaussian amplitudes, from directions that give it Jakes' spectrum."""

    links_have_equal_power = True

    def __init__(self, recipe: ChannelRecipe, given: str | Profile) -> None:
        profile = standard_profile(given) if isinstance(given, str) else given
        super().__init__(recipe, profile, frozenset({"antennas.correlation"}))
        phase = 0.0 if recipe.line_of_sight_phase == "zero" else None
        self.prior = JakesPrior(self.delay_profile, recipe.link_power, phase)
        self._tables_by_rays: dict[int, _RayTables] = {}

    def objections(self) -> dict[str, str]:
        antennas = self.recipe.antennas
        taps = len(self.delay_profile.powers) * antennas.tx * antennas.rx
        rays = int(self.recipe.ray_count(self.doppler_bounds_hz[1]))
        if taps * rays <= MAX_RAY_AMPLITUDES:
            return {}
        return {
            "frame": f"spans {self.recipe.slots_spanned} slots, for which each of {self.name}'s {taps:,} taps, counted "
            f"over all links, needs {rays:,} rays. A sample may have {MAX_RAY_AMPLITUDES:,} rays in all. "
            "Shorten the frame, or lower the Doppler or the number of antennas."
        }

    def draw(self, scenarios: Scenarios) -> Paths:
        numerology = self.recipe.numerology
        (rays,) = set(self.recipe.ray_count(scenarios["doppler"]).tolist())
        tables = self._tables(rays)
        independent = complex_normal(scenarios["seed"], Stream.FADING, tables.positions, tables.powers)
        scattered = self._correlate(independent, scenarios["mimo_correlation"])

        samples, paths = len(scenarios), len(self.delay_profile.powers)
        links = self.recipe.antennas.tx * self.recipe.antennas.rx
        amplitudes = np.empty((samples, paths, links, len(tables.cosines)), complex)
        amplitudes[..., :rays] = scattered.reshape(samples, -1, paths, rays).swapaxes(1, 2)
        if len(tables.cosines) > rays:
            amplitudes[..., rays] = self._line_of_sight(scenarios["seed"])[..., None]
        shifts = np.multiply.outer(scenarios["doppler"] / numerology.sample_rate_hz, tables.cosines)
        return Paths(self.delays(scenarios), amplitudes, shifts[:, None])

    def _tables(self, rays: int) -> _RayTables:
        if rays not in self._tables_by_rays:
            profile, antennas = self.delay_profile, self.recipe.antennas
            drawn_at = positions(Stream.FADING, tx=antennas.tx, rx=antennas.rx, path=len(profile.powers), ray=rays)
            powers = np.repeat(profile.powers * ~profile.line_of_sight / rays, rays)
            direct = [LINE_OF_SIGHT_DOPPLER] if profile.line_of_sight.any() else []
            cosines = np.append(jakes_cosines(rays), direct)
            self._tables_by_rays[rays] = _RayTables(drawn_at.reshape(antennas.tx, antennas.rx, -1), powers, cosines)
        return self._tables_by_rays[rays]

    @cached_property
    def _mixing(self) -> tuple[FloatArray, FloatArray]:
        """For each of the recipe's levels, what correlates the transmit antennas, and what the receive antennas."""
        antennas = self.recipe.antennas
        transmit, receive = zip(*(LEVELS[level] for level in antennas.correlation), strict=True)
        return (
            np.array([square_root(side_correlation(antennas.tx, outermost)) for outermost in transmit]),
            np.array([square_root(side_correlation(antennas.rx, outermost)) for outermost in receive]),
        )

    def _correlate(self, amplitudes: ComplexArray, levels: IntArray) -> ComplexArray:
        """Give amplitudes shaped (sample, tx, rx, n) the Kronecker correlation of each sample's level."""
        samples, tx, rx, _ = amplitudes.shape
        across_tx, across_rx = self._mixing
        parts = amplitudes.view(np.float64)
        if rx > 1:
            parts = across_rx[levels, None] @ parts
        if tx > 1:
            parts = across_tx[levels] @ parts.reshape(samples, tx, -1)
        return parts.view(np.complex128)

    def _line_of_sight(self, seeds: IntArray) -> ComplexArray:
        """Return the direct ray's amplitude, (sample, path). It is the same on every link."""
        profile = self.delay_profile
        return line_of_sight_phasors(self.recipe, seeds)[:, None] * np.sqrt(profile.powers * profile.line_of_sight)


class Awgn(ChannelSource):
    """No fading: every link has a gain of one."""

    settings = frozenset()
    conditions = ("delay_spread", "doppler", "speed")
    links_have_equal_power = True
    latest_delay_ns = 0.0
    doppler_bounds_hz = (0.0, 0.0)

    def __init__(self, recipe: ChannelRecipe, name: str) -> None:
        super().__init__(recipe, name)
        self.delay_profile = Profile(name, np.zeros(1), np.ones(1), np.ones(1, bool), delays_ns=np.zeros(1))
        self.prior = JakesPrior(self.delay_profile, recipe.link_power, line_of_sight_phase=0.0)

    def draw_conditions(self, scenarios: Scenarios) -> dict[str, np.ndarray | float]:
        return {"line_of_sight": True, **dict.fromkeys(self.conditions, 0.0)}

    def draw(self, scenarios: Scenarios) -> Paths:
        samples, links = len(scenarios), self.recipe.antennas.tx * self.recipe.antennas.rx
        return Paths(np.zeros((samples, 1)), np.ones((samples, 1, links, 1), complex), np.zeros((samples, 1, 1)))
