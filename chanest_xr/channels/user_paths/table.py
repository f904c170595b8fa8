"""A paths file in memory, whichever tool wrote it."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from chanest_xr.channels.source import MAX_PATH_DELAY_NS
from chanest_xr.channels.user_paths.files import BadPaths
from chanest_xr.draws import PHASES, Stream, bits
from chanest_xr.phy.profiles import rms_spread

_ELEMENTS_AT_ONCE = 250_000
_PROBES = 4
_PROBE_STEPS = 4096


class PositionPaths(NamedTuple):
    """The paths to one position, with a mean link power of one. The axes are those of `PathTable`'s arrays."""

    gains: ComplexArray
    delays_s: FloatArray
    doppler_hz: FloatArray
    angles_deg: FloatArray | None


@dataclass(frozen=True, eq=False)
class PathTable:
    """Every position of a file. Where there is no path, every array holds zero."""

    sha256: str
    gains: ComplexArray
    """(position, base station's antenna, user's antenna, path)."""
    delays_s: FloatArray
    """Shaped like the gains, or with one antenna at each end if all links share them."""
    doppler_hz: FloatArray
    """Shaped like the delays."""
    angles_deg: FloatArray | None = None
    """(position, 4, path): azimuth and zenith at the base station, then at the user. With them there is one link."""
    frequency_hz: float | None = None
    """The carrier at which the paths were traced, if the file says."""

    @cached_property
    def positions(self) -> IntArray:
        """Those that have a path."""
        return np.flatnonzero(self.link_power > 0)

    @cached_property
    def link_power(self) -> FloatArray:
        """Each position's sum of path powers, averaged over the links."""
        return self._by_blocks(lambda block: self._powers(block).sum(axis=3).mean(axis=(1, 2)))

    @cached_property
    def delay_spread_ns(self) -> FloatArray:
        """Each position's RMS delay spread, over the paths of all links."""
        return self._by_blocks(self._delay_spreads_ns)

    @cached_property
    def latest_delay_s(self) -> float:
        return float(self.delays_s.max())

    @cached_property
    def greatest_doppler_hz(self) -> FloatArray:
        """The size of each position's greatest shift."""
        return self._by_blocks(lambda block: np.abs(self.doppler_hz[block]).max(axis=(1, 2, 3)).astype(float))

    @cached_property
    def channel_ids(self) -> IntArray:
        """For each position, a number below 2⁵³ that copies of its channel share, in this file or in any other."""
        return self._by_blocks(self._channel_ids)

    @cached_property
    def channel_numbers(self) -> IntArray:
        """For each of `positions`, the number of its channel. They count up in the file's order, except at repeats."""
        _, firsts, which = np.unique(self.channel_ids[self.positions], return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[which]

    def paths_to(self, position: int) -> PositionPaths:
        used = np.flatnonzero(self.gains[position].any(axis=(0, 1)))
        return PositionPaths(
            self.gains[position][..., used].astype(complex) / np.sqrt(self.link_power[position]),
            self.delays_s[position][..., used],
            self.doppler_hz[position][..., used],
            None if self.angles_deg is None else self.angles_deg[position][:, used],
        )

    def references(self, positions: IntArray) -> np.ndarray:
        """Return a `PathsReference` for each position."""
        return np.fromiter((PathsReference(self, position) for position in positions.tolist()), object, len(positions))

    def _by_blocks(self, measure: Callable[[slice], np.ndarray]) -> np.ndarray:
        return np.concatenate([measure(block) for block in position_blocks(self.gains)])

    def _delay_spreads_ns(self, block: slice) -> FloatArray:
        powers = self._powers(block)
        delays_ns = np.broadcast_to(self.delays_s[block].astype(float) * 1e9, powers.shape).reshape(len(powers), -1)
        powers = powers.reshape(len(powers), -1)
        totals = powers.sum(axis=1, keepdims=True)
        return rms_spread(delays_ns, powers / np.where(totals > 0, totals, 1))

    def _powers(self, block: slice) -> FloatArray:
        gains = self.gains[block].astype(complex)
        return gains.real**2 + gains.imag**2

    def _channel_ids(self, block: slice) -> IntArray:
        """Hash what does not change with the order of the paths, their padding, or a factor that they all share."""
        gains = self.gains[block].astype(complex)
        is_path = gains != 0
        angles = () if self.angles_deg is None else self.angles_deg[block].swapaxes(0, 1)[:, :, None, None]
        links = np.arange(gains[0, ..., 0].size).reshape(*gains.shape[1:3], 1)
        routes = _hashed(self.delays_s[block], *angles, links)
        # The gains count through the sizes of a few sums with random phases, rounded so that scaling keeps them.
        size = np.sqrt(np.maximum(self.link_power[block] * links.size, np.finfo(float).tiny))
        weights = (PHASES[(routes >> 12 * probe) % len(PHASES)] for probe in range(_PROBES))
        probes = [np.round(np.abs(np.sum(gains * each, axis=(1, 2, 3))) / size * _PROBE_STEPS) for each in weights]
        # One or two paths leave too few ratios to tell channels apart, so their exact gains count too.
        is_sparse = is_path.any(axis=(1, 2)).sum(axis=1) < 3
        routes[is_sparse] ^= _hashed(gains[is_sparse].real, gains[is_sparse].imag)
        hashes = np.sum(routes, axis=(1, 2, 3), where=is_path) + _hashed(*probes)
        return (hashes >> 11).astype(np.int64)


def _hashed(*arrays: np.ndarray) -> IntArray:
    """Return 64 bits for each element, from arrays that broadcast. They count in single precision."""
    hashes = np.zeros((), np.uint64)
    for values in arrays:
        hashes = bits(0, Stream.POSITION, hashes + (values + 0).astype(np.float32).view(np.uint32))
    return hashes


@dataclass(slots=True, eq=False)
class PathsReference:
    """Stands for one position's paths in a sample's record. Sent to a worker, it takes only those along."""

    _held: PathTable | PositionPaths
    _position: int = 0

    def paths(self) -> PositionPaths:
        return self._held.paths_to(self._position) if isinstance(self._held, PathTable) else self._held

    def __reduce__(self) -> tuple[Any, ...]:
        return PathsReference, (self.paths(),)


def position_blocks(values: np.ndarray, count: int | None = None) -> Iterator[slice]:
    """Cut an array's positions, or `count` such positions, into runs that are small enough to copy."""
    step = max(1, _ELEMENTS_AT_ONCE // values[0].size)
    return (slice(start, start + step) for start in range(0, len(values) if count is None else count, step))


def content_hash(*arrays: np.ndarray) -> str:
    """Return a hash of a file's numbers in double precision, which is the same whichever format holds them."""
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(repr(values.shape).encode())
        for block in position_blocks(values):
            # Adding zero makes −0 equal 0.
            digest.update(np.ascontiguousarray(values[block] + 0, "<c16" if values.dtype.kind == "c" else "<f8").data)
    return digest.hexdigest()


def refuse_where(bad: BoolArray, name: str, values: np.ndarray, cause: str) -> None:
    """Refuse a file's array if any element is bad, and name the first."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        raise BadPaths(f"{name}[{', '.join(map(str, index))}] is {values[index]:g}, {cause}.")


def refuse_bad_paths(name: str, values: np.ndarray, valid: BoolArray) -> None:
    refuse_where(valid & ~np.isfinite(values), name, values, "but that is a valid path, so it must be a finite number")


def refuse_bad_delays(name: str, delays_s: FloatArray, valid: BoolArray) -> None:
    refuse_bad_paths(name, delays_s, valid)
    refuse_where(valid & (delays_s < 0), name, delays_s, "but that is a valid path, so its delay cannot be negative")
    refuse_where(
        valid & (delays_s > MAX_PATH_DELAY_NS * 1e-9),
        name,
        delays_s,
        f"which looks like nanoseconds or microseconds. Delays are in seconds, up to {MAX_PATH_DELAY_NS * 1e-9:g}",
    )
