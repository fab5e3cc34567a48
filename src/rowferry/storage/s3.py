"""Reads change files from Amazon S3, and uploads a warehouse's files to it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import boto3  # type: ignore[import-untyped]
import botocore.exceptions as aws  # type: ignore[import-untyped]
import botocore.loaders  # type: ignore[import-untyped]
import botocore.session  # type: ignore[import-untyped]
from boto3.exceptions import S3UploadFailedError  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from urllib3.exceptions import HTTPError

from rowferry.storage import CHUNK_BYTES, PROCESSED_TAG, BucketStore, StoredFile, StoreError, split_location
from rowferry.storage.uploads import staging_error

# A TLS error inside a body comes unwrapped, as an HTTPError.
AWS_ERRORS = (aws.BotoCoreError, aws.ClientError, S3UploadFailedError, HTTPError)
_MAX_TAGS = 10
_PAGE_SIZE = _KEYS_PER_DELETE = 1000
_UPLOAD_NEEDS = "the AWS credentials (the URL's, or else this machine's) allow s3:PutObject and s3:DeleteObject"
# A session is for one thread, but sessions can share the API descriptions, which take far longest to load.
_descriptions = botocore.loaders.create_loader()


def _client(region: str | None, endpoint: str | None, credentials: Mapping[str, str]) -> Any:
    """Makes a client. With no `credentials`, it follows boto3's own chain of them."""
    core = botocore.session.get_session()
    core.register_component("data_loader", _descriptions)
    keys = {f"aws_{name}": value for name, value in credentials.items() if name != "profile"}
    session = boto3.Session(**keys, profile_name=credentials.get("profile"), region_name=region, botocore_session=core)
    config = Config(max_pool_connections=32, retries={"mode": "standard"})
    return session.client("s3", endpoint_url=endpoint, config=config)


def is_transient(error: BaseException) -> bool:
    """Tells whether an error of the AWS library comes from the network, or from a service that is busy."""
    cause = error.__context__ if isinstance(error, S3UploadFailedError) else error
    if isinstance(cause, aws.ClientError):
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return bool(status >= 500 or status == 429 or "Throttling" in cause.response.get("Error", {}).get("Code", ""))
    return isinstance(cause, aws.ConnectionError | aws.HTTPClientError | HTTPError)


@contextmanager
def _translated(staging: str = "") -> Iterator[None]:
    """Turns AWS's errors into a store's; or into a load's, for work on the URL `staging`."""
    try:
        yield
    except AWS_ERRORS as error:
        if staging:
            raise staging_error(staging, error, _UPLOAD_NEEDS, is_transient(error)) from error
        raise StoreError(
            f"S3 said: {error}", "Check the bucket's name, the network, and the AWS credentials in use."
        ) from None


class S3Store(BucketStore):
    def __init__(self, location: str, region: str | None) -> None:
        self._bucket, self._prefix = split_location(location)
        with _translated():
            self._client = _client(region, None, {})

    def _starting_with(self, start: str) -> Iterator[StoredFile]:
        with _translated():
            for page in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=start, MaxKeys=_PAGE_SIZE
            ):
                for item in page.get("Contents", ()):
                    key = item["Key"]
                    yield StoredFile(f"s3://{self._bucket}/{key}", key, key, item["ETag"].strip('"'), size=item["Size"])

    def chunks(self, file: StoredFile) -> Iterator[bytes]:
        with _translated(), closing(self._client.get_object(Bucket=self._bucket, Key=file.key)["Body"]) as body:
            yield from body.iter_chunks(CHUNK_BYTES)

    def is_tagged(self, file: StoredFile) -> bool:
        return self._tags(file).get(PROCESSED_TAG, "").lower() == "true"

    def tag(self, file: StoredFile) -> bool:
        # Writing tags replaces the whole set.
        tags = {**self._tags(file), PROCESSED_TAG: "true"}
        if len(tags) > _MAX_TAGS:
            return False
        tagging = {"TagSet": [{"Key": name, "Value": value} for name, value in tags.items()]}
        with _translated():
            # Writing tags takes no condition, so an object that is replaced between these two calls is still tagged.
            if self._client.head_object(Bucket=self._bucket, Key=file.key)["ETag"].strip('"') == file.version:
                self._client.put_object_tagging(Bucket=self._bucket, Key=file.key, Tagging=tagging)
        return True

    def _tags(self, file: StoredFile) -> dict[str, str]:
        with _translated():
            reply = self._client.get_object_tagging(Bucket=self._bucket, Key=file.key)
        return {tag["Key"]: tag["Value"] for tag in reply["TagSet"]}


class S3Staging:
    """Uploads to a folder on S3, and needs no right to list it."""

    def __init__(self, url: str, region: str | None, endpoint: str | None, credentials: Mapping[str, str]) -> None:
        self.url, self._bucket = url, split_location(url)[0]
        with _translated(url):
            self._client = _client(region, endpoint, credentials)

    def put(self, file: Path, url: str) -> None:
        with _translated(self.url):
            self._client.upload_file(str(file), self._bucket, split_location(url)[1])

    def remove(self, folder: str, files: Sequence[str]) -> None:
        failures = []
        for start in range(0, len(files), _KEYS_PER_DELETE):
            keys = [{"Key": split_location(url)[1]} for url in files[start : start + _KEYS_PER_DELETE]]
            with _translated(self.url):
                reply = self._client.delete_objects(Bucket=self._bucket, Delete={"Objects": keys, "Quiet": True})
            failures += reply.get("Errors", ())
        if failures:
            raise staging_error(self.url, failures[0].get("Code"), _UPLOAD_NEEDS)

    def region(self, *, listable: bool = False) -> str | None:
        """Returns the bucket's region. Raises if it is missing; with `listable`, also if S3 refuses to show it."""
        with _translated(self.url):
            try:
                reply = self._client.head_bucket(Bucket=self._bucket)
            except aws.ClientError as error:
                reply = error.response  # S3 names the region even when it refuses
                if listable or reply["Error"]["Code"] != "403":
                    raise
        region: str | None = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        return region

    def close(self) -> None:
        self._client.close()
