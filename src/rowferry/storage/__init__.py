"""Reaches the folders and buckets that hold change files and uploads. A vendor's SDK is imported only when used."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol
from urllib.parse import urlsplit

from rowferry.model.errors import ConfigError, RowferryError, did_you_mean

PROCESSED_TAG = "matillion_cdc_processed"
CHUNK_BYTES = 1 << 20
_STORES = {
    **dict.fromkeys(("s3", "s3a"), ("s3", "S3Store")),
    **dict.fromkeys(("gs", "gcs"), ("gcs", "GcsStore")),
    **dict.fromkeys(("azure", "abfs", "abfss", "wasb", "wasbs"), ("azure", "AzureStore")),
}


class StoreError(RowferryError):
    """A store refused a request, or could not be reached."""


@dataclass(frozen=True)
class StoredFile:
    """Describes one file of a listing. `url` names it wherever the listing began; `path` is the part below that.

    `key` is the store's own name for it. `version` changes when its content may have. `is_tagged` is None where a
    listing does not say. A file that `is_named` by the URL itself is read whatever its name ends in.
    """

    url: str
    path: str
    key: str
    version: str
    is_tagged: bool | None = None
    is_named: bool = False
    size: int = 0


class Store(Protocol):
    """Lists, reads and tags files. It is safe to call from several threads, and every failure is a `StoreError`."""

    def files(self) -> Iterator[StoredFile]:
        """Lists every file under the URL, in any order."""

    def chunks(self, file: StoredFile) -> Iterator[bytes]: ...

    def is_tagged(self, file: StoredFile) -> bool: ...

    def tag(self, file: StoredFile) -> bool:
        """Set `PROCESSED_TAG`, keeping the other tags, unless the file was replaced. False if there is no room."""


class BucketStore:
    """Does the part of a `Store` that the vendors' buckets share."""

    _prefix: str

    def _starting_with(self, start: str) -> Iterator[StoredFile]:
        """Lists the keys that have this start, each as its own `path`."""
        raise NotImplementedError

    def files(self) -> Iterator[StoredFile]:
        """Lists the folder's files, or else the one object of that name."""
        name = self._prefix.rstrip("/")
        # The folder is asked for with its slash: a policy that allows listing `orders/*` refuses the prefix `orders`.
        folder = f"{name}/" if name else ""
        is_folder = not name or name != self._prefix
        for file in self._starting_with(folder):
            is_folder = True
            if not file.key.endswith("/"):  # a folder's marker
                yield replace(file, path=file.key.removeprefix(folder))
        if not is_folder and (named := next((file for file in self._starting_with(name) if file.key == name), None)):
            yield replace(named, path=name.rpartition("/")[2], is_named=True)

    def is_tagged(self, file: StoredFile) -> bool:
        return bool(file.is_tagged)


def open_store(location: str, region: str = "") -> Store:
    scheme, found, _ = location.partition("://")
    if not found or scheme.lower() == "file":
        from rowferry.storage.local import LocalStore

        return LocalStore(location)
    if scheme.lower() not in _STORES:
        raise ConfigError(
            f"{scheme} is not a kind of storage that rowferry knows.{did_you_mean(scheme, _STORES)}",
            "Give a folder, or a URL that starts with s3://, gs://, azure:// or abfss://.",
        )
    extra, name = _STORES[scheme.lower()]
    try:
        module = importlib.import_module(f"{__name__}.{extra}")
    except ImportError as error:
        raise ConfigError(
            f"{scheme}:// needs a library that is not installed ({error.name}).",
            f'Install rowferry with the extra "{extra}": pip install ".[{extra}]" in its checkout.',
        ) from None
    store: Store = getattr(module, name)(location, region or None)
    return store


def split_location(location: str) -> tuple[str, str]:
    """Returns what stands before the first slash, and the prefix. A `?` or `#` is part of an object's name."""
    host, _, prefix = location.partition("://")[2].partition("/")
    if not host or urlsplit(f"//{host}").password:
        raise ConfigError(
            "the storage URL does not start with a bucket or an account.",
            "Write it as scheme://bucket/prefix, and give credentials as the vendor's own tools take them.",
        )
    return host, prefix.lstrip("/")
