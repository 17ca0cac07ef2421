"""`delegate` saves the lines of a model's answer, and never rewords them."""

import pytest
from support.delegating import converse, model
from support.reading import rows

import memo

NOTES = ["The project indents with tabs.", "Tests need port 5434."]
SUMMARY = "Eight crates were weighed at the dock."
WRAPPINGS = {
    "nothing": "{}",
    "lead-in": "Here are the notes:\n{}",
    "polite lead-in": "Sure! Here's a summary of what matters:\n\n{}",
    "bold lead-in": "**Notes:**\n{}",
    "fence": "```\n{}\n```",
    "named fence": "```text\n{}\n```",
    "heading": "## Notes\n\n{}",
    "thinking": "<think>\nWhat matters here?\n- Perhaps the port.\n</think>\n{}",
    "offer": "{}\n\nLet me know if you need anything else!",
    "wish": "{}\n\nHope this helps!",
    "all": "Here are the notes:\n\n# Notes\n```markdown\n{}\n```\n\nHope this helps!",
}


def listed(*lines):
    return "\n".join(f"- {line}" for line in lines)


def delegate(m, answer):
    return m.run("delegate", model(m, f"print({answer!r})"))


def derived(m, answer):
    """The notes that an answer about a conversation becomes."""
    converse(m)
    done = delegate(m, answer)
    assert done.returncode == 0, done.stderr
    return [row["text"] for row in rows(m) if row["kind"] == "note"]


def make_a_nap_due(m):
    m.fill(8)
    m("config", "WAKE_LINES=8")


def summarised(m, answer):
    """The summary that an answer about a block becomes."""
    make_a_nap_due(m)
    done = delegate(m, answer)
    assert done.returncode == 0, done.stderr
    return rows(m)[7]["summaries"][0]["text"]


def test_delegate_writes_every_due_summary_with_hooks_off(m):
    m.fill(129)
    m("config", "WAKE_LINES=2")
    command = model(m, "print('disabled is', os.environ['MEMO_DISABLED'])")
    assert m.json("delegate", command)["added"] == 3
    assert m.json("nap")["due"] == []
    halves = m.json("zoom", "0-127")["lines"]
    assert [line["text"] for line in halves] == ["disabled is 1"] * 2
    # 0-127 was asked for only when the summaries of its halves could be shown.
    assert (m.cwd / "asked").read_text().count("disabled is 1") == 2


@pytest.mark.parametrize(
    "script",
    [
        "pass",
        "print('fine'); sys.exit(3)",
        "print('a\\n' * 9)",
        "print('word ' * 2000)",
        "print(text)",
    ],
)
@pytest.mark.parametrize("work", ["nap", "conversation"])
def test_bad_output_saves_nothing(m, script, work):
    make_a_nap_due(m) if work == "nap" else converse(m)
    before = m("export")
    assert "not saved" in m.fails("delegate", model(m, script))
    assert m("export") == before


def test_a_missing_command_or_a_nested_call_is_refused(m):
    m.fill(8)
    assert "cannot run" in m.fails("delegate", m.home / "absent")
    assert "MEMO_DISABLED" in m.fails(
        "delegate", model(m, "print('fine')"), env={"MEMO_DISABLED": "1"}
    )


def test_a_conversation_that_left_no_note_gets_a_derived_one(m):
    for session, text in (
        ("s1", "We chose tabs"),
        ("s2", "Nice weather"),
        ("s3", "Already noted"),
    ):
        converse(m, session, text=text)
    m("note", "By hand", env={"CLAUDE_CODE_SESSION_ID": "s3"})
    command = model(
        m, "print('- Tabs, and password=hunter2hunter2' if 'tabs' in text else 'NONE')"
    )
    assert [m.json("delegate", command)["added"] for _ in range(2)] == [1, 0]
    asked = (m.cwd / "asked").read_text()
    assert [
        asked.count(text) for text in ("We chose tabs", "Nice weather", "Already noted")
    ] == [1, 1, 0]
    output = m("zoom", 1)
    assert "[derived] Tabs, and password=[REDACTED]" in output
    assert "We chose tabs" in m.shell(output.partition("Its conversation: ")[2]).stdout


