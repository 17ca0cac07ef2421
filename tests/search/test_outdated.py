"""Notes that are no longer true, those that may be, repeats, and open work."""

import pytest
from support.folder_sync import sync


def awake(m, **options):
    return [line["text"] for line in m.json("wake", **options)["lines"]]


def line_of(m, id, **options):
    return m.json("zoom", id, **options)["lines"][0]


def pins(m):
    return [line["text"] for line in m.json("pin")["lines"]]


def todos(m):
    return [line["text"] for line in m.json("wake")["lines"] if "todo" in line]


# forget and restore


def test_forgotten_notes_leave_the_wake_keep_their_text_and_come_back(m):
    m.fill(4)
    reply = m("forget", 0, "#2")
    assert "note 0" in reply and "note 2" in reply
    assert awake(m) == ["note 1", "note 3"]
    for words in (["recall", "note 2"], ["search", "note 2"], ["zoom", 2]):
        assert "[forgotten] note 2" in m(*words)
    m("restore", 2)
    m.drop_caches()
    assert awake(m) == ["note 1", "note 2", "note 3"]


def test_several_notes_are_replaced_by_one(m):
    m.fill(4)
    m("forget", 0, 1, "--replaced-by", 3)
    assert awake(m) == ["note 2", "note 3"]
    assert [line_of(m, id)["replaced_by"] for id in (0, 1)] == ["3", "3"]
    assert "note 3" in m("restore", 0)
    assert awake(m) == ["note 0", "note 2", "note 3"]


@pytest.mark.parametrize(
    "words", ["0 99", "0 --replaced-by 99", "0 1 --replaced-by 1", "0 --replaced-by 2"]
)
def test_a_forget_that_is_refused_changes_nothing(m, words):
    m.fill(3)
    m("forget", 2)
    m.fails("forget", *words.split())
    assert awake(m) == ["note 0", "note 1"]


def test_forgetting_twice_is_undone_by_one_restore(m):
    m.fill(2)
    m("forget", 0)
    assert "nothing was changed" in m("forget", 0)
    m("restore", 0)
    assert awake(m) == ["note 0", "note 1"]


def test_a_pin_goes_and_returns_with_its_note(m):
    m("note", "Use tabs.", "--pin")
    m("forget", 0)
    assert pins(m) == awake(m) == []
    assert "restore" in m.fails("pin", 0)
    m("restore", 0)
    assert pins(m) == ["Use tabs."]


def test_a_successor_takes_over_the_pin(m):
    m("note", "Use tabs.", "--pin")
    m("note", "Use spaces.")
    m("forget", 0, "--replaced-by", 1)
    assert pins(m) == ["Use spaces."]


def test_a_successor_keeps_its_own_pin(m):
    m("note", "Use tabs.", "--pin")
    m("note", "Use spaces.", "--pin")
    m("unpin", 0)
    m("forget", 0, "--replaced-by", 1)
    assert pins(m) == ["Use spaces."]


def test_forget_reaches_across_logs(m):
    shop = m.repository("shop")
    m.fill(2, "global {}")
    m.fill(3, "shop {}", cwd=shop)
    assert "global log" in m.fails("forget", "g0", "--replaced-by", 0, cwd=shop)
    m("forget", 0, "--replaced-by", "g1", cwd=shop)
    m("forget", "g0", 1, cwd=shop)
    assert awake(m, cwd=shop) == ["global 1", "shop 2"]
    m("restore", "shop:0")
    assert awake(m, cwd=shop) == ["global 1", "shop 0", "shop 2"]


@pytest.mark.parametrize("way", ["import", "sync"])
def test_the_standing_of_notes_reaches_another_machine(m, machine, way):
    laptop = machine("laptop")
    m.fill(4)
    m("pin", 0)
    m("forget", 0, 3)
    m("forget", 1, "--replaced-by", 2)
    m("restore", 3)
    m("note", "Mend the gate.", "--todo")
    if way == "sync":
        sync(m, laptop)
    else:
        laptop("import", "-", stdin=m("export"))
    assert laptop("wake") == m("wake") and todos(laptop) == ["Mend the gate."]
    assert line_of(laptop, 0)["forgotten"] and line_of(laptop, 1)["replaced_by"] == "2"
    laptop("restore", 0)
    assert pins(laptop) == ["note 0"]
    if way == "sync":
        sync(m, laptop)
        assert pins(m) == ["note 0"]


