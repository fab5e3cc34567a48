"""HISTORY keeps each version of a keyed row."""

from itertools import pairwise

import pytest

from tests.conformance import VERSIONED, each_source, each_target, once
from tests.support.proofs import audited, diff, listed, moves, repair

either_way = pytest.mark.parametrize("cursor", ["seq", None])


def versions(ferry, *columns):
    """Each key's versions in order, with whether each is current."""
    rows = ferry.values("t", "id", "etl_valid_from", "etl_valid_to", *(columns or ["v"]))
    rows.sort(key=lambda row: (row[0], row[1], row[2] is None))
    return [(key, *values, end is None) for key, _, end, *values in rows]


def loaded(ferry, source, cursor, **settings):
    source.create("t", VERSIONED, [(1, 10, 1000), (2, 20, 2000), (3, None, 3000)], key="id")
    ferry.control("t", "HISTORY", cursor, **settings)
    ferry.run()


def change_delete_and_return(ferry, source, cursor):
    loaded(ferry, source, cursor, on_delete="DELETE")
    source.update("t", {"v": None, "seq": 4000}, id=1)
    source.delete("t", id=2)
    source.insert("t", (4, 40, 4000))
    entry = ferry.load()
    assert (moves(entry), entry.is_match) == ((1, 1, 1), True)
    source.update("t", {"v": 10, "seq": 5000}, id=1)
    source.insert("t", (2, 20, 2000))
    assert moves(ferry.load()) == (1, 1, 0)
    assert versions(ferry) == [
        *[(1, 10, False), (1, None, False), (1, 10, True)],
        *[(2, 20, False), (2, 20, True), (3, None, True), (4, 40, True)],
    ]
    spans = ferry.values("t", "id", "etl_valid_from", "etl_valid_to")
    assert all(earlier[1] < earlier[2] == later[1] for earlier, later in pairwise(spans[:3]))
    assert spans[3][2] < spans[4][1]


@each_target
def test_versions_follow_each_other(ferry, source):
    change_delete_and_return(ferry, source, "seq")


@each_source
def test_versions_are_found_without_a_cursor(ferry, source):
    change_delete_and_return(ferry, source, None)


@once
@either_way
def test_reading_again_makes_no_version_and_ignore_closes_none(ferry, source, cursor):
    loaded(ferry, source, cursor)
    source.update("t", {"v": 11, "seq": 4000}, id=1)
    source.delete("t", id=2)
    assert moves(ferry.load()) == (0, 1, 0)
    assert moves(ferry.load()) == moves(ferry.load(full_refresh=True)) == (0, 0, 0)
    assert versions(ferry) == [(1, 10, False), (1, 11, True), (2, 20, True), (3, None, True)]


@once
@either_way
def test_a_new_column_makes_no_false_version(ferry, source, cursor):
    loaded(ferry, source, cursor)
    source.add_column("t", "extra", "integer", 5)
    source.update("t", {"v": 11, "seq": 4000}, id=1)
    assert moves(ferry.load()) == (0, 1, 0)
    source.update("t", {"extra": 6}, id=1)
    assert moves(ferry.load()) == (0, 1, 0)
    assert versions(ferry, "extra") == [(1, None, False), (1, 5, False), (1, 6, True), (2, None, True), (3, None, True)]
    entry = audited(ferry)
    assert (entry.is_match, entry.checked_columns) == (True, "id, v, seq")
    assert "does not cover: extra" in "".join(entry.notes)


@once
def test_a_repair_adds_versions_and_rewrites_none(ferry, source):
    loaded(ferry, source, "seq", on_delete="DELETE")
    source.update("t", {"v": 11}, id=1)
    source.delete("t", id=2)
    assert listed(repair(ferry)) == [("changed", "1", "v"), ("extra", "2")]
    assert versions(ferry) == [(1, 10, False), (1, 11, True), (2, 20, False), (3, None, True)]
    assert diff(ferry).ok


@once
def test_a_table_passes_through_every_keyed_load_type(ferry, source):
    source.create("t", VERSIONED, [(n, 0, 1000 * n) for n in range(5)], key="id")
    steps = [("FULL", None, ""), ("MIRROR", None, ""), ("INCREMENTAL", "seq", "FLAG"), ("HISTORY", "seq", "DELETE")]
    for number, (load_type, cursor, on_delete) in enumerate(steps):
        source.update("t", {"v": number}, id=4)
        source.delete("t", id=number)
        ferry.control("t", load_type, cursor, on_delete=on_delete, audit_level="checksum")
        assert ferry.load().is_match, load_type
    source.insert("t", (2, 7, 0))
    ferry.run()
    assert versions(ferry) == [(2, 0, False), (2, 7, True), (3, 0, False), (4, 2, False), (4, 3, True)]


@once
@pytest.mark.parametrize("change", ["update", "delete"])
def test_history_is_not_lost_to_another_load_type(ferry, source, change):
    loaded(ferry, source, None, on_delete="DELETE")
    source.update("t", {"v": 11}, id=1) if change == "update" else source.delete("t", id=1)
    ferry.run()
    kept = versions(ferry)
    ferry.control("t", "MIRROR")
    ferry.fails("versions")
    assert versions(ferry) == kept
