"""Recipes as datasets hold them. One may be of another version of a channel source, or of one that is not installed."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from chanest_xr.channels import NAMED_PROFILES, SOURCE_SETTINGS, ChannelRecipe, ChannelSource, Scenarios, source_of
from chanest_xr.errors import RecipeError
from chanest_xr.phy.paths import Paths
from chanest_xr.recipe.model import Recipe
from chanest_xr.recipe.sections import CustomProfile, Scenario, taps_of

GIVEN_PROFILE = "given"
"""The profile of samples whose channels a user gave as frequency responses."""


class _AbsentSource(ChannelSource):
    """Stands in for a source that is not here, so that its samples keep their grid and pilots."""

    settings = frozenset(SOURCE_SETTINGS)
    conditions: tuple[str, ...] = ("delay_spread",)

    def __init__(self, recipe: ChannelRecipe, name: str) -> None:
        super().__init__(recipe, name)
        if name == GIVEN_PROFILE:
            self.settings = frozenset()
            self.conditions = ("delay_spread", "doppler", "speed")

    def draw(self, scenarios: Scenarios) -> Paths:
        raise RecipeError(f"There is no source of the profile {self.name}.")

    @property
    def latest_delay_ns(self) -> float:
        return 0.0

    @property
    def doppler_bounds_hz(self) -> tuple[float, float]:
        return super().doppler_bounds_hz if self.settings else (0.0, 0.0)


class _StoredScenario(Scenario):
    profiles: tuple[str | CustomProfile, ...] = Scenario().profiles


class StoredRecipe(Recipe):  # type: ignore[metaclass]
    """The recipe of data that this installation would not make alike. It keeps that data's fingerprint."""

    scenario: _StoredScenario = _StoredScenario()
    made_with: tuple[tuple[str, int], ...] = Field((), exclude=True)
    """Its `versions`, as pairs."""

    @property
    def versions(self) -> dict[str, int]:
        return dict(self.made_with)

    @property
    def absent_profiles(self) -> list[str]:
        return [name for name in self.scenario.profiles if isinstance(name, str) and name not in NAMED_PROFILES]

    def sources_for(self, channels: ChannelRecipe) -> Mapping[str, ChannelSource]:
        if not self.absent_profiles:
            return super().sources_for(channels)
        sources = [
            _AbsentSource(channels, str(given))
            if given in self.absent_profiles
            else source_of(channels, given if isinstance(given, str) else taps_of(given))
            for given in self.scenario.profiles
        ]
        return {source.name: source for source in sources}

    def today(self) -> Recipe:
        """Return the same settings with today's versions. They give other data, under another fingerprint."""
        return Recipe.from_dict(self.to_dict(), self.name)


def stored_recipe(settings: Mapping[str, Any], versions: Mapping[str, int]) -> Recipe:
    """Return a dataset's recipe. It is a plain `Recipe` if this installation has its sources, in those versions."""
    stored = StoredRecipe.from_dict({**settings, "made_with": tuple(versions.items())}, "the dataset's recipe")
    assert isinstance(stored, StoredRecipe)
    if stored.absent_profiles:
        return stored
    today = stored.today()
    return today if today.versions == stored.versions else stored


def version_note(recipe: Recipe) -> str | None:
    """Return what a title says of data that this version would make differently."""
    if not isinstance(recipe, StoredRecipe) or recipe.absent_profiles:
        return None
    today = recipe.today().versions
    is_later = any(version > today.get(name, 1) for name, version in recipe.made_with)
    return "made by another version" if is_later else "made by an earlier version"


def why_not_reproducible(recipe: Recipe) -> str | None:
    """Return why a dataset's samples cannot be simulated again here. Every earlier rule for splits still can be."""
    if not isinstance(recipe, StoredRecipe):
        return None
    if GIVEN_PROFILE in recipe.absent_profiles:
        return "its channels were given to from_channels, and no recipe makes them"
    if recipe.absent_profiles:
        return f"the source of the profile {recipe.absent_profiles[0]} is not installed"
    for name, source in recipe.sources.items():
        if (version := recipe.versions.get(name, 1)) != source.version:
            return (
                f"it was {version_note(recipe)}, with version {version} of the channel source {name}. "
                f"This one has version {source.version}, which gives other channels"
            )
    return None


def to_simulate(recipe: Recipe) -> Recipe:
    """Return a dataset's own recipe, or today's if the version that it needs is gone."""
    if isinstance(recipe, StoredRecipe) and not recipe.absent_profiles and why_not_reproducible(recipe):
        return recipe.today()
    return recipe
