"""Which source draws which profile. A new source is one line in `NAMED_PROFILES`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from chanest_xr.channels.cdl import ClusteredDelayLine
from chanest_xr.channels.source import ChannelRecipe, ChannelSource
from chanest_xr.channels.system_level import SYSTEM_LEVEL_NAMES, SystemLevel
from chanest_xr.channels.tdl import Awgn, TappedDelayLine
from chanest_xr.channels.user_paths.source import DescribedPaths, user_paths_source
from chanest_xr.phy.profiles import CDL_NAMES, FIXED_NAMES, TDL_NAMES, Profile

NAMED_PROFILES: dict[str, Callable[[ChannelRecipe, str], ChannelSource]] = {
    **dict.fromkeys(TDL_NAMES, TappedDelayLine),
    **dict.fromkeys(CDL_NAMES, ClusteredDelayLine),
    **dict.fromkeys(FIXED_NAMES, TappedDelayLine),
    **dict.fromkeys(SYSTEM_LEVEL_NAMES, SystemLevel),
    "AWGN": Awgn,
}


@lru_cache(maxsize=256)
def _source(kind: Callable[[ChannelRecipe, Any], ChannelSource], recipe: ChannelRecipe, given: Any) -> ChannelSource:
    return kind(recipe, given)


def source_of(recipe: ChannelRecipe, given: str | Profile | DescribedPaths) -> ChannelSource:
    """Return the source of a named profile, of a user's taps or of a paths file. It is made once, for its tables."""
    if isinstance(given, str):
        return _source(NAMED_PROFILES[given], recipe, given)
    return _source(TappedDelayLine if isinstance(given, Profile) else user_paths_source, recipe, given)
