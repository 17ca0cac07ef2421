"""A replaced note comes back: by `restore`, or when its exception ends."""

import shutil
import time

import pytest
from support.branching import let_days_pass
from support.folder_sync import overwrite
from support.reading import due

RULE, NEW = "Never deploy on Friday", "Deploy on any day"
EXCEPTION = "Deploys are allowed today"


def current(m):
    """Whether each current note is pinned, by its text."""
    notes = [line for line in m.json("wake")["lines"] if "replaced_by" not in line]
    return {line["text"]: "pinned" in line for line in notes}


@pytest.fixture
def copy(m, machine):
    """Makes a new memory from an export of `m`."""

    def make(name="copy"):
        other = machine(name)
        other("import", "-", stdin=m("export"))
        return other

    return make


@pytest.fixture
def rule(m):
    m("note", RULE, "--pin")


# restore


def test_a_restored_note_is_current_wherever_it_appears(m):
    m("note", RULE)
    m("note", NEW, "--replaces", 0)
    assert RULE in m("restore", 0)
    assert current(m) == {RULE: False, NEW: False}
    for words in (["recall", "friday"], ["search", "friday"], ["zoom", 0]):
        reply = m(*words)
        assert RULE in reply and "replaced by" not in reply, words


def test_the_pin_goes_back_to_the_restored_note(m, rule):
    m("note", NEW, "--replaces", 0)
    m("restore", 0)
    assert current(m) == {RULE: True, NEW: False}
    m.drop_caches()
    assert current(m) == {RULE: True, NEW: False}
    m("doctor")


def test_a_replacement_keeps_a_pin_of_its_own(m):
    m("note", RULE)
    m("note", NEW, "--replaces", 0, "--pin")
    m("restore", 0)
    assert current(m) == {RULE: False, NEW: True}


def test_only_the_named_note_of_several_is_restored(m):
    m.fill(2)
    m("note", NEW, "--replaces", "0,1")
    m("restore", 1)
    assert current(m) == {"note 1": False, NEW: False}


def test_a_restored_note_can_be_replaced_and_restored_again(m, rule):
    m("note", NEW, "--replaces", 0)
    m("restore", 0)
    m("note", "Deploy before noon", "--replaces", 0)
    assert current(m) == {NEW: False, "Deploy before noon": True}
    m("restore", 0)
    assert current(m) == {RULE: True, NEW: False, "Deploy before noon": False}


def test_restoring_a_current_note_changes_nothing(m, rule):
    before = m("export")
    m.run("restore", 0)
    assert m("export") == before


def test_an_erased_or_unknown_note_cannot_be_restored(m, rule):
    m("note", NEW, "--replaces", 0)
    m("erase", 0, "--yes")
    assert "erased" in m.fails("restore", 0)
    assert "#9" in m.fails("restore", 9)
    assert current(m) == {NEW: True}


def test_restoring_holds_through_a_sync(m, machine, rule):
    m("note", NEW, "--replaces", 0)
    other = machine("other", init=False)
    overwrite(m, other)
    other("restore", 0)
    overwrite(other, m)
    assert current(m) == current(other) == {RULE: True, NEW: False}


def test_restoring_holds_through_export_and_import(m, copy, rule):
    m("note", NEW, "--replaces", 0)
    m("restore", 0)
    assert current(copy()) == {RULE: True, NEW: False}


def test_a_note_can_be_restored_with_its_pin_after_an_import(m, copy, rule):
    m("note", NEW, "--replaces", 0)
    other = copy()
    other("restore", 0)
    assert current(other) == {RULE: True, NEW: False}


def test_an_older_export_does_not_undo_the_restoring(m, rule):
    m("note", NEW, "--replaces", 0)
    older = m("export")
    m("restore", 0)
    m("import", "-", stdin=older)
    assert current(m) == {RULE: True, NEW: False}


def test_a_summary_that_left_the_note_out_is_due_again(m):
    m.fill(16)
    m("note", NEW, "--replaces", 3)
    assert "note 3" not in m("nap", "--every")
    m.pay_naps()
    m("restore", 3)
    assert due(m) == ["0-7", "0-15"]
    assert "note 3" in m("nap", "--every")
    assert "replaced by" not in m("zoom", "0-15")
    assert m.pay_naps() == 2


