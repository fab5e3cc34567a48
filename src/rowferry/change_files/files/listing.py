"""What a file's name and folders say of it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nlargest
from urllib.parse import unquote

from rowferry.config.changes import FOLDER_PARTS, folder_pattern
from rowferry.model.errors import ConfigError
from rowferry.storage import Store, StoredFile, StoreError

# AWS DMS numbers the files of a full load, and names those of changes for the time at which it wrote them.
DMS_LOAD = r"LOAD[0-9A-F]{5,8}\.(csv|parquet)(\.gz)?"
DMS_CHANGES = r"\d{8}-\d{9,10}\.(csv|parquet)(\.gz)?"

# Hidden and unfinished files, and the tables in which AWS DMS keeps its own state.
_HIDDEN = re.compile(r"(^|/)(\.[^/]*|\+tmp|_temporary|__MACOSX)(/|$)|(^|/)awsdms_\w+/")
# A job's markers, notes, checksums, schemas, unfinished uploads, and a project's own files.
_NO_DATA = re.compile(
    r"_(success|committed|started|(common_)?metadata)\w*$|"
    r"(readme|license|notice|thumbs\.db|desktop\.ini)(\.txt)?$|.*_\$folder\$$|(md5|sha\d*)sums?(\.txt)?$"
    r"|.*\.(md|rst|crc|md5|sha\d*|avsc|tmp|part|inprogress|toml|ya?ml|sql|duckdb|duckdb\.wal)$",
    re.IGNORECASE,
)
# A storage sink can write the records' keys and headers beside their values.
_BESIDE = re.compile(r"(?<=\d)\.(keys|headers)\.(\w+\.)?\w+$")
_KEYS = re.compile(r"(?<=\d)\.keys\.(\w+\.)?\w+$")
_ENDING = re.compile(r"(\.(gz|snappy|zstd|lz4))?\.\w+(\.gz)?$")
_BOOKKEEPING = re.compile(
    r"^_[^+]*$|^([^+]*[-_.])?(offsets?|schemas?|history|manifest|metadata)\.[a-z.]+$", re.IGNORECASE
)
_TOPIC = re.compile(r"(?P<topic>[^+]+)\+\d+\+(?P<offset>\d+)\.")
_FOLDER_KEYS = {"db": "database", **{part: part for part in FOLDER_PARTS}}
_RELATIVES = 3


@dataclass(frozen=True)
class ListedFile(StoredFile):
    """A file with the others that help to read it.

    `keys` holds the key of each of its records. `relatives` are the largest files of its topic: they show what its
    tombstones mean, if it holds nothing else.
    """

    keys: StoredFile | None = None
    relatives: tuple[StoredFile, ...] = ()


def may_hold_changes(path: str) -> bool:
    """Rules out only what is clearly no data. Any other file is read, and fails if it cannot be."""
    if _HIDDEN.search(path) or _NO_DATA.match(path.rpartition("/")[2]):
        return False
    if _BESIDE.search(path):
        return holds_tombstone_keys(path)
    return not (path.endswith(".dat") and may_be_bookkeeping(path))  # Debezium Server's offsets and history


def holds_tombstone_keys(path: str) -> bool:
    """Tells the files in which a sink keeps the keys of tombstones, apart from the topic's other records."""
    return bool(_KEYS.search(path)) and "tombstone" in path.split("/")


def may_be_bookkeeping(path: str) -> bool:
    """Tells whether a file's name lets it be passed over if it holds no change events. Any other is an error."""
    folder, _, name = path.rpartition("/")
    return bool(_BOOKKEEPING.search(name) or re.fullmatch(r"_?(offsets?|schemas?)", folder.rpartition("/")[2]))


def series(url: str) -> str:
    """Gives a name that is the same for all the files that one writer numbers."""
    folder, _, name = url.rpartition("/")
    folder = re.sub(r"(^|/)([a-z_]+=)?[0-9-]+(?=/|$)", "", folder)
    topic = _TOPIC.match(name)
    return f"{folder}/{topic['topic'] if topic else re.sub(r'[0-9]+', '', name.partition('.')[0])}"


def folder_names(file: StoredFile, pattern: str) -> dict[str, str]:
    """Reads names from folders: by `pattern`, from the storage URL on, or else from key=value folders anywhere."""
    if pattern:
        found = folder_pattern(pattern).match(file.path)
        return found.groupdict() if found else {}
    pairs = (folder.partition("=") for folder in file.url.split("/")[:-1])
    return {part: unquote(value) for key, _, value in pairs if value and (part := _FOLDER_KEYS.get(key.lower()))}


def topic_names(path: str, record_name: str) -> dict[str, str]:
    """Reads server.schema.table from a record's name, or from the Debezium topic that a sink named the file for."""
    name, _, ending = record_name.rpartition(".")
    if ending not in ("Value", "Envelope") or "." not in name:
        topic = _TOPIC.match(path.rpartition("/")[2])
        name = topic["topic"] if topic else ""
    parts = name.split(".")
    return {"table": parts[-1], "schema": parts[-2] if len(parts) > 2 else ""}


def first_offset(path: str) -> int | None:
    """Reads the offset in its partition at which a sink's file starts."""
    topic = _TOPIC.match(path.rpartition("/")[2])
    return int(topic["offset"]) if topic else None


def dms_names(url: str) -> dict[str, str]:
    """Reads the folders schema/table, below which AWS DMS may add folders for the date."""
    folders = re.sub(r"/\d{2,4}([/_-]?\d{2,4}){1,3}$", "", url.rpartition("/")[0]).split("/")
    return dict(zip(("table", "schema"), reversed(folders), strict=False))


def dms_place(path: str) -> int:
    """Gives a number that puts a full load before the changes, and those in the order of their times."""
    name = path.rpartition("/")[2]
    return int(re.sub(r"\D", "", name).ljust(18, "0")) if re.fullmatch(DMS_CHANGES, name) else 1


def list_files(store: Store) -> tuple[list[StoredFile], list[StoredFile]]:
    """Lists the files that may hold changes, and apart from them those that their names rule out."""
    files: list[StoredFile] = []
    others: list[StoredFile] = []
    try:
        for file in store.files():
            (files if file.is_named or may_hold_changes(file.path) else others).append(file)
    except StoreError as error:
        raise ConfigError(error.cause, f"Nothing was changed. {error.remedy}") from None
    return _with_helpers(files, others), others


def _with_helpers(files: Sequence[StoredFile], others: Sequence[StoredFile]) -> list[StoredFile]:
    keys = {_KEYS.sub("", file.path): file for file in others if _KEYS.search(file.path)}
    topics = [_topic(file.path) for file in files]
    by_topic = defaultdict(list)
    for file, topic in zip(files, topics, strict=True):
        if not holds_tombstone_keys(file.path):
            by_topic[topic].append(file)
    largest = {
        topic: tuple(nlargest(_RELATIVES, group, key=lambda file: file.size)) for topic, group in by_topic.items()
    }
    return [
        ListedFile(**vars(file), keys=keys.get(_ENDING.sub("", file.path)), relatives=largest.get(topic, ()))
        for file, topic in zip(files, topics, strict=True)
    ]


def _topic(path: str) -> str:
    folder, _, name = path.rpartition("/")
    if topic := _TOPIC.match(name):
        return topic["topic"]
    return series(f"{folder}/") + re.sub(r"([-_]?\d+)+$", "", _ENDING.sub("", name))
