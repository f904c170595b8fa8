"""The sections of a recipe, with their defaults and limits. Each key's docstring is its entry in the reference."""

from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import model_validator

from chanest_xr.channels import MAX_PATH_DELAY_NS, NAMED_PROFILES
from chanest_xr.phy.antennas import LEVELS, AntennaArray
from chanest_xr.phy.profiles import SCALABLE_NAMES, TDL_NAMES, Profile, custom_profile
from chanest_xr.recipe.distributions import Distribution, Span, condition
from chanest_xr.recipe.paths_file import PathsFile, paths_file
from chanest_xr.recipe.readers import (
    Reader,
    Refusal,
    Section,
    integer,
    is_list,
    list_of,
    number,
    one_line,
    one_of,
    refuse,
    show,
)

MAX_PATHS = 256
MAX_ANTENNAS = 64
MAX_LAYERS = 8
MAX_PROFILES = 100
MAX_SLOTS = 64
MAX_SLOTS_SPANNED = 512


class Carrier(Section):
    frequency_ghz: Annotated[float, number(0.5, 100, "GHz")] = 7.0
    """It relates speed to Doppler."""
    subcarrier_spacing_khz: Annotated[int, one_of(15, 30, 60, 120)] = 60
    resource_blocks: Annotated[int, integer(1, 275)] = 51
    """Of 12 subcarriers each."""
    cell_id: Annotated[int, integer(0, 1007)] = 2
    """It scrambles the pilots."""
    cyclic_prefix: Annotated[str, one_of("normal", "extended")] = "normal"
    """The extended CP exists at 60 kHz, and leaves 12 symbols a slot."""

    @model_validator(mode="after")
    def _prefix_exists(self) -> Self:
        if self.cyclic_prefix == "extended" and self.subcarrier_spacing_khz != 60:
            raise Refusal(
                f"is extended, but that exists only at 60 kHz, not {self.subcarrier_spacing_khz}. "
                "Set it to normal, or set carrier.subcarrier_spacing_khz to 60.",
                "cyclic_prefix",
            )
        return self


