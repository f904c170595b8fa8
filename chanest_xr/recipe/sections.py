"""The sections of a recipe, with their defaults and limits."""

from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import AfterValidator as Then
from pydantic import BeforeValidator as Read
from pydantic import model_validator

from chanest_xr.channels import MAX_PATH_DELAY_NS, NAMED_PROFILES
from chanest_xr.phy.antennas import AntennaArray
from chanest_xr.phy.correlation import LEVELS
from chanest_xr.phy.profiles import SCALABLE_NAMES, TDL_NAMES, Profile, custom_profile
from chanest_xr.recipe.distributions import Distribution, Span, distribution
from chanest_xr.recipe.paths_file import PathsFile, read_paths_file
from chanest_xr.recipe.readers import (
    Refusal,
    Section,
    distinct,
    integer,
    list_of,
    number,
    one_line,
    one_of,
    refuse,
    show,
)

MAX_PATHS = 256
MAX_TX = 8
MAX_RX = 64
MAX_LINKS = 256
MAX_PROFILES = 100


class Carrier(Section):
    frequency_ghz: Annotated[float, Read(number(0.5, 100, "GHz"))] = 7.0
    subcarrier_spacing_khz: Annotated[int, Read(one_of(15, 30, 60, 120))] = 60
    resource_blocks: Annotated[int, Read(integer(1, 275))] = 51
    cell_id: Annotated[int, Read(integer(0, 1007))] = 2
    cyclic_prefix: Annotated[str, Read(one_of("normal", "extended"))] = "normal"

    @model_validator(mode="after")
    def _prefix_exists(self) -> Self:
        if self.cyclic_prefix == "extended" and self.subcarrier_spacing_khz != 60:
            raise Refusal(
                f"is extended, but that exists only at 60 kHz, not {self.subcarrier_spacing_khz}. "
                "Set it to normal, or set carrier.subcarrier_spacing_khz to 60.",
                "cyclic_prefix",
            )
        return self


class Dmrs(Section):
    type: Annotated[int, Read(one_of(1, 2))] = 2
    first_symbol: Annotated[int, Read(one_of(2, 3))] = 2
    length: Annotated[int, Read(one_of(1, 2))] = 1
    additional_positions: Annotated[int, Read(one_of(0, 1, 2, 3))] = 1
    ports: Annotated[tuple[int, ...] | None, Read(distinct(list_of(integer(0, 11), MAX_TX)))] = None

    @model_validator(mode="after")
    def _positions_exist(self) -> Self:
        if self.length == 2 and self.additional_positions > 1:
            raise Refusal(
                f"is {self.additional_positions}, but double-symbol DM-RS allows only 0 or 1. "
                "Lower it, or set dmrs.length to 1.",
                "additional_positions",
            )
        if self.additional_positions == 3 and self.first_symbol == 3:
            raise Refusal(
                "is 3, but with dmrs.first_symbol 3 only 0, 1 or 2 are allowed. Lower it, or start at symbol 2.",
                "additional_positions",
            )
        return self


class Comb(Section):
    """Pilots on every `subcarrier_step`-th subcarrier of some symbols, in place of DM-RS."""

    symbols: Annotated[tuple[int, ...], Read(distinct(list_of(integer(0, 13), 14))), Then(lambda s: tuple(sorted(s)))]
    subcarrier_step: Annotated[int, Read(integer(1, 3300))]


class Array(Section):
    """A uniform linear or planar array. Its columns follow from the number of antennas, if they are not given."""

    rows: Annotated[int, Read(integer(1, MAX_RX))] = 1
    columns: Annotated[int | None, Read(integer(1, MAX_RX))] = None
    polarization: Annotated[str, Read(one_of("single", "dual"))] = "single"
    spacing_wavelengths: Annotated[float, Read(number(0.01, 100, "wavelengths"))] = 0.5
    element: Annotated[str, Read(one_of("isotropic", "3gpp"))] = "isotropic"

    @property
    def polarizations(self) -> int:
        return 2 if self.polarization == "dual" else 1

    def holding(self, antennas: int, *, at_user: bool) -> AntennaArray:
        """Return the array of so many antennas. The base station's faces azimuth 0, and the user's 180°."""
        crossed = (0, 90) if at_user else (45, -45)
        return AntennaArray(
            rows=self.rows,
            columns=antennas // (self.rows * self.polarizations),
            spacing_wavelengths=self.spacing_wavelengths,
            slants_deg=crossed if self.polarization == "dual" else (0,),
            facing=-1 if at_user else 1,
            directional=self.element == "3gpp",
        )