@pytest.mark.parametrize("name", WRAPPINGS)
def test_notes_are_saved_without_their_wrapping(m, name):
    assert derived(m, WRAPPINGS[name].format(listed(*NOTES))) == NOTES


@pytest.mark.parametrize("name", WRAPPINGS)
def test_a_summary_is_saved_without_its_wrapping(m, name):
    assert summarised(m, WRAPPINGS[name].format(listed(SUMMARY))) == SUMMARY


@pytest.mark.parametrize("work", [make_a_nap_due, converse])
def test_a_request_asks_for_a_list(m, work):
    work(m)
    delegate(m, listed(SUMMARY))
    requests = (m.cwd / "asked").read_text().split(memo.DELEGATED)[1:]
    assert requests and all('your answer with "- "' in each for each in requests)


def test_the_wrapping_does_not_count_towards_five_notes(m):
    notes = [f"Service {n} has its own database." for n in range(5)]
    assert derived(m, WRAPPINGS["all"].format(listed(*notes))) == notes


def test_notes_that_only_look_like_wrapping_are_kept(m):
    notes = [
        "3 replicas run in production.",
        "2.5 GB is the upload limit.",
        "#412 is the ticket for the login bug.",
        "`make test` needs Docker.",
        "Deploys: never on Friday.",
    ]
    assert derived(m, "\n".join(notes)) == notes


@pytest.mark.parametrize(
    "answer",
    [
        "{0}\n- {1}",
        "- {1}\n{0}",
        "{1}\n```\n{0}\n```",
        "~~~text\n{0}\n~~~\n\n{1}",
        "{1}\n```\n{0}",
        "<think>\n- {0}\n</think>\n{1}",
    ],
)
def test_a_list_counts_alone_and_else_what_is_outside_fences(m, answer):
    assert derived(m, answer.format(*NOTES)) == NOTES[1:]


def test_with_no_list_the_lines_count_as_they_are(m):
    notes = ["Here is the summary: it failed.", "1. Build", "* Test", "No notes."]
    assert derived(m, "\n\n".join(notes)) == notes


@pytest.mark.parametrize("marker", ["", "- "])
def test_too_many_lines_are_refused(m, marker):
    converse(m)
    answer = "\n".join(f"{marker}Service {n} is up." for n in range(6))
    assert "not saved" in delegate(m, answer).stderr
    assert [row for row in rows(m) if row["kind"] == "note"] == []


@pytest.mark.parametrize(
    "answer",
    [
        "NONE",
        "None.",
        "Here are the notes:\n```\n- NONE\n```",
        "NONE\n\nThe user only said hello.",
    ],
)
def test_none_is_no_note(m, answer):
    assert derived(m, answer) == []


@pytest.mark.parametrize("answer", ["- ", "```", "<think>Hm.</think>\n```\n```"])
@pytest.mark.parametrize("work", ["nap", "conversation"])
def test_an_answer_of_wrapping_alone_saves_nothing(m, work, answer):
    if work == "nap":
        make_a_nap_due(m)
    else:
        converse(m)
    before = rows(m)
    delegate(m, answer)
    assert rows(m) == before


def test_names_full_of_backslashes_leave_a_derived_note_sound(m):
    converse(m, session="\\" * 100, agent="\\" * 20)
    for answer in NOTES:  # the second finds the conversation already noted
        assert delegate(m, answer).returncode == 0
    (path,) = m.memory.glob("global/notes-*")
    assert path.stat().st_size == 400
    assert NOTES[0] in m("wake")
    m("doctor")


@pytest.mark.parametrize(
    "text",
    [
        "The summary job runs at 02:00 UTC.",
        "Line length is 88; use ruff.",
        "OK button must stay green.",
        "The conversation table is partitioned by month.",
    ],
)
def test_a_note_that_begins_like_small_talk_is_kept_whole(m, text):
    assert derived(m, text) == [text]


