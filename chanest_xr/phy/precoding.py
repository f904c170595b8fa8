"""Precoders: matrices with orthonormal columns that map layers to transmit antennas, one for each bundle."""

from dataclasses import dataclass

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray

CODEBOOK_CHOICES = 4
"""The random numbers that pick one precoder from the codebook."""
_OVERSAMPLING = 4
_SECOND_BEAMS = 4
_TIE_BREAK = 1e-9
"""Relative to a channel's power. It settles which vectors stand for directions that the channel does not have."""


@dataclass(frozen=True)
class Precoding:
    """How a transmitter chooses its precoders."""

    kind: str
    """`random` or `eigen`."""
    layers: int
    bundle: int
    """The subcarriers that share a precoder. The last bundle may have fewer."""
    halves: int
    """2 if the antennas form two equal halves, such as two polarisations, and otherwise 1."""
    rows: int
    columns: int
    """The shape of a half."""
    held: bool = False
    """Whether every slot has the precoders of the first."""

    @property
    def antennas(self) -> int:
        return self.halves * self.rows * self.columns

    def from_codebook(self, choices: FloatArray) -> ComplexArray:
        """Return precoders, (..., antenna, layer), for numbers from 0 to 1 shaped (..., `CODEBOOK_CHOICES`).

        As in the Type I codebook (TS 38.214, 5.2.2.2.1), both halves send an oversampled DFT beam, and the second turns
        it by a co-phase. Two layers may share a beam with opposite co-phases; further layers take orthogonal beams.
        """
        along_row, along_column, co_phase, second_beam = np.moveaxis(choices, -1, 0)[..., None]
        steps = self._beam_steps(second_beam)
        by_column = _dft_beams(self.columns, along_row, steps % self.columns)
        by_row = _dft_beams(self.rows, along_column, steps // self.columns)
        beams = (by_row[..., None, :] * by_column[..., None, :, :]).reshape(*choices.shape[:-1], -1, self.layers)
        if self.halves == 2:
            quarter_turns = np.floor(co_phase * (4 if self.layers == 1 else 2)) + 2 * np.arange(self.layers)
            beams = np.concatenate([beams, beams * np.exp(0.5j * np.pi * quarter_turns)[..., None, :]], axis=-2)
        return beams / np.sqrt(self.antennas)

    def codebook(self) -> ComplexArray:
        """Return all that `from_codebook` gives, (precoder, antenna, layer), in the proportions in which it does."""
        counts = (
            _OVERSAMPLING * self.columns,
            _OVERSAMPLING * self.rows,
            4,
            min(_SECOND_BEAMS, self.rows * self.columns),
        )
        return self.from_codebook((np.indices(counts).reshape(CODEBOOK_CHOICES, -1).T + 0.5) / counts)

    def _beam_steps(self, second_beam: FloatArray) -> IntArray:
        """Return by how many orthogonal beams each layer's lies past the first layer's."""
        layers = np.arange(self.layers)
        if self.layers == self.halves == 2:
            return layers * (second_beam * min(_SECOND_BEAMS, self.rows * self.columns)).astype(np.int64)
        return layers // self.halves


def _dft_beams(elements: int, choice: FloatArray, steps: IntArray) -> ComplexArray:
    """Return the phases along one side of an array, (..., element, layer)."""
    beams = np.floor(choice * _OVERSAMPLING * elements) + _OVERSAMPLING * steps
    return np.exp(2j * np.pi * np.arange(elements)[:, None] * beams[..., None, :] / (_OVERSAMPLING * elements))


def eigen_precoders(covariances: ComplexArray, references: ComplexArray) -> ComplexArray:
    """Return the strongest eigenvectors, (..., antenna, layer), of HᴴH, (..., antenna, antenna).

    Each is turned to be in phase with its reference, which has the result's shape. So random references give random
    phases, whichever phase the eigenvalue solver returns.
    """
    antennas, layers = references.shape[-2:]
    powers = np.trace(covariances, axis1=-2, axis2=-1).real[..., None, None]
    _, vectors = np.linalg.eigh(covariances + _TIE_BREAK * powers * np.diag(np.linspace(1, 0, antennas)))
    strongest = vectors[..., : -layers - 1 : -1]
    alignments = np.sum(strongest.conj() * references, axis=-2)
    return strongest * (alignments / np.abs(alignments))[..., None, :]


@dataclass(frozen=True, eq=False)
class Precoders:
    """One slot's precoders."""

    matrices: ComplexArray
    """(sample, bundle, antenna, layer)."""
    width: int
    """The subcarriers of a bundle."""
    subcarriers: int

    @property
    def bundles(self) -> int:
        return self.matrices.shape[1]

    def split(self, values: ComplexArray) -> ComplexArray:
        """Return (sample, bundle, row, subcarrier in the bundle) from (sample, …, subcarrier). Zeros fill the last."""
        rows = values.reshape(len(values), -1, self.subcarriers)
        padded = np.zeros((*rows.shape[:2], self.bundles * self.width), values.dtype)
        padded[..., : self.subcarriers] = rows
        return padded.reshape(*rows.shape[:2], self.bundles, self.width).swapaxes(1, 2)

    def join(self, by_bundle: ComplexArray) -> ComplexArray:
        """Invert `split`, to (sample, row, subcarrier)."""
        samples, _, rows, _ = by_bundle.shape
        return by_bundle.swapaxes(1, 2).reshape(samples, rows, -1)[..., : self.subcarriers]

    def of_gains(self, gains: ComplexArray) -> ComplexArray:
        """Return what each layer sees in each bundle, (sample, bundle·layer, n), of (sample, antenna, n)."""
        samples, _, antennas, _ = self.matrices.shape
        return self.matrices.swapaxes(2, 3).reshape(samples, -1, antennas) @ gains

    def of_response(self, response: ComplexArray) -> ComplexArray:
        """Return (sample, layer, …, subcarrier) from (sample, antenna, …, subcarrier)."""
        return self._times(self.matrices.swapaxes(2, 3), response)

    def of_grid(self, grid: ComplexArray) -> ComplexArray:
        """Return what the antennas send, (sample, antenna, symbol, subcarrier), for a grid of layers."""
        return self._times(self.matrices, grid)

    def _times(self, matrices: ComplexArray, values: ComplexArray) -> ComplexArray:
        samples, count = values.shape[:2]
        products = matrices @ self.split(values).reshape(samples, self.bundles, count, -1)
        joined = self.join(products.reshape(samples, self.bundles, -1, self.width))
        return joined.reshape(samples, -1, *values.shape[2:])
