"""What a release says about itself: a card for people, and Croissant 1.0 metadata for catalogues."""

import html
import json
import re
import textwrap
from dataclasses import dataclass
from datetime import UTC, datetime

import xarray as xr
from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from chanest_xr.dataset.description import summarize
from chanest_xr.dataset.identity import (
    EDITED,
    IMPORTED,
    JOINED,
    OWN,
    SIMULATED,
    UNCONFIRMED,
    Identity,
    known_identity,
    seeds_digest,
    stated_identity,
)
from chanest_xr.dataset.labels import antennas_of
from chanest_xr.dataset.recipes import recipes_of
from chanest_xr.errors import ChanestError, DataError
from chanest_xr.fields import TENSORS
from chanest_xr.releases.layout import CATALOG, Release

PAPER = (
    'O. Okoyeigbo, X. Deng, R. Sheriff, D. Jeremiah and O. Shobayo, "ChanEst Dataset: A Reconfigurable Framework and '
    'Benchmark for Deep Learning–Based 6G Channel Estimation", Telecom 7(3):65, 2026, doi:10.3390/telecom7030065.'
)
_ABOUT = "Pairs of a pilot-based OFDM channel estimate and the true channel, labelled with their conditions."
_CROISSANT_TERMS = (
    "citeAs column extract field fileProperty fileObject fileSet format includes isLiveDataset jsonPath key md5 "
    "parentField path recordSet references regex repeated replace samplingRate separator source subField transform "
    "equivalentProperty"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
} | {term: f"cr:{term}" for term in _CROISSANT_TERMS.split()}


_ORIGINS = {
    SIMULATED: "Simulated, not measured, from this recipe:",
    JOINED: "Simulated, not measured. It joins samples of these recipes:",
    EDITED: "**Edited** after it was made, so it cannot be made again. Its figures above were measured from it.",
    IMPORTED: "Imported from a file in the ChanEst authors' layout.",
    OWN: "The publisher's own data.",
    UNCONFIRMED: "It names this recipe, but could not be compared with it when it was published:",
}


class IncompleteMetadata(UserWarning):
    """A release was published without something that Croissant 1.0 requires."""


def _is_url(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z0-9+.-]*://\S+", text, re.IGNORECASE))


@dataclass(frozen=True)
class Credit:
    """What only the publisher can say of a release. Nothing is assumed."""

    license: str | None
    creator: str | None
    url: str | None
    """Where people find the dataset."""

    def __post_init__(self) -> None:
        if self.url and not _is_url(self.url):
            raise ChanestError(f"The url is {self.url}, but must be a whole address, such as https://example.org/data.")

    @property
    def license_url(self) -> str | None:
        """The licence as it was given if that is a URL, or the page of an SPDX identifier."""
        if not self.license or _is_url(self.license):
            return self.license
        try:
            identifier = canonicalize_license_expression(self.license)
        except InvalidLicenseExpression:
            return None
        is_listed = re.fullmatch(r"[\w.-]+", identifier) and not identifier.startswith("LicenseRef-")
        return f"https://spdx.org/licenses/{identifier}.html" if is_listed else None

    @property
    def missing(self) -> list[str]:
        """What Croissant 1.0 requires and this lacks, with the option that gives it."""
        required = {
            "a url (--url)": self.url,
            "a creator (--creator)": self.creator,
            "a licence as a URL or an SPDX identifier (--license)": self.license_url,
        }
        return [what for what, given in required.items() if not given]


def _identity(dataset: xr.Dataset) -> Identity:
    return known_identity(dataset) or stated_identity(dataset)


def _citation(release: Release, dataset: xr.Dataset, credit: Credit) -> str:
    identity = _identity(dataset)
    by = f"{credit.creator}, " if credit.creator else ""
    what = f"fingerprint {identity.fingerprint}"
    if identity.title != release.name or identity.part:
        what = f"{identity.title}, {what}"
    if identity.part:
        what = f"{identity.part} of {what}"
    return f"{by}{release.name}, version {release.version}: {what}."


def _plain(text: str) -> str:
    """Return text that Markdown shows as it is."""
    text = re.sub(r"([\\`*_\[\]|~$!])", r"\\\1", " ".join(text.split()))
    return html.escape(text, quote=False)


