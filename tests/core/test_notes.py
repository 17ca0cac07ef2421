"""Notes: saving, repeats, corrections, pins, expiry, and `recall` and `zoom`."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.branching import let_days_pass

import memo


def texts(reply):
    return [line["text"] for line in reply.get("lines", []) + reply.get("hits", [])]


def test_a_position_is_an_id(m):
    assert m("note", "first") == "Saved as #0.\n"
    assert m("note", "second", "in", "several", "words") == "Saved as #1.\n"
    assert texts(m.json("wake")) == ["first", "second in several words"]


@pytest.mark.parametrize(
    "text",
    [
        "it's $212, run `x`",
        "C:\\new\\table and \\\\n stay as they are\\",
        "one\ttab\treplaces=0",
        "--force is banned",
        "--target=x86_64 is needed for cargo test",
        "-5 degrees",
        "<b>bold</b>",
        "Łódź, 東京, 👩‍💻, עברית",
    ],
)
def test_a_note_comes_back_byte_for_byte(m, text):
    m("note", text)
    assert texts(m.json("zoom", 0)) == texts(m.json("wake")) == [text]


def test_a_note_from_standard_input(m):
    m("note", "-", stdin="it's\r\non two lines\n")
    assert texts(m.json("zoom", 0)) == ["it's\non two lines"]


@pytest.mark.parametrize(
    "text", ["", " \n", "\x1b[0m", "<your line>", "<one line>", "...", "--verbose"]
)
def test_what_is_not_a_note_is_refused(m, text):
    m.fails("note", text)
    assert m.json("wake")["lines"] == []


def test_help_is_not_stored(m):
    assert "Usage" in m("note", "--help")
    assert m.json("wake")["lines"] == []


@pytest.mark.parametrize("letter", ["x", "é", "語", "🙂", "\\", "a\nb"])
def test_every_length_around_the_end_of_a_record_is_kept_whole(m, letter):
    memory = m.api()
    lengths = [
        94,
        280,
        281,
        *(size // len(letter.encode()) for size in range(148, 316, 4)),
    ]
    notes = [f"{n} {letter * length}" for n, length in enumerate(lengths)]
    for text in notes:
        memo.note(memory, text)
    assert texts(memo.recall(memory, ".")) == notes


def test_a_long_note_is_marked_in_wake_and_whole_elsewhere(m):
    text = "The start. " + "filler " * 9000 + "The pelican is last."
    assert "kept whole" in m("note", "-", stdin=text)
    woke = m("wake")
    assert "The start." in woke and "chars]" in woke and len(woke) < 400
    assert texts(m.json("zoom", 0)) == texts(m.json("recall", "pelican")) == [text]
    assert "pelican" in m("search", "pelican")


def test_the_limit_is_64_kib(m):
    m("note", "-", stdin="x" * 65536)
    assert "64 KiB" in m.fails("note", "-", stdin="y" * 65537)
    assert "64 KiB" in m.fails("note", "-", stdin="語" * 30000)


def test_a_repeat_adds_nothing_and_names_the_note(m):
    m("note", "Tests run on port 5433.")
    m("note", "something else")
    assert m("note", "tests  run on port 5433") == "Already noted as #0.\n"
    assert m("note", "Tests run on port 5434.") == "Saved as #2.\n"


def test_a_repeat_of_what_is_no_longer_current_is_new(m):
    m("note", "Use npm.")
    m("note", "Use pnpm.", "--replaces", 0)
    assert m("note", "Use npm.", "--replaces", 1).startswith("Saved as #2.")


def test_a_lasting_note_is_no_repeat_of_a_passing_one(m):
    m("note", "No deploys.", "--expires", "1d")
    assert m("note", "No deploys.") == "Saved as #1.\n"


def test_parallel_writers_get_their_own_ids_and_naps(m):
    m("config", "WAKE_LINES=8")
    m.fill(7)
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda n: m.json("note", f"writer {n}"), range(16)))
    assert sorted(int(reply["id"]) for reply in replies) == list(range(7, 23))
    asked = [due["id"] for reply in replies for due in reply["due"]]
    assert asked and len(asked) == len(set(asked))


# Corrections


def test_a_replaced_note_points_to_its_successor_wherever_it_appears(m):
    m("note", "Deploy to Heroku.")
    assert "Deploy to Heroku." in m("note", "Deploy to Fly.", "--replaces", "#0")
    m("note", "Deploy to Render.", "--replaces", 1)
    assert [line["id"] for line in m.json("wake")["lines"]] == ["2"]
    for words in (
        ["recall", "heroku"],
        ["search", "heroku"],
        ["zoom", 0],
        ["zoom", "0-2"],
    ):
        shown = [line for line in m(*words).splitlines() if "Heroku" in line]
        assert shown and all("replaced by #2" in line for line in shown), words


def test_correcting_a_replaced_note_leaves_one_current(m):
    m("note", "Port 1.")
    m("note", "Port 2.", "--replaces", 0)
    m("note", "Port 3.", "--replaces", 0)
    assert [
        hit["text"]
        for hit in m.json("recall", "port")["hits"]
        if "replaced_by" not in hit
    ] == ["Port 3."]


def test_a_correction_of_nothing_saves_nothing(m):
    m.fill(8)
    assert "no #9" in m.fails("note", "new", "--replaces", 9)
    assert "several notes" in m.fails("note", "new", "--replaces", "0-7")
    assert m.json("recall", "new")["hits"] == []


def test_a_summary_shows_a_later_correction_until_it_is_redone(m):
    m.fill(32)
    m.pay_naps()
    assert m.json("note", "It was wrong.", "--replaces", 3)["due"] == []
    due = m.json("nap", "--every")["due"]
    assert [item["id"].partition("@")[0] for item in due] == ["0-7", "0-15", "0-31"]
    assert "note 3" not in str(due) and "Now: It was wrong." in due[0]["lines"][3]
    m("config", "WAKE_LINES=2")
    assert "about 0-31 [#3 is replaced by #32. No longer true: note 3]" in m("wake")
    assert m.pay_naps() == 3
    assert "is replaced" not in m("wake")


def test_an_excerpt_leaves_out_a_replaced_note(m):
    m.fill(16)
    m("note", "It was wrong.", "--replaces", 0)
    assert "note 0" not in m("zoom", "0-15")


# Short-term notes


def test_a_short_term_note_leaves_wake_and_search_when_its_time_is_up(m):
    m("note", "The freeze lasts a week.", "--expires", "7d")
    m("note", "The freeze lasts a second.", "--expires", "1s", "--pin")
    time.sleep(1)
    assert (
        texts(m.json("wake"))
        == texts(m.json("search", "freeze"))
        == ["The freeze lasts a week."]
    )
    assert "[expired " in m("recall", "second")


def test_a_short_term_note_enters_no_summary_and_stays_in_wake(m):
    m("note", "The freeze is on.", "--expires", "7d")
    m.fill(7)
    assert "freeze" not in m("nap", "--every")
    m.fill(500, "later {}")
    assert m("wake").count("The freeze is on.") == 1


def test_an_expired_correction_leaves_wake(m):
    m.fill(16)
    m.pay_naps()
    m("note", "For now, use the spare host.", "--replaces", 3, "--expires", "1s")
    m("config", "WAKE_LINES=2")
    time.sleep(1)
    assert "spare host" not in m("wake")


@pytest.mark.parametrize("period", ["7", "d", "0d", "-1d", "soon", "99999999w"])
def test_a_bad_expiry_is_refused(m, period):
    assert "7d" in m.fails("note", "x", "--expires", period)


def test_a_correction_repeated_with_an_expiry_ends_and_nothing_returns(m):
    m("note", "The freeze ends on Monday", "--expires", "3d")
    m("note", "The freeze ends on Friday", "--replaces", 0)
    m("note", "The freeze ends on Friday", "--replaces", 1, "--expires", "7d")
    assert [line["id"] for line in m.json("wake")["lines"]] == ["2"]
    let_days_pass(m, 8)
    assert texts(m.json("wake")) == []


def test_a_note_repeated_as_a_todo_leaves_its_summary(m):
    m("note", "Rotate the keys")
    m.fill(8)
    m("nap", "0-7", "The keys are to be rotated")
    assert "Already noted as #0" in m("note", "Rotate the keys", "--todo")
    assert "[todo] Rotate the keys" in m("wake")
    (request,) = m.json("nap", "--every")["due"]
    assert request["id"].startswith("0-7@") and "keys" not in str(request["lines"])


# Pins


def test_a_pin_is_in_every_wake_word_for_word(m):
    rule = "Never push to main. " + "Open a PR. " * 40 + "Always."
    m("note", rule, "--pin")
    assert m("wake").count(rule) == 1
    m.fill(1000)
    assert texts(m.json("wake"))[0] == texts(m.json("wake", "--bytes", 1500))[0] == rule
    assert "Never push to main." in m("unpin", 0)
    assert rule not in m("wake")
    assert "Never push to main." in m("pin", "#0")
    assert rule in m("wake")


def test_past_the_total_size_a_note_is_saved_unpinned(m):
    m("note", "a" * 2000, "--pin")
    reply = m("note", "b" * 2000, "--pin")
    assert (
        reply.startswith("Saved as #1.")
        and "not pinned" in reply
        and "2,500 bytes" in reply
    )
    assert "2,500 bytes" in m.fails("pin", 1)
    m("unpin", 0)
    m("pin", 1)


def test_a_pin_passes_to_the_correction(m):
    m("note", "Old rule.", "--pin")
    m("note", "New rule.", "--replaces", 0)
    assert [line["text"] for line in m.json("wake")["lines"] if "pinned" in line] == [
        "New rule."
    ]
    assert "replaced by #1" in m.fails("pin", 0)


def test_a_repeat_can_pin(m):
    m("note", "A rule.")
    m("note", "A rule.", "--pin")
    assert [line["pinned"] for line in m.json("wake")["lines"]] == [True]


# Finding and erasing


def test_recall_matches_id_date_and_text_ignoring_case(m):
    m.fill(12, "École {}")
    assert texts(m.json("recall", "éCOLE 1.")) == ["École 10", "École 11"]
    assert texts(m.json("recall", "^#3 2026-06-01 é")) == ["École 3"]
    assert {"id", "kind", "time", "text"} <= m.json("recall", "3$")["hits"][0].keys()


def test_recall_explains_a_bad_or_runaway_pattern(m):
    m("note", "deploy " + "word " * 20)
    assert "not a regular expression" in m.fails("recall", "deploy (")
    assert "(.*)*" in m.fails("recall", r"(.*)*deploy\d")


def test_zoom_gives_a_notes_origin(m):
    m("note", "x", env={"CODEX_THREAD_ID": "thread-7"})
    assert "agent codex, session thread-7" in m("zoom", 0)


def test_erase_shows_first_and_then_destroys(m):
    m.fill(7)
    m("note", "The pelican " + "is long. " * 50 + "A pelican again.", "--pin")
    m("nap", "0-7", "About a pelican.")
    m("search", "pelican")
    shown = m("erase", 7)
    assert "pelican" in shown and "pelican" in m("wake")
    assert "git history" in m.shell(shown.partition("run: ")[2]).stdout
    assert m.files_holding("pelican") == []
    assert "erased" in m("zoom", 7)
    assert m.pay_naps() == 1


def test_the_api_returns_what_json_prints_and_prints_nothing(m, capfd):
    assert memo.note(m.api(), "from Python")["id"] == "0"
    assert memo.wake(m.api()) == m.json("wake")
    with pytest.raises(memo.MemoError):
        memo.zoom(m.api(), "5")
    assert capfd.readouterr() == ("", "")


def test_a_forget_that_fails_changes_nothing(m):
    m.fill(8)
    project = m.repository("shop")
    m("note", "Keep me", cwd=project)
    assert "no summary to forget" in m.fails("forget", 0, "g0-7", cwd=project)
    assert "Keep me" in m("wake", cwd=project)


def test_a_long_todo_is_not_said_to_be_shortened(m):
    text = "Mend the gate. " * 30 + "Soon"
    assert "first 280" not in m("note", text, "--todo") and text in m("wake")
