"""Channels from a user's paths. Each sample's record brings its own, so drawing them needs no file."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from typing import Protocol

import numpy as np

from chanest_xr.arrays import FloatArray
from chanest_xr.channels.rays import doppler_shares
from chanest_xr.channels.source import GEOMETRY_SETTINGS, MOTION_SETTINGS, ChannelRecipe, ChannelSource, Scenarios
from chanest_xr.channels.user_paths.table import PathTable, PositionPaths, position_blocks
from chanest_xr.phy.antennas import direction
from chanest_xr.phy.paths import Paths

PATHS_PROFILE = "paths"
"""What the coordinate `profile` says of these samples."""
PATHS_FIELD = "paths"
"""The field of a sample's record that holds its `PathsReference`."""
_SETTINGS = frozenset({"scenario.base_stations"})


class DescribedPaths(Hashable, Protocol):
    """What a recipe records of a paths file."""

    latest_delay_ns: float
    greatest_doppler_hz: float
    antennas: tuple[int, int] | None
    frequency_ghz: float | None

    @property
    def name(self) -> str: ...

    def open(self) -> PathTable: ...


def user_paths_source(recipe: ChannelRecipe, file: DescribedPaths) -> ChannelSource:
    return _PathsWithDirections(recipe, file) if file.antennas is None else _PathsBetweenAntennas(recipe, file)


class _UserPaths(ChannelSource):
    conditions: tuple[str, ...] = ("path_gain", "delay_spread", "doppler")

    def __init__(self, recipe: ChannelRecipe, file: DescribedPaths) -> None:
        super().__init__(recipe, PATHS_PROFILE)
        self._file = file

    @property
    def latest_delay_ns(self) -> float:
        return self._file.latest_delay_ns

    def draw(self, scenarios: Scenarios) -> Paths:
        channels = [
            self._between_antennas(scenarios[row : row + 1], reference.paths())
            for row, reference in enumerate(scenarios[PATHS_FIELD])
        ]
        rate = self.recipe.numerology.sample_rate_hz
        amplitudes = self._stack([channel.gains for channel in channels], complex)
        delays = self._stack([channel.delays_s for channel in channels], float) * rate
        shifts = self._stack([channel.doppler_hz for channel in channels], float) / rate
        if delays.shape[-1] == 1:
            return Paths(delays[..., 0], amplitudes[..., None], shifts)
        return Paths(delays, amplitudes[..., None], shifts[..., None])

    def draw_conditions(self, scenarios: Scenarios) -> dict[str, np.ndarray | float]:
        table, positions = self._file.open(), scenarios["position"]
        return {
            "path_gain": 10 * np.log10(table.link_power[positions]),
            "delay_spread": table.delay_spread_ns[positions],
            **self._motion(scenarios, table),
        }

    @abstractmethod
    def _between_antennas(self, scenario: Scenarios, paths: PositionPaths) -> PositionPaths:
        """Return one sample's paths with the gains and shifts of the recipe's links."""

    @abstractmethod
    def _motion(self, scenarios: Scenarios, table: PathTable) -> dict[str, FloatArray]:
        """Return the samples' Doppler, and their speed if the recipe does not set it."""

    def _stack(self, channels: list[np.ndarray], dtype: type) -> np.ndarray:
        """Return (sample, path, link), padded with zeros, from each (base station's antenna, user's antenna, path)."""
        links = channels[0][..., 0].size
        stacked = np.zeros((len(channels), max(values.shape[-1] for values in channels), links), dtype)
        for row, values in zip(stacked, channels, strict=True):
            by_end = values if self.recipe.antennas.direction == "downlink" else values.swapaxes(0, 1)
            row[: values.shape[-1]] = by_end.reshape(links, -1).T
        return stacked


