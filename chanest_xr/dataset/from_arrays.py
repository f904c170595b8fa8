"""Datasets made of a user's arrays: estimates with their labels, or channel responses alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray
from chanest_xr.channels import Scenarios
from chanest_xr.dataset.contents import sample_digests
from chanest_xr.dataset.identity import OWN_NAME, with_identity
from chanest_xr.dataset.labels import in_named_order
from chanest_xr.dataset.own import COMPLEX_DIMS, LABELS, completed, with_splits
from chanest_xr.dataset.recipes import shared_recipe_column
from chanest_xr.dataset.schema import Layout, as_opened, frame_coordinates, grid_coordinates, labelled
from chanest_xr.errors import DataError, RecipeError
from chanest_xr.fields import CONDITIONS, FIELDS, IMPAIRMENTS
from chanest_xr.packing import pack, pack_links, unpack
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.patterns import MaskedPilots
from chanest_xr.phy.receivers import least_squares
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.stored import GIVEN_PROFILE, stored_recipe
from chanest_xr.sim.scenarios import draw_scenarios
from chanest_xr.sim.simulator import draw_noise
from chanest_xr.sim.splits import SPLITS
from chanest_xr.sim.transmitter import Transmitter

_AXES = (*COMPLEX_DIMS, "channel")
_SPACINGS_KHZ = (15, 30, 60, 120)
_SYMBOLS_A_SLOT = 14


def from_arrays(
    h_input: Any,
    h_true: Any,
    *,
    axes: Sequence[str] | None = None,
    pilot_mask: Any = None,
    spacing_khz: int = 30,
    name: str = OWN_NAME,
    **conditions: Any,
) -> xr.Dataset:
    """Return the Dataset of your own channel estimates and true channels.

    Parameters
    ----------
    h_input, h_true
        Complex arrays, by default shaped (sample, rx, tx, subcarrier, symbol). An xarray DataArray is read by the names
        of its dimensions and by its coordinates.
    axes
        The names of the arrays' axes, in their order. Leave out those that they lack. Real arrays have an axis
        `channel`, along which real and imaginary parts alternate.
    pilot_mask : (subcarrier, symbol)
        True where `h_input` holds raw least-squares values. They become `h_pilot`, which estimators such as `ls` read.
    spacing_khz
        The subcarrier spacing that estimators assume with `pilot_mask`: 15, 30, 60 or 120.
    name
        What results call the data.
    **conditions
        Such as `snr=`, `profile=` or a name of your own: one value, or one for each sample. Without `split=`, the
        samples are dealt 80, 10 and 10%, and those that have the same true channel stay together.
    """
    inputs, labels = _links("h_input", _aligned("h_input", h_input, h_true), axes), _links("h_true", h_true, axes)
    if inputs.shape != labels.shape:
        raise DataError(f"h_input is shaped {inputs.shape} and h_true {labels.shape}, but they must be alike.")
    samples, rx, tx, subcarriers, symbols = labels.shape
    arrays: dict[str, Any] = {"h_input": _packed(inputs).T, "h_true": _packed(labels).T}
    arrays |= grid_coordinates(subcarriers, symbols, tx, rx)
    attrs: dict[str, Any] = {"name": name}
    if pilot_mask is not None:
        if spacing_khz not in _SPACINGS_KHZ:
            raise DataError(f"spacing_khz is {spacing_khz}, but must be one of {_SPACINGS_KHZ}. Give the nearest.")
        mask = _mask(_aligned("pilot_mask", pilot_mask, h_true), (subcarriers, symbols)).T
        arrays |= frame_coordinates(Frame(MaskedPilots.of(mask, spacing_khz, tx)), rx)
        del arrays["pilot_value"]  # What was sent is unknown.
        arrays["h_pilot"] = _packed(inputs.swapaxes(3, 4)[..., mask]).T
        attrs["spacing_khz"] = int(spacing_khz)
    dataset = labelled(arrays, attrs).assign_coords(_conditions(conditions, h_true, samples))
    return with_identity(completed(dataset))


def from_channels(
    h_true: Any,
    recipe: Recipe | str | Path,
    *,
    axes: Sequence[str] | None = None,
    normalize: bool | None = None,
    name: str = OWN_NAME,
    **conditions: Any,
) -> xr.Dataset:
    """Send a recipe's pilots and payload through your channel responses, and add its noise: Y = HX + W.

    Parameters
    ----------
    h_true
        Complex frequency responses, shaped (sample, rx, tx, subcarrier, symbol) unless `axes` says otherwise. With one
        symbol, or no such axis, each channel stands still. With precoding, `tx` counts the layers.
    recipe
        Its grid and antennas must be those of `h_true`. It gives the pilots, payload, SNRs, seed and shares of splits.
        Its channel models and its count of samples are not used.
    normalize
        True scales each sample to the recipe's link power, which gives the SNR its meaning, and logs its former power
        as `path_gain`. False keeps the values. By default they are kept only if their mean power is the recipe's.
    axes, name, **conditions
        As in `from_arrays`. The recipe sets `snr`.
    """
    links = _links("h_true", h_true, axes)
    recipe = _for_given_channels(Recipe.load(recipe), len(links))
    links = _on_the_recipes_grid(links, recipe)
    if conditions.get("snr") is not None:
        raise DataError("from_channels draws each sample's snr from the recipe. Set scenario.snr_db there.")
    scenarios = draw_scenarios(recipe)
    packed = _packed(links)
    arrays: dict[str, Any] = {"snr": scenarios["snr"].copy(), "seed": sample_digests([packed]).astype(np.int64)}
    arrays |= _scale_to_link_power(packed, recipe.link_power, normalize)
    arrays |= {key: values.T for key, values in _received(packed, recipe, scenarios).items()}
    arrays |= frame_coordinates(recipe.sent_frame, recipe.antennas.rx)

    settings = recipe.to_dict()
    settings["scenario"] = {"profiles": [GIVEN_PROFILE], "snr_db": settings["scenario"]["snr_db"]}
    arrays["recipe"] = shared_recipe_column(stored_recipe(settings, {}), recipe.samples)
    dataset = labelled(arrays, {"name": name}).assign_coords(_conditions(conditions, h_true, recipe.samples))
    return as_opened(with_identity(completed(with_splits(dataset, recipe))))


def _packed(links: ComplexArray) -> FloatArray:
    """Return real channels in the memory order of a store, whatever that of the user's array."""
    return np.ascontiguousarray(pack_links(links))


