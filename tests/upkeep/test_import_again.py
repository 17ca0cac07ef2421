"""Importing a file again after it was edited."""

import json

import pytest

FILE = "## DB\n- Tests use port 5433\n- Backups run nightly\n"
NOTES = {"DB: Tests use port 5433", "DB: Backups run nightly"}
EDITED = {"DB: Tests use port 5434", "DB: Backups run nightly"}


def bring(m, text, name="MEMORY.md"):
    (m.home / name).write_text(text, "utf-8")
    return m("import", name)


def current(m):
    rows = map(json.loads, m("export").splitlines())
    return {r["text"] for r in rows if r["kind"] == "note" and "replaced_by" not in r}


def test_an_edit_replaces_the_old_note_once(m):
    bring(m, FILE)
    assert "1 earlier note now replaced" in bring(m, FILE.replace("5433", "5434"))
    assert "replaced" not in m("import", "MEMORY.md")
    assert current(m) == EDITED


def test_an_edit_can_be_taken_back_and_made_again(m):
    for port, expected in [("5433", NOTES), ("5434", EDITED)] * 3:
        bring(m, FILE.replace("5433", port))
        assert current(m) == expected


def test_a_deleted_line_is_kept_and_named(m):
    bring(m, FILE)
    reply = bring(m, "## DB\n- Tests use port 5433\n")
    assert "No longer in the file: 1 note" in reply and "Backups" in reply
    assert current(m) == NOTES


def test_a_renamed_heading_replaces_the_notes_under_it(m):
    bring(m, FILE)
    bring(m, FILE.replace("DB", "Storage"))
    assert current(m) == {text.replace("DB", "Storage") for text in NOTES}


def test_a_new_item_does_not_replace_an_unrelated_deleted_one(m):
    bring(m, FILE)
    bring(m, "## DB\n- Lint with ruff\n- Tests use port 5433\n")
    assert current(m) == NOTES | {"DB: Lint with ruff"}


def test_another_file_replaces_nothing(m):
    bring(m, FILE)
    bring(m, FILE.replace("5433", "5434"), "other.md")
    assert current(m) == NOTES | EDITED


def test_a_correction_made_in_memo_outlasts_the_file(m):
    bring(m, FILE)
    m("note", "DB: Tests use port 5434", "--replaces", "g0")
    bring(m, FILE)
    assert current(m) == EDITED


def test_an_item_that_moved_to_another_section_replaces_its_old_note(m):
    bring(m, "## Todo\n- Fix login\n- Add search\n## Done\n- Set up CI\n")
    reply = bring(m, "## Todo\n- Add search\n## Done\n- Set up CI\n- Fix login\n")
    assert "Todo: Fix login" in reply.partition("1 earlier note now replaced")[2]
    assert current(m) == {"Todo: Add search", "Done: Set up CI", "Done: Fix login"}


def test_a_run_of_another_length_replaces_nothing(m):
    bring(m, FILE)
    reply = bring(m, FILE.replace("5433", "5434\n- Lint with ruff"))
    assert "No longer in the file: 1 note" in reply and "replaced" not in reply


def test_a_line_beside_one_that_was_added_later_can_be_edited(m):
    for text in ("a b c d", "a new b c d", "a new edited c d"):
        bring(m, "".join(f"- {word}\n" for word in text.split()))
    assert current(m) == {"a", "new", "edited", "c", "d"}


def test_a_wholly_different_file_at_the_same_path_replaces_nothing(m):
    bring(m, FILE)
    bring(m, "## Style\n- Lint with ruff\n- Indent by four\n")
    assert current(m) == NOTES | {"Style: Lint with ruff", "Style: Indent by four"}


def test_a_line_that_was_inserted_later_can_be_edited_too(m):
    bring(m, FILE)
    bring(m, FILE.replace("- Backups", "- The pool has 5\n- Backups"))
    bring(m, FILE.replace("- Backups", "- The pool has 9\n- Backups"))
    assert current(m) == NOTES | {"DB: The pool has 9"}


def test_a_step_that_is_put_into_a_numbered_list_doubles_no_other(m):
    bring(m, "## Steps\n1. Build it\n2. Push it\n")
    bring(m, "## Steps\n1. Test it\n2. Build it\n3. Push it\n")
    assert current(m) == {
        "Steps: 1. Test it",
        "Steps: 2. Build it",
        "Steps: 3. Push it",
    }


def test_a_renamed_heading_keeps_what_was_forgotten_or_corrected(m):
    text = "## DB\n- Port is 5433\n- Use yarn\n- Pool is 5\n"
    bring(m, text)
    m("note", "Port is 5434", "--replaces", 0)
    m("forget", 1)
    reply = bring(m, text.replace("DB", "Database"))
    assert "stay forgotten, corrected or moved" in reply
    assert current(m) == {"Port is 5434", "Database: Pool is 5"}
    m("restore", 5)
    m("import", "MEMORY.md")
    assert "Database: Use yarn" in current(m)


def test_a_backup_brings_no_erased_note_into_another_log(m):
    shop = {"MEMO_PROJECT": "shop"}
    m("note", "The walrus is here", env=shop)
    m("note", "The clam is here", env=shop)
    m("export", "backup.jsonl")
    m("erase", 0, "--yes", env=shop)
    m("import", "backup.jsonl", "--global")
    assert "walrus" not in m("export") and "clam" in m("wake")