@pytest.mark.parametrize("saved", [derived, summarised])
@pytest.mark.parametrize(
    "text",
    [
        "*.ts files are generated; never commit dist/*",
        "**/*.snap is ignored, and so is build/**",
        "__init__.py must not import __main__",
        "--force is never passed to git push",
        "#42 is the ticket for the login bug",
        "Feel free to rebase feature branches.",
        "Let me know before you deploy, says the user.",
        "Notes: keep them under 280 characters.",
    ],
)
def test_signs_and_words_that_look_like_wrapping_are_kept(m, saved, text):
    assert saved(m, text) in (text, [text])


def test_a_bullet_goes_and_the_asterisks_after_it_stay(m):
    notes = ["*.ts files are generated", "Never commit dist/*"]
    assert derived(m, listed(*notes)) == notes


PORTS = ["Tests use port 5433", "Lint with ruff", "Tests use port 5434"]


def current(m):
    notes = [row for row in rows(m) if row["kind"] == "note"]
    return [row["text"] for row in notes if "replaced_by" not in row]


@pytest.fixture
def ports(m):
    m("import", "-", stdin="".join(f"2026-06-01 {text}\n" for text in PORTS))


@pytest.mark.parametrize(
    "answer",
    [
        "0 replaced by 2",
        "- #0 is replaced by #2.",
        "Here are the notes:\n```\n- `0 replaced by 2`\n```",
        "0 replaced by 2\n1 replaced by 99",
    ],
)
def test_an_outdated_note_is_linked(m, ports, answer):
    assert "#2 replaces #0" in delegate(m, answer).stdout
    assert current(m) == PORTS[1:] and "5433" not in m("wake")
    m("restore", 0)
    assert "5433" in m("wake")


@pytest.mark.parametrize(
    "answer",
    [
        "NONE",
        "The ports differ.",
        "0 is not replaced by 2",
        "2 replaced by 0",
        "0 replaced by 0",
        "0 replaced by 99",
        "99 replaced by 100",
    ],
)
def test_any_other_answer_links_nothing(m, ports, answer):
    delegate(m, answer)
    assert current(m) == PORTS


def test_a_note_that_was_not_shown_replaces_nothing(m, ports):
    m("forget", 2)
    delegate(m, "0 replaced by 2")
    assert "5434" not in (m.cwd / "asked").read_text()
    assert current(m) == PORTS[:2]


@pytest.mark.parametrize(
    "answer, times", [("NONE", 1), ("0 replaced by 2", 1), ("The ports differ.", 2)]
)
def test_notes_are_looked_over_again_only_after_junk_or_news(m, ports, answer, times):
    def asked():
        return (m.cwd / "asked").read_text().count("Lint with ruff")

    delegate(m, answer)
    m.drop_caches()
    delegate(m, answer)
    assert asked() == times
    m("note", "Deploys are on Monday")
    delegate(m, "NONE")
    assert asked() == times + 1


def test_notes_are_not_looked_over_again_when_the_newest_is_not_current(m):
    m.fill(201)
    m("forget", 200)
    m.pay_naps()
    delegate(m, "NONE")
    (m.cwd / "asked").write_text("")
    delegate(m, "NONE")
    assert (m.cwd / "asked").read_text() == ""


def test_a_distant_note_is_shown_though_too_unlike_to_be_suggested(m):
    m("note", "Invoices are rendered with WeasyPrint.")
    m.fill(399)
    m.pay_naps()
    delegate(m, "NONE")
    text = "Fixed the slow export of invoices by calling Typst from a worker."
    assert m.json("note", text)["similar"] == []
    assert "#400 replaces #0" in delegate(m, "0 replaced by 400").stdout


def test_a_restored_note_is_not_linked_again(m, ports):
    delegate(m, "0 replaced by 2")
    m("restore", 0)
    m("note", "Deploys are on Monday")
    assert delegate(m, "0 replaced by 2").returncode == 0
    assert "Monday" in (m.cwd / "asked").read_text()
    assert current(m) == [*PORTS, "Deploys are on Monday"]