def _has_named_axes(values: Any) -> bool:
    return isinstance(values, xr.DataArray) and set(values.dims) <= {*_AXES, "layer"}


def _aligned(name: str, values: Any, h_true: Any) -> Any:
    """Return a labelled array with its samples in the order of `h_true`'s. Refuse one that has other labels."""
    if not (isinstance(values, xr.DataArray) and isinstance(h_true, xr.DataArray)):
        return values
    for dim in set(values.indexes) & set(h_true.indexes):
        ours, theirs = values.indexes[dim], h_true.indexes[dim]
        if not ours.equals(theirs):
            if not (ours.is_unique and ours.sort_values().equals(theirs.sort_values())):
                raise DataError(f"{name} and h_true have different labels along {dim}. Select the same ones of both.")
            values = values.sel({dim: theirs})
    return values


def _default_axes(name: str, shape: tuple[int, ...]) -> Sequence[str]:
    if len(shape) != len(COMPLEX_DIMS):
        raise DataError(
            f"{name} is shaped {shape}, but must be ({', '.join(COMPLEX_DIMS)}). Add the antenna axes, or name those "
            'that it has, such as axes=("sample", "subcarrier", "symbol").'
        )
    subcarriers, symbols = shape[3:]
    if symbols > max(subcarriers, _SYMBOLS_A_SLOT) or (subcarriers, symbols) == (_SYMBOLS_A_SLOT, 12):
        raise DataError(
            f"{name} would have {subcarriers} subcarriers and {symbols} symbols, which looks like Sionna's order. "
            'Name its axes, such as axes=("sample", "rx", "tx", "symbol", "subcarrier").'
        )
    return COMPLEX_DIMS


def _with_named_axes(name: str, values: Any, axes: Sequence[str] | None) -> xr.DataArray:
    if _has_named_axes(values):
        return values
    if isinstance(values, xr.DataArray) and axes is None and values.dims[0] != "dim_0":
        raise DataError(f"{name} has the dimensions {values.dims}. Say with axes= which of {COMPLEX_DIMS} they are.")
    shape = np.shape(values)
    axes = _default_axes(name, shape) if axes is None else tuple(axes)
    if not len(axes) == len(set(axes) & set(_AXES)) == len(shape):
        raise DataError(f"axes is {axes}, but must name each axis of {name}, {shape}, with another of {_AXES}.")
    if isinstance(values, xr.DataArray):
        return values.reset_coords(drop=True).rename(dict(zip(values.dims, axes, strict=True)))
    return xr.DataArray(np.asarray(values), dims=axes)