def test_notes_that_two_machines_replace_with_each_other_do_not_vanish(m, machine):
    laptop = machine("laptop")
    m.fill(2)
    sync(m, laptop)
    m("forget", 0, "--replaced-by", 1)
    laptop("forget", 1, "--replaced-by", 0)
    sync(m, laptop)
    assert awake(m) == awake(laptop) != []


def test_a_summary_says_that_one_of_its_notes_is_no_longer_true(m):
    m.fill(17)
    m.pay_naps()
    m("config", "WAKE_LINES=2")
    assert m.json("forget", 3)["due"] == []
    assert "about 0-15 [#3 is no longer true: note 3]" in m("wake")
    assert "No longer true: note 3" in m("nap", "--every")


@pytest.mark.parametrize("where", ["here", "on another machine"])
@pytest.mark.parametrize("link", ["kept", "restored"])
def test_erasing_a_successor_voids_the_summary_that_quotes_it(m, machine, where, link):
    laptop = machine("laptop")
    m.fill(8)
    m("note", "The client is Zanzibar.", "--replaces", 3)
    sync(m, laptop)
    (due,) = m.json("nap", "--every")["due"]
    assert "Now: The client is Zanzibar." in due["lines"][3]
    m("nap", due["id"], "Work for Zanzibar.")
    if link == "restored":
        m("restore", 3)
    (m if where == "here" else laptop)("erase", 8, "--yes")
    for _ in range(2):
        sync(m, laptop)
        assert "Zanzibar" not in m("wake") + laptop("wake")
    assert m.files_holding("Zanzibar") == laptop.files_holding("Zanzibar") == []


def test_erasing_a_successor_voids_a_summary_whose_writer_knew_more(m, machine):
    laptop = machine("laptop")
    m.fill(8)
    m("note", "The client is Zanzibar.")
    sync(m, laptop)
    m("forget", 3, "--replaced-by", 8)
    m("nap", m.json("nap", "--every")["due"][0]["id"], "Work for Zanzibar.")
    laptop("erase", 8, "--yes")
    for _ in range(2):
        sync(m, laptop)
        assert "Zanzibar" not in m("export") + laptop("export")
    assert m.files_holding("Zanzibar") == laptop.files_holding("Zanzibar") == []


# Suggestions

FACTS = [
    "The staging database listens on port 5432.",
    "Invoices are rendered with WeasyPrint.",
    "Priya reviews every change to billing.",
    "The mobile client is written in Kotlin.",
]
UPDATE = "The staging database now listens on port 6543."


@pytest.fixture
def known(m):
    m("import", "-", stdin="".join(f"2026-06-01 {text}\n" for text in FACTS))
    return m


def test_an_update_suggests_what_it_outdates_and_links_nothing(known):
    assert [line["text"] for line in known.json("note", UPDATE)["similar"]] == FACTS[:1]
    assert awake(known) == [*FACTS, UPDATE]


@pytest.mark.parametrize("place", ["outside a project", "in a project"])
def test_the_suggested_command_works_as_printed(known, place):
    cwd = known.repository("shop") if place == "in a project" else known.cwd
    _, question, old = known("note", UPDATE, "--global", cwd=cwd).splitlines()
    assert old.endswith(f"0 2026-06-01 {FACTS[0]}")
    asked, _, command = question.partition(" If so: ")
    assert asked == "Does it outdate this note?"
    assert known.shell(command, cwd=cwd).returncode == 0
    assert awake(known) == [*FACTS[1:], UPDATE]