@pytest.mark.parametrize(
    "edited",
    [
        FILE.replace("DB", "Storage"),
        FILE.replace("## DB\n", ""),
        FILE.replace("- Tests", "3. Tests"),
        "## DB\n- Backups run nightly\n## Ports\n- Tests use port 5433\n",
    ],
)
def test_an_erased_line_stays_out_under_any_heading(m, machine, edited):
    bring(m, FILE)
    m("erase", "g0", "--yes")
    other = machine("other")
    other("import", "-", stdin=m("export"))
    for each in (m, other):
        assert "Left out 1 item that had been erased" in bring(each, edited)
        assert each.files_holding("5433") == []
        assert "Backups run nightly" in each("wake")


def test_an_erased_line_does_not_keep_other_words_out(m):
    bring(m, FILE)
    m("erase", "g0", "--yes")
    bring(m, FILE.replace("5433", "5434"))
    assert current(m) - {""} == EDITED


@pytest.mark.parametrize("route", [["blog"], ["blog", "shop"]])
def test_editing_a_line_whose_note_has_moved_names_the_copy(m, route):
    bring(m, FILE)
    id = "g0"
    for name in route:
        m("note", f"In the {name}", cwd=m.repository(name))
        m("move", id, name)
        id = f"{name}:1"
    assert "Already here: 2." in m("import", "MEMORY.md")
    reply = bring(m, FILE.replace("5433", "5434"))
    assert "No longer in the file: 1 note" in reply
    assert f"#{id}: DB: Tests use port 5433" in reply


def test_a_new_heading_does_not_bring_back_a_note_that_has_moved(m):
    bring(m, FILE)
    m("note", "In the blog", cwd=m.repository("blog"))
    m("move", "g0", "blog")
    bring(m, FILE.replace("DB", "Storage"))
    assert "5433" not in m("wake") and "5433" in m("wake", "--project", "blog")


TABLE = "text,pinned,todo,expires\nRenew the certificate,{}\nUse uv,,,\n"


@pytest.mark.parametrize(
    "before, after",
    [
        ("yes,,", "no,,"),
        ("yes,,", ",,"),
        (",yes,", ",no,"),
        (",,", ",,2099-01-01"),
        (",,2098-01-01", ",,2099-01-01"),
        (",,2098-01-01", ",,"),
    ],
)
def test_a_row_that_takes_away_a_pin_a_todo_or_an_expiry_is_named(m, before, after):
    assert "differ" not in bring(m, TABLE.format(before), "notes.csv")
    assert "differ" not in m("import", "notes.csv")
    wake = m("wake")
    reply = bring(m, TABLE.format(after), "notes.csv")
    assert "rows differ" in reply and "#0: Renew" in reply and "Use uv" not in reply
    assert m("wake") == wake


def test_a_row_can_add_a_pin_and_a_todo(m):
    bring(m, TABLE.format(",,"), "notes.csv")
    assert "differ" not in bring(m, TABLE.format("yes,yes,"), "notes.csv")
    assert "[pinned] [todo] Renew" in m("wake")


def test_a_title_above_json_is_left_out_in_a_text_file(m):
    reply = bring(m, 'My notes\n\n{"text": "Use uv"}\n{"text": "Use ruff"}\n', "a.txt")
    assert "left out the title: My notes" in reply
    assert current(m) == {"Use uv", "Use ruff"}


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_the_pins_and_todos_that_a_row_adds_are_counted(m, options):
    bring(m, TABLE.format(",,"), "notes.csv")
    (m.home / "notes.csv").write_text(TABLE.format("yes,yes,"))
    reply = m("import", "notes.csv", *options)
    assert "pinned." in reply and "marked as todo." in reply


@pytest.mark.parametrize("erased, other", [("g0", "g2@"), ("g2", "g0@")])
def test_erasing_a_line_names_it_under_its_other_heading(m, erased, other):
    bring(m, FILE)
    bring(m, FILE.replace("DB", "Storage"))
    assert other in m("erase", erased).partition("The same words stay in 1")[2]


@pytest.fixture
def moved(m):
    """Its first line's note has gone to the blog, and then got a new heading."""
    bring(m, FILE)
    m("note", "In the blog", cwd=m.repository("blog"))
    m("move", "g0", "blog")
    (m.home / "MEMORY.md").write_text(FILE.replace("DB", "Storage"))
    for options in (["--dry-run"], []):
        reply = m("import", "MEMORY.md", *options)
        assert "or moved" in reply and "No longer" not in reply
    return m


def test_a_moved_line_is_erased_under_both_headings(moved):
    moved("erase", "blog:1", "--yes")
    assert moved.files_holding("5433") == []


def test_a_moved_line_is_followed_under_its_new_heading(moved):
    edited = FILE.replace("DB", "Storage").replace("5433", "5434")
    assert "#blog:1: DB: Tests use port 5433" in bring(moved, edited)


@pytest.mark.parametrize("port, is_named", [("5434", False), ("5435", True)])
def test_editing_a_line_that_was_corrected_names_the_correction(m, port, is_named):
    bring(m, FILE)
    m("note", "DB: Tests use port 5434", "--replaces", "g0")
    reply = bring(m, FILE.replace("5433", port))
    assert ("#2: DB: Tests use port 5434" in reply) == is_named
