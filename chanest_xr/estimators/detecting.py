"""The standard equaliser and demapper, for receivers of one's own."""

import numpy as np
from numpy.typing import ArrayLike

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.errors import DataError
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.phy.demapping import data_order, demap
from chanest_xr.phy.equalization import Equalizer, standard_equalizer


def equalizer_for(grid: Grid, kind: str | None = None) -> Equalizer:
    """Return the equaliser `mmse` or `irc`. The default is `irc` if there is an interferer."""
    default = "irc" if grid.interferer else "mmse"
    if kind not in (None, "mmse", "irc"):
        raise DataError(f"The equalizer is {kind!r}, but must be 'mmse' or 'irc'.")
    return standard_equalizer(grid.require_frame(), kind or default)


def detect(
    observation: Observation, channel: ComplexArray, snr_db: ArrayLike, equalizer: str | None = None
) -> FloatArray:
    """Equalise the received grid with a channel estimate, and return the LLRs by which that estimate would be scored.

    Parameters
    ----------
    observation
        It must hold the received grid, so the estimator needs `needs_received = True`.
    channel : (sample, rx, tx, subcarrier, symbol)
    snr_db : a number, or (sample,)
        The thermal noise has the variance 10^(−snr_db/10). The equaliser measures interference and the estimate's
        error itself, so a value that is too high does less harm than one that is too low.
    equalizer
        `mmse` or `irc`. The default is `irc` if there is an interferer.

    Returns
    -------
    (sample, layer, subcarrier, symbol, bit)
        log(P(0)/P(1)) of the bits of TS 38.211, and zero where there is no data. For OTFS the grid is (delay, Doppler).
    """
    grid, received = observation.grid, observation.received
    channel, snr_db = np.asarray(channel), np.asarray(snr_db, float)
    if channel.shape != (len(observation), *grid.shape):
        raise DataError(
            f"The channel is shaped {channel.shape}, but must be {(len(observation), *grid.shape)}: "
            "(sample, rx, tx, subcarrier, symbol)."
        )
    if snr_db.shape not in [(), (len(observation),)] or np.isnan(snr_db).any():
        raise DataError(f"snr_db must be one number, or one for each of the {len(observation)} samples.")
    equalize = equalizer_for(grid, equalizer)
    streams = []
    for y, h, snr in zip(received, channel, np.broadcast_to(snr_db, len(observation)), strict=True):
        equalized = equalize(y.mT, h.mT, 10 ** (-snr / 10))
        streams.append(demap(equalized.unbiased, equalized.variances, grid.payload))
    return data_order(grid.require_frame()).on_grid(np.array(streams))