def _origin(dataset: xr.Dataset) -> list[str]:
    """Return the paragraphs that say where the data comes from."""
    identity = _identity(dataset)
    recipes = [textwrap.indent(recipe.portable().to_yaml().rstrip(), "    ") for recipe in recipes_of(dataset)]
    paragraphs = [f"This is a part of a dataset: {_plain(identity.part)}."] if identity.part else []
    paragraphs.append(_ORIGINS.get(identity.source, _ORIGINS[OWN]))
    if recipes and identity.source == EDITED:
        paragraphs.append("Before the edit, it came from:")
    return paragraphs + (["\n\nand\n\n".join(recipes)] if recipes else [])


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [" | ".join(map(_plain, row)) for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {line} |" for line in lines)


def _tensor_table(dataset: xr.Dataset) -> str:
    rows = []
    for name, tensor in dataset.items():
        axes = " × ".join(f"{dim} ({size:,})" for dim, size in tensor.sizes.items())
        rows.append([str(name), str(tensor.attrs.get("long_name", "")), axes, str(tensor.dtype)])
    return _table(["Variable", "Holds", "Axes, in order", "Type"], rows)


def _antenna_counts(dataset: xr.Dataset) -> tuple[int, int] | None:
    """Return the numbers of layers and receive antennas, unless an edit left `channel` packed in another way."""
    try:
        tx, rx = antennas_of(dataset)
    except DataError:
        return None
    return len(tx), len(rx)


def _packing(dataset: xr.Dataset) -> str:
    sentences = ["Complex values are stored as real and imaginary parts."]
    if counts := _antenna_counts(dataset):
        sentences.append(
            f"`channel` is 2 × ({counts[1]} × tx + rx) + part, where tx is the layer, rx is the receive antenna, "
            "and part is 0 for real and 1 for imaginary."
        )
    if sides := [f"`{dim}`" for dim in ("rx_channel", "tx_channel") if dim in dataset.dims]:
        sentences.append(f"Along {' and '.join(sides)}, the two parts of each antenna or layer follow each other.")
    if "slot" in dataset.coords:
        sentences.append(
            "The slots of a frame follow each other along `symbol`, with the coordinates `slot` and `time`."
        )
    return " ".join([*sentences, "Each sample's conditions are coordinates along `sample`."])


def _reading_lines(release: Release, dataset: xr.Dataset) -> str:
    lines = ["import xarray as xr", "", f'ds = xr.open_zarr("{release.files.store}", chunks=None)']
    usual = [name for name in ("h_true", "h_input") if name in dataset and dataset[name].dims == TENSORS[name].dims]
    if usual and (counts := _antenna_counts(dataset)):
        shape = (dataset.sizes["subcarrier"], dataset.sizes["symbol"], *counts, -1)
        lines += [
            f'packed = ds["{usual[0]}"].isel(sample=slice(10)).values  # the first ten samples',
            "h = packed[:, :, 0::2] + 1j * packed[:, :, 1::2]",
            f"h = h.reshape{shape}  # (subcarrier, symbol, tx, rx, sample)",
        ]
    return "\n".join(["```python", *lines, "```"])


def card(release: Release, dataset: xr.Dataset, credit: Credit) -> bytes:
    facts = summarize(dataset) | {"licence": credit.license or "not stated"}
    paragraphs = [
        f"# {_plain(release.name)} {release.version}",
        _ABOUT,
        _table(["", ""], [[key, value] for key, value in facts.items()]),
        "## Tensors",
        _tensor_table(dataset),
        _packing(dataset),
        "## Open it",
        "This needs only `pip install xarray zarr`, in the folder that holds the store:",
        _reading_lines(release, dataset),
        "With chanest_xr or intake-xarray installed, and ROOT the folder above this one:",
        f'    ds = intake.open_catalog("ROOT/{CATALOG}")["{release.entry}"].to_dask()',
        f"Check a copy with `chanest verify {release.files.store}` or `sha256sum -c {release.files.manifest}`.",
        "## Origin",
        *_origin(dataset),
        "## Cite it",
        f"Data: {_plain(_citation(release, dataset, credit))}",
        f"Definition: {PAPER}",
    ]
    return ("\n\n".join(paragraphs) + "\n").encode()


def croissant(release: Release, dataset: xr.Dataset, credit: Credit, root_sha256: str) -> bytes:
    """Croissant cannot describe records inside Zarr chunks, so this lists the files and the variables."""
    store = release.files.store
    identity = _identity(dataset)
    part = f"/{seeds_digest(dataset)[:8]}" if identity.part else ""
    metadata = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": release.name,
        "version": release.version,
        "description": f"{_ABOUT} {dataset.sizes['sample']:,} samples of {identity.title}, in a Zarr format 3 store.",
        "identifier": identity.fingerprint + part,
        "url": credit.url,
        "datePublished": datetime.now(UTC).date().isoformat(),
        "citeAs": _citation(release, dataset, credit),
        "citation": PAPER,
        "license": credit.license_url or credit.license,
        "creator": credit.creator and {"@type": "sc:Organization", "name": credit.creator},
        "variableMeasured": [
            {"@type": "sc:PropertyValue", "name": name, "description": variable.attrs.get("long_name", name)}
            | ({"unitText": variable.attrs["units"]} if "units" in variable.attrs else {})
            for name, variable in dataset.variables.items()
        ],
        "distribution": [
            {
                "@type": "cr:FileObject",
                "@id": "metadata",
                "name": "metadata",
                "contentUrl": f"{store}/zarr.json",
                "encodingFormat": "application/json",
                "sha256": root_sha256,
            },
            {
                "@type": "cr:FileSet",
                "@id": "chunks",
                "name": "chunks",
                "encodingFormat": "application/octet-stream",
                "includes": f"{store}/**",
            },
        ],
    }
    return json.dumps({key: value for key, value in metadata.items() if value}, indent=2).encode()