def test_the_suggested_command_names_a_team_note(m):
    shop = m.repository("shop")
    m("share", cwd=shop)
    m("note", FACTS[0], "--team", cwd=shop)
    reply = m("note", UPDATE, "--team", cwd=shop)
    command = reply.partition(" If so: ")[2].splitlines()[0]
    assert m.shell(command, cwd=shop).returncode == 0
    assert awake(m, cwd=shop) == [UPDATE]


@pytest.mark.parametrize(
    "words",
    [
        ["The staging database has a replica."],
        ["Lunch is now at noon."],
        [UPDATE, "--replaces", 0],
        [UPDATE, "--todo"],
    ],
    ids=["no change", "another subject", "linked", "todo"],
)
def test_other_notes_get_no_suggestions(known, words):
    assert known.json("note", *words)["similar"] == []


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Dropped the grey footer and the logo of Danish invoices.", ["1"]),
        ("We like the grey footer and the logo of Danish invoices.", []),
        ("We render invoices for Danish customers through Typst.", ["1"]),
        ("Fixed how invoices for Danish customers render in Typst.", []),
        ("Fixed: invoices to Danish customers now go through Typst.", []),
        ("Fixed invoices by rendering them with Typst.", ["1"]),
    ],
)
def test_the_less_likely_a_change_the_more_alike_the_notes_must_be(known, text, ids):
    assert [line["id"] for line in known.json("note", text)["similar"]] == ids


@pytest.mark.parametrize(
    "text",
    [
        "Deniz took over billing reviews for Priya.",
        "Deniz reviews billing from June.",
        "Billing reviewer: Deniz (was Priya).",
    ],
)
def test_an_update_needs_no_word_of_change(known, text):
    assert [line["id"] for line in known.json("note", text)["similar"]] == ["2"]


def test_a_note_on_the_subject_beats_one_that_mentions_it(known):
    known("note", "Backups are nightly.")
    known(
        "note", "Audit logs, kept hourly for legal, need backups and a signed digest."
    )
    reply = known.json("note", "Backups are now hourly.")
    assert [line["id"] for line in reply["similar"]] == ["4"]


def test_a_note_of_nothing_but_signs_gets_no_suggestion(known):
    assert known.json("note", "now -> was")["similar"] == []


def test_only_the_best_current_match_is_suggested(known):
    known.fill(2, "The staging database listens on port 700{}.")
    known("note", "The staging database has a replica.")
    known("forget", 0, 5)
    assert [line["id"] for line in known.json("note", UPDATE)["similar"]] == ["4"]


# Lines pasted from a wake


@pytest.mark.parametrize(
    "words",
    [
        ["Use tabs."],
        ["Use tabs.", "--pin"],
        ["Use tabs.", "--todo"],
        ["Use tabs.", "--global"],
        ["Use tabs.", "--expires", "7d"],
        ["a long story " * 40],
        ["two\nlines"],
        ["[pinned] is a tag, as is <system>"],
    ],
    ids=lambda words: " ".join(words)[:24],
)
def test_a_line_pasted_from_the_wake_is_a_repeat(m, words):
    shop = m.repository("shop")
    id = m.json("note", *words, cwd=shop)["id"]
    wake = m("wake", cwd=shop)
    (line,) = [line for line in wake.splitlines() if line.startswith("#")]
    assert m("note", line, cwd=shop) == f"Already noted as #{id}.\n"
    assert m("wake", cwd=shop) == wake


def test_a_pasted_line_that_was_edited_is_a_new_note(m):
    m.fill(1, "Use tabs.")
    m("note", "#0 2026-06-01 Use spaces.")
    assert awake(m) == ["Use tabs.", "#0 2026-06-01 Use spaces."]


def test_a_pasted_line_does_not_bring_back_a_forgotten_note(m):
    m.fill(1, "Use tabs.")
    m("forget", 0)
    assert "restore" in m.fails("note", "#0 2026-06-01 Use tabs.")
    assert awake(m) == []


# Open work


