"""The sources of channels: one file each, behind `ChannelSource`."""

from chanest_xr.channels.registry import NAMED_PROFILES, source_of
from chanest_xr.channels.source import MAX_PATH_DELAY_NS, SOURCE_SETTINGS, ChannelRecipe, ChannelSource, Scenarios

__all__ = [
    "MAX_PATH_DELAY_NS",
    "NAMED_PROFILES",
    "SOURCE_SETTINGS",
    "ChannelRecipe",
    "ChannelSource",
    "Scenarios",
    "source_of",
]
