"""Reads a local folder, or one file."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from rowferry.storage import CHUNK_BYTES, StoredFile, StoreError


class LocalStore:
    def __init__(self, location: str) -> None:
        path = unquote(location[len("file://") :]) if location.lower().startswith("file://") else location
        self._root = Path(path).expanduser().resolve()

    def files(self) -> Iterator[StoredFile]:
        try:
            if self._root.is_file():
                yield replace(_stored(str(self._root), self._root.name, self._root.stat()), is_named=True)
            else:
                yield from self._walk(str(self._root), "", frozenset())
        except OSError as error:
            raise StoreError(f"{error.filename} cannot be listed: {error.strerror}.", "Check the path.") from None

    def _walk(self, folder: str, above: str, parents: frozenset[str]) -> Iterator[StoredFile]:
        real = os.path.realpath(folder)
        if real in parents:
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    yield from self._walk(entry.path, f"{above}{entry.name}/", parents | {real})
                elif entry.is_file():
                    try:
                        yield _stored(entry.path, above + entry.name, entry.stat())
                    except FileNotFoundError:  # a writer renamed its temporary file
                        continue

    def chunks(self, file: StoredFile) -> Iterator[bytes]:
        try:
            with open(file.key, "rb") as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise StoreError(f"{error.strerror}.", "Check the file's permissions.") from None

    def is_tagged(self, file: StoredFile) -> bool:
        return False

    def tag(self, file: StoredFile) -> bool:
        return False


def _stored(key: str, path: str, status: os.stat_result) -> StoredFile:
    # The times only say whether to look again; the content's digest decides. No tool can set the change time back.
    version = f"{status.st_size}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"
    return StoredFile(_printable(key.replace(os.sep, "/")), _printable(path), key, version, False, size=status.st_size)


def _printable(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