def _links(name: str, values: Any, axes: Sequence[str] | None) -> ComplexArray:
    """Return any array that a user may give as (sample, rx, tx, subcarrier, symbol)."""
    array = _with_named_axes(name, values, axes).drop_vars("sample", errors="ignore")
    if {"tx", "rx", "part"} <= set(array.coords) and "channel" in array.dims:
        raise DataError(f"{name} is packed already. Give {name}.chanest.complex(), or use its Dataset as it is.")
    if array.dtype.kind != ("f" if "channel" in array.dims else "c") or not array.size:
        raise DataError(
            f"{name} is {array.dtype} {array.shape}, but must be complex, or else real with an axis named channel."
        )
    if "channel" not in array.dims:
        return in_named_order(array, COMPLEX_DIMS, name)
    if array.sizes["channel"] != 2:
        raise DataError(f"The channel axis of {name} must hold a real and an imaginary part. Give antennas their own.")
    real, imaginary = in_named_order(array.drop_vars("channel", errors="ignore"), ("channel", *COMPLEX_DIMS), name)
    return real + 1j * imaginary


def _mask(given: Any, shape: tuple[int, int]) -> BoolArray:
    mask = in_named_order(given, COMPLEX_DIMS[3:], "pilot_mask") if _has_named_axes(given) else np.asarray(given)
    if mask.shape != shape or not np.isin(mask, (0, 1)).all() or not mask.any():
        raise DataError(
            f"pilot_mask is {mask.dtype} {mask.shape}, but must be true at the pilots and false elsewhere, and "
            f"shaped (subcarrier, symbol): {shape}."
        )
    return mask.astype(bool)


def _conditions(given: Mapping[str, Any], h_true: Any, samples: int) -> dict[str, xr.Variable]:
    named = {name: values for name, values in given.items() if values is not None}
    return {name: _condition(name, _in_sample_order(name, values, h_true), samples) for name, values in named.items()}


def _in_sample_order(name: str, values: Any, h_true: Any) -> Any:
    """A column of a table goes by its index too, if that holds the samples' labels."""
    if isinstance(values, pd.Series) and isinstance(h_true, xr.DataArray) and "sample" in h_true.indexes:
        labels = h_true.indexes["sample"]
        return values.loc[labels] if values.index.is_unique and set(values.index) == set(labels) else values
    return _aligned(name, values, h_true)


def _condition(name: str, given: Any, samples: int) -> xr.Variable:
    values = np.asarray(given)
    if name in FIELDS and name not in LABELS:
        raise DataError(f"{name} is not a condition, and the Dataset needs that name. Give it another.")
    if values.shape not in ((), (samples,), (samples, 1), (1, samples)):
        raise DataError(f"{name} is shaped {values.shape}, but needs one value, or one for each of {samples} samples.")
    is_text = values.dtype.kind in "OUST"
    values = np.resize(values.astype(str).astype(object) if is_text else values, samples)
    if name == "split" and (unknown := set(values.tolist()) - set(SPLITS)):
        raise DataError(f"split holds {unknown.pop()!r}, but may hold only {', '.join(SPLITS)}.")
    if name == "seed" and values.dtype.kind not in "iu":
        raise DataError(f"seed is {values.dtype}, but must be whole numbers: equal for samples of one channel.")
    if name in CONDITIONS and not CONDITIONS[name].categorical:
        if values.dtype.kind not in "fiu":
            raise DataError(f"{name} is {values.dtype}, but must be real numbers, in {CONDITIONS[name].units}.")
        values = values.astype(float)
    return xr.Variable("sample", values, FIELDS[name].attrs if name in FIELDS else {})