class Frame(Section):
    slots: Annotated[int, integer(1, MAX_SLOTS)] = 1
    """The slots of a sample that are received."""
    step: Annotated[int, integer(1, MAX_SLOTS_SPANNED)] = 1
    """From one received slot's number to the next."""
    ahead: Annotated[
        tuple[int, ...] | None, list_of(integer(1, MAX_SLOTS_SPANNED), MAX_SLOTS, distinct=True, ascending=True)
    ] = None
    """Slots to predict, counted from the last received one. They have only a label, and only they are scored."""

    @property
    def numbers(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The numbers of the received slots, and of those ahead."""
        received = tuple(range(0, self.slots * self.step, self.step))
        return received, tuple(received[-1] + later for later in self.ahead or ())

    @property
    def slots_spanned(self) -> int:
        received, ahead = self.numbers
        return (received + ahead)[-1] + 1

    @model_validator(mode="after")
    def _not_too_long(self) -> Self:
        kept = self.slots + len(self.ahead or ())
        if kept > MAX_SLOTS or self.slots_spanned > MAX_SLOTS_SPANNED:
            raise Refusal(
                f"has {kept} slots that span {self.slots_spanned}, but a sample may have {MAX_SLOTS} slots that span "
                f"{MAX_SLOTS_SPANNED}. Lower frame.slots, frame.step or frame.ahead."
            )
        return self


class Allocation(Section):
    first_symbol: Annotated[int, integer(0, 12)] = 0
    """Symbols outside the allocation are empty, and are not scored."""
    symbols: Annotated[int | None, integer(2, 14)] = None
    """How many are sent. By default, the rest of the slot."""


class Otfs(Section):
    pilot_share: Annotated[float, number(0.001, 0.999)] = 0.2
    """The embedded pilot's share of the frame's energy."""
    guard_ns: Annotated[float, number(1, 50_000, "ns")] = 3000.0
    """The delays on each side of the pilot that carry no data."""


class Dmrs(Section):
    type: Annotated[int, one_of(1, 2)] = 2
    first_symbol: Annotated[int, one_of(2, 3)] = 2
    length: Annotated[int, one_of(1, 2)] = 1
    """Adjacent symbols at each position."""
    additional_positions: Annotated[int, one_of(0, 1, 2, 3)] = 1
    """3 needs the first symbol 2. The length 2 allows only 0 or 1."""
    ports: Annotated[tuple[int, ...] | None, list_of(integer(0, 11), MAX_LAYERS, distinct=True)] = None
    """One for each layer; by default 0, 1 and so on. Type 1 has 4 and type 2 has 6, or twice that with length 2."""
    groups_without_data: Annotated[int | None, one_of(1, 2, 3)] = None
    """n keeps data off the first n CDM groups, and boosts DM-RS by √n. Unset, data fills the unused groups."""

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
        if self.type == 1 and self.groups_without_data == 3:
            raise Refusal("is 3, but dmrs.type 1 has only two CDM groups. Lower it.", "groups_without_data")
        return self


def _read_element(value: Any) -> tuple[int, int] | None:
    return (integer(0, 13)(value[0]), integer(0, 3299)(value[1])) if is_list(value) and len(value) == 2 else None


PILOT_KINDS = (("symbols", "subcarrier_step"), ("elements", "period"), ("superimposed",))
"""The keys of `pilots` that each kind of pattern needs."""


class Pilots(Section):
    symbols: Annotated[tuple[int, ...] | None, list_of(integer(0, 13), 14, distinct=True, ascending=True)] = None
    """A comb in place of DM-RS, on these symbols."""
    subcarrier_step: Annotated[int | None, integer(1, 3300)] = None
    """The comb's step. Layer t starts at subcarrier t."""
    elements: Annotated[
        tuple[tuple[int, int], ...] | None,
        list_of(Reader("a pair [symbol, subcarrier]", _read_element), distinct=True, ascending=True),
    ] = None
    """Sparse pilots in place of DM-RS, repeated across the band. Layer t is moved up by t subcarriers."""
    period: Annotated[int | None, integer(1, 3300)] = None
    """The subcarriers after which the elements repeat."""
    boost_db: Annotated[float, number(-20, 20, "dB")] = 0.0
    """The power of a comb's or the elements' pilots over that of the data."""
    superimposed: Annotated[float | None, number(0.001, 0.999)] = None
    """Pilots under the data of up to four layers, in place of DM-RS: their share of each element's power."""

    @model_validator(mode="after")
    def _is_one_pattern(self) -> Self:
        given = [key for key, value in self if value is not None and key != "boost_db"]
        kinds = [keys for keys in PILOT_KINDS if set(keys) & set(given)]
        if not kinds:
            raise Refusal("names no pattern. Give symbols and subcarrier_step, elements and period, or superimposed.")
        if len(kinds) > 1 or (self.superimposed and self.boost_db):
            other = given[0] if len(kinds) > 1 else "boost_db"
            raise Refusal(f"is set, but so is pilots.{other}, which is for another pattern. Remove one.", given[-1])
        if missing := [key for key in kinds[0] if key not in given]:
            raise Refusal("is missing.", missing[0])
        return self


def _read_bundle(value: Any) -> int | str | None:
    return one_of("wideband").convert(value) or integer(1, 275).convert(value)


class Precoding(Section):
    layers: Annotated[int, integer(1, MAX_LAYERS)] = 1
    """Precoders map so many layers to the transmit antennas. Without `precoding`, each antenna sends a layer."""
    kind: Annotated[str, one_of("random", "eigen")] = "random"
    """From the Type I codebook, or the channel's strongest eigenvectors."""
    bundle: Annotated[int | str, Reader("a whole number from 1 to 275, or wideband", _read_bundle)] = 4
    """The resource blocks that share a precoder: a PRG, or PRB bundle."""


class Array(Section):
    """A uniform linear or planar array."""

    rows: Annotated[int, integer(1, MAX_ANTENNAS)] = 1
    """For channels with directions: CDL and system-level profiles, and DeepMIMO folders."""
    columns: Annotated[int | None, integer(1, MAX_ANTENNAS)] = None
    """Rows × columns × polarisations must equal the antennas, which sets the default."""
    polarization: Annotated[str, one_of("single", "dual")] = "single"
    spacing_wavelengths: Annotated[float, number(0.01, 100, "wavelengths")] = 0.5
    element: Annotated[str, one_of("isotropic", "3gpp")] = "isotropic"
    """3gpp is the directional element of TR 38.901."""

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
    tx: Annotated[int, integer(1, MAX_ANTENNAS)] = 1
    """More than 8 need `precoding`."""
    rx: Annotated[int, integer(1, MAX_ANTENNAS)] = 1
    """Times the layers it may make 256 links, and times `tx` 1,024."""
    direction: Annotated[str, one_of("downlink", "uplink")] = "downlink"
    """In the uplink the base station receives."""
    transmit_power: Annotated[str, one_of("per_layer", "total")] = "per_layer"
    """What has unit power, and so what the SNR is of. total is the convention of 3GPP and MATLAB."""
    link_power: Annotated[str, one_of("one", "shared")] = "one"
    """shared gives each link the power 1/rx."""
    correlation: Annotated[tuple[str, ...], list_of(one_of(*LEVELS))] = tuple(LEVELS)
    """The MIMO correlation of tapped profiles, as a balanced choice."""
    tx_array: Array | None = None
    rx_array: Array | None = None

    @property
    def mean_link_power(self) -> float:
        return 1 / self.rx if self.link_power == "shared" else 1.0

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

    name: Annotated[str, one_line]
    delays: Annotated[tuple[float, ...] | None, list_of(number(0, 1e6), MAX_PATHS)] = None
    delays_ns: Annotated[tuple[float, ...] | None, list_of(number(0, MAX_PATH_DELAY_NS, "ns"), MAX_PATHS)] = None
    powers_db: Annotated[tuple[float, ...], list_of(number(-400, 400, "dB"), MAX_PATHS)]
    k_factor_db: Annotated[float | None, number(-100, 100, "dB")] = None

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


def _read_profile(value: Any) -> str | CustomProfile | None:
    if isinstance(value, dict | CustomProfile):
        return CustomProfile.model_validate(value)
    return one_of(*NAMED_PROFILES).convert(value)


_PROFILE = Reader(f"one of {', '.join(NAMED_PROFILES)}, or {{name, delays_ns, powers_db}}", _read_profile)


class Scenario(Section):
    sampling: Annotated[str, one_of("stratified", "random")] = "stratified"
    """stratified is a Latin hypercube. Lists stay balanced in both."""
    profiles: Annotated[tuple[str | CustomProfile, ...], list_of(_PROFILE, MAX_PROFILES)] = TDL_NAMES
    """The channel models, as a balanced choice."""
    base_stations: Annotated[tuple[int, ...] | None, list_of(integer(0, 10**6), distinct=True, ascending=True)] = None
    """Which of the transmitters in `paths` to read, counted from 0. By default, all."""
    paths: Annotated[PathsFile | None, paths_file] = None
    """Ray-traced paths in place of the profiles. A relative path starts at the recipe file's folder."""
    snr_db: Annotated[Distribution, condition(-50, 300, "dB")] = Span(min=-10, max=30)
    delay_spread_ns: Annotated[Distribution, condition(0, 10_000, "ns")] = Span(min=10, max=2000)
    """For profiles that do not fix their own. No path may arrive after 250 µs."""
    doppler_hz: Annotated[Distribution | None, condition(0, 60_000, "Hz")] = None
    """Up to half the subcarrier spacing."""
    speed_mps: Annotated[Distribution | None, condition(0, 10_000, "m/s")] = None
    """In place of the Doppler."""
    travel_azimuth_deg: Annotated[Distribution | None, condition(-360, 360, "degrees")] = None
    """The user's heading, by default any. In CDL, 180 is toward the base station."""
    travel_zenith_deg: Annotated[float | None, number(0, 180, "degrees")] = None
    """By default 90, which is level."""
    line_of_sight_phase: Annotated[str, one_of("random", "zero")] = "random"
    """At the start of the first slot."""
    extreme_fraction: Annotated[float, number(0, 1)] = 0.0
    """The share of samples from the hardest corner of SNR, delay spread and motion."""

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


class Interferer(Section):
    inr_db: Annotated[Distribution, condition(-50, 100, "dB")]
    """Adds an interfering cell: its total mean power over the noise, at a receive antenna (INR)."""
    layers: Annotated[int, integer(1, MAX_LAYERS)] = 1
    """It sends each from an antenna of its own, with 16-QAM data."""
    cell_id: Annotated[int | None, integer(0, 1007)] = None
    """It scrambles the interferer's pilots. By default it is 3 above `carrier.cell_id`."""


class Impairments(Section):
    frequency_offset_hz: Annotated[Distribution, condition(-60_000, 60_000, "Hz")] = 0.0
    """The carrier frequency offset (CFO). With the Doppler, up to half the subcarrier spacing."""
    timing_error_samples: Annotated[Distribution, condition(-2048, 2048, "samples")] = 0.0
    """Up to half the FFT either way. Positive makes the receiver's clock late."""


class Receiver(Section):
    input: Annotated[str, one_of("denoised_ls", "ls")] = "denoised_ls"
    """What makes `h_input`. With `pilots.elements` or `pilots.superimposed` the default is ls."""
    timing: Annotated[str, one_of("strongest_path", "first_path", "coherent_peak")] = "strongest_path"
    """The path on which the receiver sets its clock."""
    cp_fraction: Annotated[float, number(0, 1)] = 0.55
    """How far into the cyclic prefix the FFT window opens."""


def default_input(settings: dict[str, Any]) -> str:
    """Return what `receiver.input` is if a recipe's nested settings leave it out."""
    pilots = settings.get("pilots")
    given = dict(pilots) if isinstance(pilots, dict | Pilots) else {}
    return "denoised_ls" if given.get("elements") is None and given.get("superimposed") is None else "ls"


class Split(Section):
    train: Annotated[float, number(0, 1)] = 0.8
    """The three shares sum to 1. With `scenario.paths` they are shares of the positions."""
    validation: Annotated[float, number(0, 1)] = 0.1
    test: Annotated[float, number(0, 1)] = 0.1

    @model_validator(mode="after")
    def _shares_are_whole(self) -> Self:
        total = self.train + self.validation + self.test
        if abs(total - 1) > 1e-6:
            shares = ", ".join(f"{name} {share:g}" for name, share in self)
            raise Refusal(f"is {shares}, but the three shares must sum to 1, not {total:g}.")
        return self