class _PathsBetweenAntennas(_UserPaths):
    """The file gives each link's gains and Doppler shifts."""

    settings = _SETTINGS
    conditions = (*_UserPaths.conditions, "speed")

    @property
    def doppler_bounds_hz(self) -> tuple[float, float]:
        return 0.0, self._file.greatest_doppler_hz

    def objections(self) -> dict[str, str]:
        file, antennas, limit = self._file, self.recipe.antennas, self.recipe.numerology.spacing_hz / 2
        assert file.antennas is not None
        at_transmitter, at_receiver = file.antennas
        tx, rx = (at_transmitter, at_receiver) if antennas.direction == "downlink" else (at_receiver, at_transmitter)
        if (antennas.tx, antennas.rx) != (tx, rx):
            return {
                "antennas": f"has tx {antennas.tx} and rx {antennas.rx}, but the array a of {file.name} has "
                f"{at_transmitter} antennas at each transmitter and {at_receiver} at each receiver. "
                f"For the {antennas.direction}, set antennas.tx to {tx} and antennas.rx to {rx}."
            }
        if file.greatest_doppler_hz > limit:
            return {
                "scenario.paths": f"is {file.name}, whose array doppler reaches {file.greatest_doppler_hz:g} Hz, but "
                f"may reach only half the subcarrier spacing, {limit:g} Hz. Raise carrier.subcarrier_spacing_khz."
            }
        return {}

    def _motion(self, scenarios: Scenarios, table: PathTable) -> dict[str, FloatArray]:
        doppler = table.greatest_doppler_hz[scenarios["position"]]
        return {"doppler": doppler, "speed": doppler * self.recipe.wavelength_m}

    def _between_antennas(self, scenario: Scenarios, paths: PositionPaths) -> PositionPaths:
        return paths


class _PathsWithDirections(_UserPaths):
    """The file gives each path's directions. The recipe's arrays and motion make the links and the shifts."""

    settings = _SETTINGS | MOTION_SETTINGS | GEOMETRY_SETTINGS

    @property
    def doppler_bounds_hz(self) -> tuple[float, float]:
        return 0.0, self.recipe.doppler_bounds_hz[1]

    def objections(self) -> dict[str, str]:
        file, frequency_ghz = self._file, self.recipe.frequency_ghz
        if file.frequency_ghz and abs(frequency_ghz / file.frequency_ghz - 1) > 0.01:
            traced = f"{file.name} was traced at {file.frequency_ghz:g} GHz"
            return {"carrier.frequency_ghz": f"is {frequency_ghz:g}, but {traced}. Set it to that."}
        reason = f"but the paths of {file.name} already hold one antenna's polarisation and pattern. Remove it."
        for side, array in [("tx", self.recipe.antennas.tx_array), ("rx", self.recipe.antennas.rx_array)]:
            if len(array.slants_deg) > 1:
                return {f"antennas.{side}_array.polarization": f"is dual, {reason}"}
            if array.directional:
                return {f"antennas.{side}_array.element": f"is 3gpp, {reason}"}
        return {}

    def _shifts_hz(self, scenarios: Scenarios, angles_deg: FloatArray) -> FloatArray:
        """Return each path's Doppler shift, (sample, path), from angles shaped (sample, 4, path)."""
        shares = doppler_shares(self.recipe, scenarios, _directions(angles_deg[:, 2:]))
        return shares * (scenarios["speed"] / self.recipe.wavelength_m)[:, None]

    def _motion(self, scenarios: Scenarios, table: PathTable) -> dict[str, FloatArray]:
        assert table.angles_deg is not None
        doppler = np.empty(len(scenarios))
        for block in position_blocks(table.angles_deg, len(scenarios)):
            positions = scenarios["position"][block]
            shifts = self._shifts_hz(scenarios[block], table.angles_deg[positions])
            doppler[block] = np.max(np.abs(shifts), axis=1, where=table.gains[positions, 0, 0] != 0, initial=0)
        return {"doppler": doppler}

    def _between_antennas(self, scenario: Scenarios, paths: PositionPaths) -> PositionPaths:
        assert paths.angles_deg is not None
        # As in DeepMIMO, both arrays are numbered from their first element toward +y, and then toward +z.
        base_station, user = (replace(array, facing=1) for array in self.recipe.antennas.base_station_and_user)
        departing = base_station.steering(_directions(paths.angles_deg[:2]), centred=False)
        arriving = user.steering(_directions(paths.angles_deg[2:]), centred=False)
        gains = paths.gains * departing[:, None] * arriving
        return PositionPaths(gains, paths.delays_s, self._shifts_hz(scenario, paths.angles_deg[None])[None], None)


def _directions(angles_deg: FloatArray) -> FloatArray:
    """Return unit vectors, (..., path, 3), from azimuth and zenith, (..., 2, path)."""
    return direction(*np.moveaxis(np.radians(angles_deg, dtype=float), -2, 0))