def _for_given_channels(recipe: Recipe, samples: int) -> Recipe:
    """Return the recipe without what describes its own channels, and without ISI and ICI."""
    impaired = [CONDITIONS[name].setting for name in IMPAIRMENTS if name in recipe.conditions]
    for key in [*impaired, *(["interferer"] if recipe.interferer else [])]:
        raise RecipeError(f"{recipe.name}: {key} is set, but from_channels has only Y = HX + W. Remove it.")
    settings: dict[str, Any] = recipe.to_dict() | {"samples": samples, "interference": False, "label": "all_paths"}
    settings["antennas"] = {key: settings["antennas"][key] for key in ("tx", "rx", "link_power", "transmit_power")}
    settings["scenario"] = {key: settings["scenario"][key] for key in ("snr_db", "sampling")} | {"doppler_hz": 0}
    return Recipe.from_dict(settings, recipe.name)


def _on_the_recipes_grid(links: ComplexArray, recipe: Recipe) -> ComplexArray:
    symbols, subcarriers = recipe.sent_frame.shape
    shape = len(links), recipe.antennas.rx, recipe.layers, subcarriers, symbols
    if links.shape not in (shape, (*shape[:-1], 1)):
        raise DataError(
            f"h_true is {links.shape} as ({', '.join(COMPLEX_DIMS)}), but {recipe.name} needs {shape}, or one symbol. "
            "Set antennas.rx, antennas.tx and carrier.resource_blocks, and crop h_true to a multiple of 12 subcarriers."
        )
    return np.broadcast_to(links, shape)


def _scale_to_link_power(packed: FloatArray, link_power: float, normalize: bool | None) -> dict[str, FloatArray]:
    """Scale the samples in place if they need it, and return the coordinate that says by how much."""
    powers = 2 * np.array([np.mean(np.square(sample, dtype=float)) for sample in packed]) / link_power
    if (unusable := ~np.isfinite(powers) | (powers == 0)).any():
        raise DataError(f"Sample {unusable.argmax()} of h_true is all zeros, or is not finite. Leave it out.")
    if normalize is None:
        # Fading moves the mean power by chance, but by no factor of two.
        chance = 4 * powers.std() / np.sqrt(len(powers))
        normalize = abs(powers.mean() - 1) > min(0.05 + chance, 0.5)
    if not normalize:
        return {}
    packed /= np.sqrt(powers)[:, None, None, None]
    return {"path_gain": 10 * np.log10(powers)}


def _received(h_true: FloatArray, recipe: Recipe, scenarios: Scenarios) -> dict[str, FloatArray]:
    """Return all the recipe's tensors, packed and with the sample first."""
    layout = Layout.of(recipe)
    others = {name: shape for name, shape in layout.shapes.items() if name != "h_true"}
    tensors = {name: np.empty((recipe.samples, *shape[::-1]), np.float32) for name, shape in others.items()}
    for rows in layout.chunks:
        made = _transmit(h_true[rows], recipe, scenarios[rows])
        for name, tensor in tensors.items():
            tensor[rows] = made[name]
    return tensors | {"h_true": h_true}


def _transmit(h_true: FloatArray, recipe: Recipe, scenarios: Scenarios) -> dict[str, FloatArray]:
    frame, rx = recipe.sent_frame, recipe.antennas.rx
    channels = unpack(h_true).reshape(len(h_true), frame.layers, rx, *frame.shape)
    transmitter = Transmitter(frame, scenarios["seed"], arrivals=None)  # type: ignore[arg-type]
    sent = np.zeros((len(h_true), frame.layers, *frame.shape), np.complex64)
    received = np.zeros((len(h_true), rx, *frame.shape), np.complex64)
    for place, slot in enumerate(frame.slots):
        symbols, first = frame.symbols_of(place), slot * frame.slot_symbols
        sent[:, :, symbols] = transmitter.sent(range(first, first + frame.slot_symbols)).grid
        received[:, :, symbols] = draw_noise(scenarios, rx, slot, *map(np.arange, frame.pilots.shape))
    received += np.sum(channels * sent[:, :, None], axis=1)
    h_pilot = (received[:, :, frame.pilot_symbols, frame.pilot_subcarriers] / frame.pilot_values).swapaxes(1, 2)
    return {
        "h_input": least_squares(recipe.receiver.input, frame, h_pilot, 10 ** (scenarios["snr"] / -10)),
        "h_pilot": pack(h_pilot, antenna_axes=2),
        "y_received": pack(received, antenna_axes=1),
        "x_sent": pack(sent, antenna_axes=1),
    }
