"""The one table of a dataset's tensors, conditions and other coordinates.

Coordinates, draws, selection, side information and breakdowns all follow it. So a new condition is one row here, and
either its key in `recipe/sections.py` or the channel source that gives it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Field:
    """A named array of a Dataset."""

    name: str
    long_name: str
    units: str | None = None
    dims: tuple[str, ...] = ("sample",)

    @property
    def attrs(self) -> dict[str, str]:
        return {"long_name": self.long_name} | ({"units": self.units} if self.units else {})


@dataclass(frozen=True)
class Condition(Field):
    """Something that holds for one sample, and that samples can be selected and results broken down by."""

    categorical: bool = False
    """Whether its values are labels or flags, and not amounts."""
    setting: str | None = None
    """The recipe's key from which it is drawn."""
    flag: bool = False
    """Whether it is true or false."""


def _by_name(*fields: Field) -> dict[str, Field]:
    return {field.name: field for field in fields}


_GRID = ("subcarrier", "symbol")
TENSORS = _by_name(
    Field("h_input", "receiver's channel estimate", dims=(*_GRID, "channel", "sample")),
    Field("h_true", "true channel", dims=(*_GRID, "channel", "sample")),
    Field("h_pilot", "received value over sent pilot", dims=("pilot", "channel", "sample")),
    Field("y_received", "received grid", dims=(*_GRID, "rx_channel", "sample")),
    Field("x_sent", "sent grid, data and pilots", dims=(*_GRID, "tx_channel", "sample")),
)
COORDINATES = _by_name(
    Field("sample", "sample index"),
    Field("subcarrier", "subcarrier index", dims=("subcarrier",)),
    Field("symbol", "OFDM symbol index", dims=("symbol",)),
    Field("slot", "slot number", dims=("symbol",)),
    Field("time", "time of the symbol's label", "s", dims=("symbol",)),
    Field("tx", "transmit layer", dims=("channel",)),
    Field("rx", "receive antenna", dims=("channel",)),
    Field("part", "part of the complex value", dims=("channel",)),
    Field("rx_antenna", "receive antenna", dims=("rx_channel",)),
    Field("rx_part", "part of the complex value", dims=("rx_channel",)),
    Field("tx_antenna", "transmit layer", dims=("tx_channel",)),
    Field("tx_part", "part of the complex value", dims=("tx_channel",)),
    Field("pilot_subcarrier", "subcarrier of the pilot", dims=("pilot", "channel")),
    Field("pilot_value", "sent pilot", dims=("pilot", "channel")),
    Field("pilot_symbol", "OFDM symbol of the pilot", dims=("pilot",)),
    Condition("snr", "SNR", "dB"),
    Condition("delay_spread", "delay spread", "ns"),
    Condition("doppler", "Doppler", "Hz"),
    Condition("speed", "speed", "m/s"),
    Condition("travel_azimuth", "direction of travel", "degree"),
    Condition("profile", "delay profile", categorical=True),
    Condition("mimo_correlation", "antenna correlation", categorical=True),
    Condition("frequency_offset", "frequency offset", "Hz", setting="impairments.frequency_offset_hz"),
    Condition("timing_error", "timing error", "samples", setting="impairments.timing_error_samples"),
    Condition("inr", "INR", "dB", setting="interferer.inr_db"),
    Condition("line_of_sight", "line of sight", categorical=True, flag=True),
    Condition("indoor", "user is indoors", categorical=True, flag=True),
    Condition("distance", "distance from the base station", "m"),
    Condition("path_gain", "path gain", "dB"),
    Field("position", "position in the paths file"),
    Field("channel_id", "hash of the position's paths"),
    Field("split", "split"),
    Field("seed", "seed of the sample"),
    Field("nmse", "linear NMSE of the input", "1"),
    Field("correlation", "correlation of the input with the true channel", "1"),
    Condition("timing_offset", "receiver's timing offset", "samples"),
    Field("recipe", "recipe of the sample, as JSON"),
    Field("checksum", "checksum of the sample"),
)
FIELDS = TENSORS | COORDINATES
CONDITIONS = {name: field for name, field in COORDINATES.items() if isinstance(field, Condition)}
IMPAIRMENTS = [name for name, condition in CONDITIONS.items() if (condition.setting or "").startswith("impairments.")]
"""The conditions that are zero unless a recipe sets them."""
