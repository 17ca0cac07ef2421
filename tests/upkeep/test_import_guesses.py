"""`import` takes no rule for a title, and no foreign row for one of its own export."""

import json

import pytest
from support.reading import rows

RULES = ["Use tabs", "Never push to main", "Run the linter", "Keep commits small"]
DATED = "2026-06-01 The port is 5434"
KEY = "0123456789abcdef"


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("bullet, gap", [("", "\n"), ("", "\n\n"), ("- ", "\n\n")])
def test_undated_rules_above_a_dated_line_are_notes(m, count, gap, bullet):
    rules = "\n".join(bullet + rule for rule in RULES[:count])
    assert "title" not in m("import", "-", stdin=rules + gap + DATED)
    assert [row["text"] for row in rows(m)] == ["The port is 5434", *RULES[:count]]


def test_one_sentence_above_a_dated_line_is_a_note(m):
    m("import", "-", stdin=f"Use tabs.\n{DATED}\n")
    assert [row["text"] for row in rows(m)] == ["The port is 5434", "Use tabs."]


def test_a_title_is_left_out_and_named(m):
    reply = m("import", "-", stdin=f"My diary\n========\n\n{DATED}\n")
    assert "the title" in reply and "My diary" in reply
    assert [row["text"] for row in rows(m)] == ["The port is 5434"]


@pytest.mark.parametrize(
    "more", [{}, {"id": "7"}, {"kind": "note"}, {"kind": "project"}, {"kind": "erased"}]
)
def test_a_foreign_row_keeps_its_other_fields(m, more):
    row = {"key": KEY, "text": "Use tabs", "owner": "Ada", "reason": "the linter"}
    m("import", "-", stdin=json.dumps(row | more))
    (note,) = rows(m)
    for words in ("Use tabs", "owner: Ada", "reason: the linter", KEY):
        assert words in note["text"]


def test_foreign_rows_with_one_key_are_all_kept(m):
    lines = [json.dumps({"key": KEY, "text": rule}) for rule in RULES]
    assert m.json("import", "-", stdin="\n".join(lines))["added"] == len(RULES)


def test_a_foreign_row_erases_no_note_whose_key_it_has(m):
    m("note", "Use tabs")
    row = {"key": rows(m)[0]["key"], "text": "Old", "erased": True}
    m("import", "-", stdin=json.dumps(row))
    assert rows(m)[0]["text"] == "Use tabs"