class Antennas(Section):
    tx: Annotated[int, Read(integer(1, MAX_TX))] = 1
    rx: Annotated[int, Read(integer(1, MAX_RX))] = 1
    direction: Annotated[str, Read(one_of("downlink", "uplink"))] = "downlink"
    link_power: Annotated[str, Read(one_of("one", "shared"))] = "one"
    correlation: Annotated[tuple[str, ...], Read(list_of(one_of(*LEVELS)))] = tuple(LEVELS)
    tx_array: Array | None = None
    rx_array: Array | None = None

    @property
    def mean_link_power(self) -> float:
        return 1 / self.rx if self.link_power == "shared" else 1.0

    @model_validator(mode="after")
    def _not_too_many_links(self) -> Self:
        if self.tx * self.rx > MAX_LINKS:
            raise Refusal(
                f"is {self.rx}, which with the {self.tx} of antennas.tx makes {self.tx * self.rx} links, "
                f"but there may be at most {MAX_LINKS}. Lower either.",
                "rx",
            )
        return self

    @model_validator(mode="after")
    def _arrays_hold_the_antennas(self) -> Self:
        for side, count, array in [("tx", self.tx, self.tx_array), ("rx", self.rx, self.rx_array)]:
            if array is None:
                continue
            per_column = array.rows * array.polarizations
            if count % per_column or array.columns not in (None, count // per_column):
                raise Refusal(
                    f"has {array.rows} rows × {array.columns or 'any'} columns × {array.polarizations} polarizations, "
                    f"which cannot make the {count} of antennas.{side}. Their product must equal it.",
                    f"{side}_array",
                )
        return self


class CustomProfile(Section):
    """A user's taps. `delays` are scaled to each sample's delay spread, and `delays_ns` are not."""

    name: Annotated[str, Read(one_line)]
    delays: Annotated[tuple[float, ...] | None, Read(list_of(number(0, 1e6), MAX_PATHS))] = None
    delays_ns: Annotated[tuple[float, ...] | None, Read(list_of(number(0, MAX_PATH_DELAY_NS, "ns"), MAX_PATHS))] = None
    powers_db: Annotated[tuple[float, ...], Read(list_of(number(-100, 100, "dB"), MAX_PATHS))]
    k_factor_db: Annotated[float | None, Read(number(-100, 100, "dB"))] = None

    @model_validator(mode="after")
    def _describes_paths(self) -> Self:
        delays = self.delays or self.delays_ns
        if delays is None or (self.delays and self.delays_ns):
            raise Refusal(
                f"has {self.name} with {'both' if delays else 'neither of'} delays_ns and delays, but needs one. "
                "Give delays_ns for true delays, or delays for a shape that is scaled to each delay spread."
            )
        if len(self.powers_db) != len(delays):
            raise refuse(list(self.powers_db), f"one power for each of the {len(delays)} delays", "powers_db")
        # Data without a recipe is read as having these profiles, if it has their names.
        if self.name.upper() in SCALABLE_NAMES:
            raise refuse(self.name, "a name that no profile of TR 38.901 has", "name")
        return self


@lru_cache(maxsize=256)
def taps_of(given: CustomProfile) -> Profile:
    delays = given.delays or given.delays_ns or ()
    return custom_profile(given.name, delays, given.powers_db, given.k_factor_db, true_delays=given.delays is None)


def _read_profile(value: Any) -> str | CustomProfile:
    if isinstance(value, dict | CustomProfile):
        return CustomProfile.model_validate(value)
    try:
        return str(one_of(*NAMED_PROFILES)(value))
    except Refusal:
        raise refuse(value, f"one of {', '.join(NAMED_PROFILES)}, or {{name, delays_ns, powers_db}}") from None


class Scenario(Section):
    sampling: Annotated[str, Read(one_of("stratified", "random"))] = "stratified"
    profiles: Annotated[tuple[str | CustomProfile, ...], Read(list_of(_read_profile, MAX_PROFILES))] = TDL_NAMES
    paths: Annotated[PathsFile | None, Read(read_paths_file)] = None
    snr_db: Annotated[Distribution, Read(distribution(-50, 300, "dB"))] = Span(min=-10, max=30)
    delay_spread_ns: Annotated[Distribution, Read(distribution(0, 10_000, "ns"))] = Span(min=10, max=2000)
    doppler_hz: Annotated[Distribution | None, Read(distribution(0, 60_000, "Hz"))] = None
    speed_mps: Annotated[Distribution | None, Read(distribution(0, 10_000, "m/s"))] = None
    travel_azimuth_deg: Annotated[Distribution | None, Read(distribution(-360, 360, "degrees"))] = None
    travel_zenith_deg: Annotated[float | None, Read(number(0, 180, "degrees"))] = None
    line_of_sight_phase: Annotated[str, Read(one_of("random", "zero"))] = "random"
    extreme_fraction: Annotated[float, Read(number(0, 1))] = 0.0

    @model_validator(mode="before")
    @classmethod
    def _one_kind_of_motion(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("speed_mps") is None and given.get("doppler_hz") is None:
            return {**given, "doppler_hz": Span(min=5, max=5000)}
        if given.get("speed_mps") is not None and given.get("doppler_hz") is not None:
            raise Refusal(
                f"is {show(given['speed_mps'])} and scenario.doppler_hz is {show(given['doppler_hz'])}, "
                "but each follows from the other. Give only one.",
                "speed_mps",
            )
        return given

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [profile if isinstance(profile, str) else profile.name for profile in self.profiles]
        for name in names:
            if names.count(name) > 1:
                raise Refusal(f"has {name} more than once, but each name may appear only once.", "profiles")
        return self

    @property
    def headings_deg(self) -> Distribution:
        return Span(min=0, max=360) if self.travel_azimuth_deg is None else self.travel_azimuth_deg


class Impairments(Section):
    frequency_offset_hz: Annotated[Distribution, Read(distribution(-60_000, 60_000, "Hz"))] = 0.0
    timing_error_samples: Annotated[Distribution, Read(distribution(-2048, 2048, "samples"))] = 0.0


class Receiver(Section):
    input: Annotated[str, Read(one_of("denoised_ls", "ls"))] = "denoised_ls"
    timing: Annotated[str, Read(one_of("strongest_path", "first_path", "coherent_peak"))] = "strongest_path"
    cp_fraction: Annotated[float, Read(number(0, 1))] = 0.55


class Split(Section):
    train: Annotated[float, Read(number(0, 1))] = 0.8
    validation: Annotated[float, Read(number(0, 1))] = 0.1
    test: Annotated[float, Read(number(0, 1))] = 0.1

    @model_validator(mode="after")
    def _shares_are_whole(self) -> Self:
        total = self.train + self.validation + self.test
        if abs(total - 1) > 1e-6:
            shares = ", ".join(f"{name} {share:g}" for name, share in self)
            raise Refusal(f"is {shares}, but the three shares must sum to 1, not {total:g}.")
        return self
