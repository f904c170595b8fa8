"""What a user typed as a store's place, and the fsspec filesystem that it names."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import fsspec

from chanest_xr.credentials import without_credentials
from chanest_xr.errors import StoreError

PARALLEL_REQUESTS = 32

_CACHE_PREFIX = re.compile(r"(simplecache|filecache|blockcache)(://)?::")
_LOCAL_SCHEMES = ("file", "local")
_NETWORK_SCHEMES = "s3|s3a|gs|gcs|az|abfs|http|https|ftp|sftp"
_S3_CONFIG = {
    # Left alone, botocore keeps trying a dead endpoint for minutes.
    "connect_timeout": 4,
    "retries": {"total_max_attempts": 1},
    "max_pool_connections": 2 * PARALLEL_REQUESTS,
}


def checked_url(where: "str | os.PathLike[str]") -> str:
    """Return a URL without its last slash, or an absolute path, since workers may have another working folder."""
    if not isinstance(where, str | os.PathLike):
        raise StoreError(f"This needs the path or URL of a store, not a {type(where).__name__}.")
    url = os.fspath(where)
    if not url:
        raise StoreError("The path is empty. Give a folder or a URL.")
    if re.search(r"\bs3a?:/+[^/]*:.*@", url):
        # The storage library would take them for the bucket's name, and repeat them in its error.
        raise StoreError("An S3 URL cannot hold credentials. Use the usual AWS settings, or storage_options.")
    for layer in url.split("::"):
        _refuse_mistyped(layer, is_path_object=not isinstance(where, str))
    if "://" in url or _CACHE_PREFIX.match(url) or url.startswith("file:/"):
        return url if url.endswith("://") else url.rstrip("/")
    return str(Path(url).expanduser().resolve())


def _refuse_mistyped(url: str, is_path_object: bool) -> None:
    """Refuse a URL with a slip in its start, which would be taken for a local folder."""
    schemes = "|".join(re.escape(name) for name in fsspec.available_protocols() if name not in _LOCAL_SCHEMES)
    with_colon = re.match(rf"\s*({schemes}):[/\\]*(.+)", url, re.IGNORECASE)
    match = with_colon or re.match(rf"\s*({_NETWORK_SCHEMES});?//+(.+)", url, re.IGNORECASE)
    if not match:
        return
    scheme = match[1].lower()
    may_have_no_host = not re.fullmatch(_NETWORK_SCHEMES, scheme)
    if url == f"{scheme}://{match[2]}" or (may_have_no_host and url.startswith(f"{scheme}://")):
        return
    meant = without_credentials(f"{scheme}://{match[2]}".replace("\\", "/"))
    hint = " Give a URL as text: pathlib drops one of its slashes." if is_path_object else ""
    raise StoreError(
        f"This looks like a mistyped URL, which must start with {scheme}://. Did you mean {meant}?{hint} "
        "For a local folder of that name, put ./ in front."
    )


def refuse_case_twins(names: Iterable[str], others: Iterable[str] = ()) -> None:
    """Refuse names that macOS and Windows would take for one folder with each other, or with one of `others`."""
    taken = {_folded(name): name for name in others}
    for name in names:
        if (twin := taken.setdefault(_folded(name), name)) != name:
            raise StoreError(f"The names {name} and {twin} would be one folder on macOS and Windows. Rename {name}.")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def local_path(url: str) -> Path | None:
    """Return the folder that a URL names on this machine, if it does."""
    url = _without_cache(url)
    if "://" not in url and not url.startswith("file:/"):
        return Path(url)
    if "::" not in url and url.partition(":")[0] in _LOCAL_SCHEMES:
        return Path(fsspec.url_to_fs(url)[1])
    return None


def _without_cache(url: str) -> str:
    prefix = _CACHE_PREFIX.match(url)
    return url[prefix.end() :] if prefix else url


def _scheme(layer: str) -> str:
    if "://" in layer:
        return layer.partition("://")[0]
    return layer if layer in fsspec.available_protocols() else "file"


def _options_by_scheme(url: str, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Sort options as fsspec does: those under a scheme's name are that layer's, and the rest the first layer's."""
    schemes = [_scheme(layer) for layer in url.split("::")]
    by_scheme = {scheme: dict(options.get(scheme, {})) for scheme in schemes}
    by_scheme[schemes[0]] |= {name: value for name, value in options.items() if name not in schemes}
    return by_scheme


def cache_options(url: str, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the options of the cache that a URL asks for, if it asks for one."""
    if not (prefix := _CACHE_PREFIX.match(url)):
        return None
    return dict(fsspec.config.conf.get(prefix[1], {})) | _options_by_scheme(url, options)[prefix[1]]


def connect(url: str, options: Mapping[str, Any]) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return a URL's filesystem and path. The filesystem answers from no cache, of files or of listings."""
    by_scheme = _options_by_scheme(url, options)
    url = _without_cache(url)
    layers = {scheme: _tuned(scheme, by_scheme[scheme]) for scheme in map(_scheme, url.split("::"))}
    filesystem, path = fsspec.url_to_fs(url, **layers)
    storage = innermost(filesystem)
    if "s3" in storage.protocol:
        storage.retries = 1
    storage.invalidate_cache()
    storage.dircache.clear()
    return filesystem, path.rstrip("/")


def _tuned(scheme: str, options: dict[str, Any]) -> dict[str, Any]:
    if scheme in ("s3", "s3a"):
        # With any more concurrency, s3fs asks for an object's size before each GET.
        config = _S3_CONFIG | options.get("config_kwargs", {})
        options = {"max_concurrency": 1} | options | {"config_kwargs": config}
    # Threads share these filesystems, so clearing the listings before each use would not be enough.
    is_shared = fsspec.get_filesystem_class(scheme).async_impl
    return options | {"use_listings_cache": False} if is_shared else options


def innermost(filesystem: fsspec.AbstractFileSystem) -> fsspec.AbstractFileSystem:
    """Return the storage under wrappers such as `dir://`."""
    while isinstance(wrapped := getattr(filesystem, "fs", None), fsspec.AbstractFileSystem):
        filesystem = wrapped
    return filesystem
