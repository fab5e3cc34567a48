"""Reads Azure Blob Storage and Data Lake Storage, with the credentials that Azure's own tools take."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import AzureError, HttpResponseError
from azure.storage.blob import BlobClient, BlobProperties, ContainerClient

from rowferry.model.errors import ConfigError
from rowferry.model.secrets import remember_secret
from rowferry.storage import PROCESSED_TAG, BucketStore, StoredFile, StoreError, split_location

# Setting metadata changes a blob's ETag, so the one that it had is kept beside the tag. A new upload clears both.
_VERSION_TAG = "rowferry_version"
_MAX_INDEX_TAGS = 10
_REQUEST_SIZES: dict[str, Any] = {"max_single_get_size": 16 << 20, "max_chunk_get_size": 16 << 20}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (AzureError, ValueError) as error:
        said = str(error).partition("\n")[0]
        raise StoreError(
            f"Azure said: {said}", "Check the container's name, the network, and the Azure credentials in use."
        ) from None


class AzureStore(BucketStore):
    def __init__(self, location: str, region: str | None) -> None:
        host, prefix = split_location(location)
        if "@" in host:
            container, _, host = host.partition("@")
        else:
            container, _, prefix = prefix.partition("/")
        if "sig=" in location.partition("?")[2]:
            raise ConfigError("the storage URL holds a signature.", "Put it in AZURE_STORAGE_SAS_TOKEN instead.")
        if not container:
            raise ConfigError(
                "the storage URL names no container.", "Write azure://account.blob.core.windows.net/container/prefix."
            )
        host = host.replace(".dfs.", ".blob.", 1) if "." in host else f"{host}.blob.core.windows.net"
        self._prefix, self._root = prefix, f"azure://{host}/{container}"
        with _translated():
            self._client = _connect(host, container)

    def _starting_with(self, start: str) -> Iterator[StoredFile]:
        with _translated():
            for blob in self._client.list_blobs(start or None, include=["metadata"]):
                metadata = {name.lower(): value.lower() for name, value in (blob.metadata or {}).items() if value}
                if metadata.get("hdi_isfolder") != "true":
                    tagged = metadata.get(PROCESSED_TAG) == "true"
                    url = f"{self._root}/{blob.name}"
                    yield StoredFile(url, blob.name, blob.name, _version(blob), tagged, size=blob.size)

    def chunks(self, file: StoredFile) -> Iterator[bytes]:
        with _translated():
            yield from self._client.download_blob(file.key, decompress=False).chunks()

    def tag(self, file: StoredFile) -> bool:
        with _translated():
            blob = self._client.get_blob_client(file.key)
            now = blob.get_blob_properties()
            if _version(now) != file.version:  # it was replaced since, and is not yet processed
                return True
            metadata = {**now.metadata, PROCESSED_TAG: "true", _VERSION_TAG: file.version}
            marked = blob.set_blob_metadata(metadata, etag=now.etag, match_condition=MatchConditions.IfNotModified)
            return _add_index_tag(blob, str(marked["etag"]))


def _add_index_tag(blob: BlobClient, etag: str) -> bool:
    """Sets the mark as an index tag too, since lifecycle rules cannot see metadata. False if there is no room."""
    try:
        tags = {**blob.get_blob_tags(), PROCESSED_TAG: "true"}
        if len(tags) > _MAX_INDEX_TAGS:
            return False
        blob.set_blob_tags(tags, etag=etag, match_condition=MatchConditions.IfNotModified)
    except HttpResponseError as error:
        if error.status_code == 403:
            cause = "it has the metadata, but these credentials may not set the index tag that a lifecycle rule needs."
            raise StoreError(cause) from None
        # An account with a hierarchical namespace has no index tags.
        if not re.match("Feature.*Supported|BlobTagsNotSupported", str(getattr(error, "error_code", ""))):
            raise
    return True


def _version(blob: BlobProperties) -> str:
    content = f"{blob.size}-{bytes(blob.content_settings.content_md5 or b'').hex()}-"
    kept = (blob.metadata or {}).get(_VERSION_TAG, "")
    return kept if kept.startswith(content) else content + blob.etag.strip('"')


def _connect(host: str, container: str) -> ContainerClient:
    account = host.partition(".")[0]
    connection = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
    key, token = os.environ.get("AZURE_STORAGE_KEY"), os.environ.get("AZURE_STORAGE_SAS_TOKEN")
    in_connection = [part.partition("=")[2] for part in connection.split(";") if "Key=" in part or "sig=" in part]
    for secret in (key, token, *in_connection):
        remember_secret(secret)
    if connection:
        client = ContainerClient.from_connection_string(connection, container, **_REQUEST_SIZES)
        if client.account_name != account:
            raise ConfigError(
                f'AZURE_STORAGE_CONNECTION_STRING is for the account "{client.account_name}", not "{account}".',
                "Correct it or the URL, or unset it to use another credential.",
            )
        return client
    from azure.identity import DefaultAzureCredential

    credential = {"account_name": account, "account_key": key} if key else token or DefaultAzureCredential()
    return ContainerClient(f"https://{host}", container, credential, **_REQUEST_SIZES)
