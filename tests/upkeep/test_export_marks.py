"""Restoring a backup changes no more than a sync with its machine would."""

import json

import pytest
from support.folder_sync import sync

CHANGES = [
    (["pin", "g0"], ["unpin", "g0"], "2026-06-01 note 0"),
    (["forget", "g0"], ["restore", "g0"], "2026-06-01 note 0"),
    (["unpin", "g1"], ["pin", "g1"], "[pinned] note 1"),
]


@pytest.fixture
def m(m):
    m.fill(6)
    m("pin", "g1")
    return m


@pytest.mark.parametrize("first, second, shown", CHANGES)
def test_a_backup_does_not_undo_what_came_after_it(m, machine, first, second, shown):
    m(*first)
    backup = m("export")
    m(*second)
    other = machine("other")
    other.fill(1, "elsewhere")
    for _ in range(3):  # so that its own marks count higher
        other("pin", "g0")
        other("unpin", "g0")
    other("import", "-", stdin=backup)
    sync(m, other)
    assert shown in m("wake") and m("wake") == other("wake")


@pytest.mark.parametrize("first, second, shown", CHANGES)
@pytest.mark.parametrize("step", [1, -1])
def test_of_two_backups_the_newer_holds(m, machine, first, second, shown, step):
    backups = []
    for words in (first, second):
        m(*words)
        backups.append(m("export"))
    other = machine("other")
    for backup in backups[::step]:
        other("import", "-", stdin=backup)
    assert shown in other("wake") and other("wake") == m("wake")


def test_a_backups_pins_are_kept_only_as_far_as_they_fit(m, machine):
    m("note", "a " * 700, "--pin")
    other = machine("other")
    other("note", "b " * 700, "--pin")
    assert "Not pinned: 1 note" in other("import", "-", stdin=m("export"))
    assert [line["text"][0] for line in other.json("pin")["lines"]] == ["b", "n"]


def test_a_count_that_leaves_no_room_for_later_marks_is_refused(m, machine):
    rows = list(map(json.loads, m("export").splitlines()))
    (row,) = (row for row in rows if row["kind"] == "marks")
    row["marks"][0][1] = "9" * 15
    backup = "\n".join(map(json.dumps, rows))
    assert "not as `export` writes it" in machine("b").fails(
        "import", "-", stdin=backup
    )


def test_a_backup_without_its_marks_rows_still_retires_notes(m, machine):
    m("forget", "g2")
    m("note", "newer", "--replaces", "g3")
    lines = m("export").splitlines(keepends=True)
    backup = "".join(line for line in lines if json.loads(line)["kind"] != "marks")
    other = machine("other")
    other("import", "-", stdin=backup)
    wake = other("wake")
    assert "note 2" not in wake and "note 3" not in wake and "newer" in wake
    assert "[replaced by #6]" in other("zoom", "g3")