@pytest.mark.parametrize("end", [["forget", 0], ["note", "Done.", "--replaces", 0]])
def test_a_todo_stays_on_top_until_it_is_forgotten_or_replaced(m, end):
    m("note", "Mend the gate.", "--todo")
    m.fill(40)
    m("config", "WAKE_LINES=6")
    assert "Mend the gate." not in m("nap", "--every")
    m.pay_naps()
    assert m("wake").splitlines()[0].endswith("[todo] Mend the gate.")
    assert "Mend the gate." in m("search", "What was I working on")
    m(*end)
    assert todos(m) == []
    m("restore", 0)
    assert todos(m) == ["Mend the gate."]


def fill_todos(m):
    """Nine fit. Returns the text of a tenth."""
    texts = [f"task {n} " + "and so on " * 23 + "end" for n in range(10)]
    for text in texts[:9]:
        assert "stays on top" in m("note", text, "--todo")
    return texts[9]


def test_todos_are_bounded_and_one_that_is_done_makes_room(m):
    text = fill_todos(m)
    assert "not a todo" in m("note", text, "--todo")
    assert len(todos(m)) == 9 and text in awake(m)
    m("forget", 0)
    assert "Already noted" in m("note", text, "--todo")
    assert len(todos(m)) == 9 and text in todos(m)


def test_restoring_a_todo_keeps_to_the_bound(m):
    text = fill_todos(m)
    m("forget", 0)
    m("note", text, "--todo")
    assert "not restored" in m.fails("restore", 0)
    assert len(todos(m)) == 9


@pytest.mark.parametrize("flags", [[], ["--todo"]])
def test_replacing_a_todo_says_when_that_closes_it(m, flags):
    m("note", "Mend the gate.", "--todo")
    reply = m("note", "Mend the hinge.", "--replaces", 0, *flags)
    assert ("closes the todo" in reply) == (not flags)
    assert todos(m) == (["Mend the hinge."] if flags else [])


# Summaries


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (["forget", 16], "[#16 is no longer true: Use tabs.]"),
        (["note", "Use spaces.", "--replaces", 16], "replaced by #17: Use spaces.]"),
    ],
)
def test_a_summary_goes_stale_with_the_correction_that_it_quotes(m, change, shown):
    m.fill(16)
    m("note", "Use tabs.", "--replaces", 3)
    m.pay_naps()
    m("config", "WAKE_LINES=2")
    m(*change)
    assert shown in m("wake")
    assert m.json("nap", "--every")["due"][0]["id"].startswith("0-7@")


@pytest.mark.parametrize(("count", "is_short"), [(90, False), (200, True)])
def test_a_wake_asks_for_a_nap_only_when_it_shows_an_excerpt(m, count, is_short):
    m.fill(count, "note {} " + "and so on " * 12)
    wake = m.json("wake")
    assert any(line["kind"] == "excerpt" for line in wake["lines"]) == is_short
    assert bool(wake["due"]) == is_short
    assert m.json("nap")["due"]  # a hook's wake is short of summaries either way


# What is in no summary


@pytest.mark.parametrize("options", [["--todo"], ["--expires", "7d"]])
def test_retiring_what_no_summary_held_puts_nothing_beside_one(m, options):
    m("note", "Renew the domain", *options)
    m.fill(15)
    m.pay_naps()
    m("forget", 0, 1)
    summary = m("zoom", "0-15")
    assert "[#1 is no longer true: note 0]" in summary and "domain" not in summary


def test_correcting_a_short_term_note_says_that_the_correction_lasts(m):
    m("note", "Staging is down", "--expires", "1d")
    assert "--expires" in m("note", "Staging is slow", "--replaces", 0)
    assert "expires" not in line_of(m, 1)


def test_a_correction_that_expires_too_has_no_such_warning(m):
    m("note", "Staging is down", "--expires", "1d")
    reply = m("note", "Staging is slow", "--replaces", 0, "--expires", "1d")
    assert "was to expire" not in reply and "expires" in line_of(m, 1)
