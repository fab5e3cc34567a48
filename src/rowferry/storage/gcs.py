"""Reads Google Cloud Storage, with Application Default Credentials."""

from collections.abc import Iterator
from contextlib import contextmanager

from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Client  # type: ignore[import-untyped]
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse  # type: ignore[import-untyped]

from rowferry.storage import PROCESSED_TAG, BucketStore, StoredFile, StoreError, split_location

_REQUEST_BYTES = 16 << 20


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (GoogleAPIError, GoogleAuthError, DataCorruption, InvalidResponse, OSError) as error:
        raise StoreError(
            f"Cloud Storage said: {error}", "Check the bucket's name, the network, and the Google credentials in use."
        ) from None


class GcsStore(BucketStore):
    def __init__(self, location: str, region: str | None) -> None:
        name, self._prefix = split_location(location)
        with _translated():
            self._bucket = Client(project=None).bucket(name)

    def _starting_with(self, start: str) -> Iterator[StoredFile]:
        with _translated():
            for blob in self._bucket.list_blobs(prefix=start):
                tagged = str((blob.metadata or {}).get(PROCESSED_TAG)).lower() == "true"
                url = f"gs://{self._bucket.name}/{blob.name}"
                yield StoredFile(url, blob.name, blob.name, str(blob.generation), tagged, size=blob.size or 0)

    def chunks(self, file: StoredFile) -> Iterator[bytes]:
        blob = self._bucket.blob(file.key, generation=int(file.version))
        with _translated():
            for start in range(0, file.size, _REQUEST_BYTES):
                # Raw, since a range of an object that the service would unzip on the way has no meaning.
                end = min(start + _REQUEST_BYTES, file.size) - 1
                yield blob.download_as_bytes(start=start, end=end, raw_download=True)

    def tag(self, file: StoredFile) -> bool:
        with _translated():
            blob = self._bucket.blob(file.key, generation=int(file.version))
            blob.reload()
            blob.metadata = {**(blob.metadata or {}), PROCESSED_TAG: "true"}
            blob.patch()
        return True