def test_a_restored_note_loses_its_pin_if_the_pins_have_filled_up(m):
    rule = RULE + " and so on" * 20
    m("note", rule, "--pin")
    m("forget", 0)
    for n in range(12):
        m("note", f"Rule {n:02} of the deployment" + " and so on" * 19, "--pin")
    pins = {text for text, is_pinned in current(m).items() if is_pinned}
    assert "not pinned" in m("restore", 0)
    assert current(m)[rule] is False
    assert {text for text, is_pinned in current(m).items() if is_pinned} == pins


# Exceptions


def test_a_rule_is_replaced_while_its_exception_lasts(m, copy, rule):
    m("note", EXCEPTION, "--replaces", 0, "--expires", "1d")
    assert list(current(m)) == list(current(copy())) == [EXCEPTION]


def test_a_rule_returns_when_its_exception_expires(m, copy, rule):
    m("note", EXCEPTION, "--replaces", 0, "--expires", "2s")
    early = copy("early")
    m("wake")
    time.sleep(2)
    assert current(m) == current(early) == current(copy("late")) == {RULE: True}
    assert "replaced by" not in m("search", "friday") + m("recall", "friday")
    m("unpin", 0)
    assert current(m) == {RULE: False}


def test_a_rule_returns_when_its_exception_is_erased(m, copy, rule):
    m("note", EXCEPTION, "--replaces", 0, "--expires", "1d")
    early = copy("early")
    for each in (m, early):
        each("erase", 1, "--yes")
    assert current(m) == current(early) == current(copy("late")) == {RULE: True}


def test_a_note_without_a_pin_returns_without_one(m):
    m("note", RULE)
    m("note", EXCEPTION, "--replaces", 0, "--expires", "1s")
    time.sleep(1)
    assert current(m) == {RULE: False}


def test_a_rule_does_not_return_once_its_exception_is_made_lasting(m, copy, rule):
    m("note", EXCEPTION, "--replaces", 0, "--expires", "3s")
    m("note", NEW, "--replaces", 1)
    time.sleep(3)
    assert current(m) == current(copy()) == {NEW: True}


def test_nor_does_erasing_that_exception_bring_it_back(m, rule):
    m("note", EXCEPTION, "--replaces", 0, "--expires", "1d")
    m("note", NEW, "--replaces", 1)
    m("erase", 1, "--yes")
    assert current(m) == {NEW: True}


def test_a_short_term_note_returns_for_the_rest_of_its_time(m, copy):
    m("note", "The freeze lasts a week", "--expires", "7d", "--pin")
    m("note", "A hotfix may go out", "--replaces", 0, "--expires", "1s")
    time.sleep(1)
    assert current(m) == current(copy()) == {"The freeze lasts a week": True}


def test_an_exception_does_not_undo_another_machines_correction(m, machine, rule):
    other = machine("other")
    shutil.copytree(m.memory, other.memory, dirs_exist_ok=True)
    other("note", NEW, "--replaces", 0)
    m("note", EXCEPTION, "--replaces", 0, "--expires", "1s")
    for path in other.memory.glob("global/*"):
        if not (m.memory / "global" / path.name).exists():
            shutil.copy(path, m.memory / "global")
    time.sleep(1)
    assert current(m) == {NEW: True}


def test_a_rule_returns_when_the_last_of_its_exceptions_ends(m, rule):
    m("note", EXCEPTION, "--replaces", 0, "--expires", "1d")
    m("note", "But not this second", "--replaces", 1, "--expires", "1s")
    time.sleep(1)
    assert current(m) == {EXCEPTION: True}
    m("erase", 1, "--yes")
    assert current(m) == {RULE: True}


def test_correcting_an_exception_that_has_ended_corrects_its_rule(m, rule):
    m("note", EXCEPTION, "--replaces", 0, "--expires", "1d")
    let_days_pass(m, 2)
    assert current(m) == {RULE: True}
    assert f"It replaces #0: {RULE}" in m("note", NEW, "--replaces", 1)
    assert current(m) == {NEW: True}
