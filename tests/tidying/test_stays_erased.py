"""Erased text does not return by delegate, backfill, a fork or an old spare."""

import json
import re
import shutil
import sys

import pytest

WORD = "zanzibar"
SAID = f"The vault is in {WORD}"
DERIVED = f"Look in {WORD} for the vault"
TALK = ["Where is the vault?", SAID, "And the key?", "Under the mat", "Thanks"]


def transcript(m, session, texts=TALK, ids="u", day="2026-06-01", parent=""):
    """Write a Claude Code session. A fork has the same rows under another session."""
    path = m.home / ".claude" / "projects" / "work" / f"{session}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for n, text in enumerate(texts):
            row = {"type": "assistant" if n % 2 else "user", "uuid": f"{ids}{n}"}
            row |= {"sessionId": session, "cwd": str(m.cwd)}
            row |= {"timestamp": f"{day}T09:00:0{n}Z", "message": {"content": text}}
            if parent and n < len(TALK):  # as the SDK marks its copies
                row["forkedFrom"] = {"sessionId": parent, "messageUuid": f"u{n}"}
            print(json.dumps(row), file=file)


def delegate(m, answer=DERIVED):
    """Run delegate, and return what the model was asked."""
    script, asked = m.home / "model.py", m.cwd / "asked"
    keep = "open('asked', 'a').write(sys.stdin.read())"
    script.write_text(f"import sys\n{keep}\nprint({answer!r})\n")
    asked.write_text("")
    m("delegate", f"'{sys.executable}' -IS '{script}'")
    text = asked.read_text()
    asked.unlink()
    return text


def rows(m, kind):
    found = map(json.loads, m("export").splitlines())
    return [row for row in found if row["kind"] == kind]


def said(m, session):
    return [row["text"] for row in rows(m, "turn") if row["session"] == session]


def turn_id(m, text, session="s1"):
    (row,) = [
        r for r in rows(m, "turn") if (r["text"], r["session"]) == (text, session)
    ]
    return "t" + row["key"][:12]


def start_afresh(m):
    """Export, throw the memory and all its state away, and import into a new one."""
    export = m("export")
    shutil.rmtree(m.memory)
    shutil.rmtree(m.state)
    m("init")
    m("import", "-", stdin=export)


@pytest.fixture
def m(machine):
    """A memory with one captured conversation."""
    m = machine("home")
    transcript(m, "s1")
    m("backfill", "claude")
    return m


# Erasing a note


@pytest.mark.parametrize("moved", [False, True], ids=["in place", "after an import"])
@pytest.mark.parametrize("by_hand", [False, True], ids=["derived", "by hand"])
def test_an_erased_note_is_not_derived_again(m, by_hand, moved):
    if by_hand:
        m("note", DERIVED, env={"CLAUDE_CODE_SESSION_ID": "s1"})
    else:
        delegate(m)
    assert DERIVED in m("wake")
    m("erase", 0, "--yes")
    if moved:
        start_afresh(m)
    assert delegate(m) == ""
    transcript(m, "s1", [*TALK, "You are welcome"])
    assert m.json("backfill", "claude")["added"] == 1
    m.drop_caches()
    assert delegate(m) == ""
    assert m.files_holding(DERIVED) == []


@pytest.mark.parametrize("ids", ["u", "v"], ids=["same turn ids", "new turn ids"])
def test_an_erased_note_is_not_derived_again_from_a_fork(m, ids):
    delegate(m)
    m("erase", 0, "--yes")
    transcript(m, "fork", [*TALK, "You are welcome"], ids=ids)
    m("backfill", "claude")
    assert said(m, "fork") == [*(TALK if ids == "v" else []), "You are welcome"]
    if ids == "v":
        assert delegate(m) == ""
    else:  # only what is new in the fork is stored, and so shown
        assert delegate(m, "NONE").endswith("\n\nassistant: You are welcome\n")
    assert m.files_holding(DERIVED) == []


def test_erasing_a_note_leaves_its_turns_and_other_conversations(m):
    delegate(m)
    m("erase", 0, "--yes")
    assert said(m, "s1") == TALK
    transcript(m, "s2", ["We chose tabs"], ids="v", day="2026-06-02")
    m("backfill", "claude")
    asked = delegate(m, "Indent with tabs")
    assert "We chose tabs" in asked and WORD not in asked
    assert "Indent with tabs" in m("wake")


# Erasing a turn


def test_erasing_a_turn_erases_and_lists_the_notes_derived_from_it(m):
    delegate(m)
    preview = m("erase", turn_id(m, SAID))
    assert SAID in preview and DERIVED in preview
    assert DERIVED in m("wake")
    done = m.shell(preview[preview.rindex(m.launcher) :])
    assert done.returncode == 0 and DERIVED in done.stdout
    assert m.files_holding(WORD) == []
    assert WORD not in delegate(m, "NONE")
    m("doctor")


def test_a_note_derived_elsewhere_meanwhile_goes_when_the_tombstone_comes(m, machine):
    other = machine("other", init=False)
    shutil.copytree(m.memory, other.memory)
    m("erase", turn_id(m, SAID), "--yes")
    delegate(other)
    assert DERIVED in other("wake")

    shutil.copytree(m.memory, other.memory, dirs_exist_ok=True)
    assert DERIVED not in other("wake")
    assert other.files_holding(DERIVED) == []
    shutil.copytree(other.memory, m.memory, dirs_exist_ok=True)
    assert DERIVED not in m("wake")
    assert m.files_holding(WORD) == []


def test_erasing_a_turn_spares_notes_that_were_not_derived_from_it(m):
    delegate(m)
    m("note", "Written by hand", env={"CLAUDE_CODE_SESSION_ID": "s1"})
    transcript(m, "s2", ["We chose tabs"], ids="v", day="2026-06-02")
    m("backfill", "claude")
    delegate(m, "Indent with tabs")
    assert DERIVED in m("erase", turn_id(m, SAID), "--yes")
    left = [line["text"] for line in m.json("wake")["lines"]]
    assert left == ["Written by hand", "Indent with tabs"]


def test_erasing_a_turn_erases_and_lists_its_copy_in_a_fork(m):
    # Capture stores a fork's turns once, but release 0.1.0 stored them again.
    for row in rows(m, "turn"):
        copy = {name: row[name] for name in ("agent", "turn", "time", "role", "text")}
        m("import", "-", stdin=json.dumps({**copy, "session": "fork"}))
    both = {turn_id(m, SAID), turn_id(m, SAID, "fork")}
    for options in ([], ["--yes"]):
        lines = m.json("erase", min(both), *options)["lines"]
        assert {line["id"] for line in lines} == both
    assert m.files_holding(WORD) == []
    assert said(m, "s1") == said(m, "fork") == [t for t in TALK if t != SAID]


def test_the_same_words_said_on_another_day_are_no_copy(m):
    transcript(m, "s2", ["Thanks"], ids="v", day="2026-06-02")
    m("backfill", "claude")
    m("erase", turn_id(m, "Thanks"), "--yes")
    assert said(m, "s2") == ["Thanks"]


def test_an_export_has_a_row_without_text_for_an_erased_turn(m):
    m("erase", turn_id(m, SAID), "--yes")
    erased = rows(m, "erased")
    assert erased and not any(row.get("text") for row in erased)
    assert WORD not in m("export")
    start_afresh(m)
    assert len(rows(m, "erased")) == len(erased)
    assert rows(m, "note") == []


@pytest.mark.parametrize("moves", [0, 1, 2])
@pytest.mark.parametrize("fork", ["", "u", "v"], ids=["no fork", "same ids", "new ids"])
def test_backfill_does_not_bring_an_erased_turn_back(m, fork, moves):
    m("erase", turn_id(m, SAID), "--yes")
    for _ in range(moves):
        start_afresh(m)
    if fork:
        parent = "s1" if fork == "v" else ""
        transcript(m, "fork", [*TALK, "Something new"], ids=fork, parent=parent)
    m.drop_caches()
    m("backfill", "claude")
    assert m.files_holding(WORD) == []
    kept = [text for text in TALK if text != SAID]
    assert said(m, "s1") == kept
    assert said(m, "fork") == (["Something new"] if fork else [])


def test_a_hook_does_not_capture_an_erased_turn_from_a_fork(m):
    m("setup", "claude", "--capture")
    m("erase", turn_id(m, SAID), "--yes")
    transcript(m, "fork", [*TALK, "Something new"])
    path = m.home / ".claude/projects/work/fork.jsonl"
    stop = {"hook_event_name": "Stop", "session_id": "fork", "cwd": str(m.cwd)}
    m("hook", "claude", stdin=json.dumps({**stop, "transcript_path": str(path)}))
    assert "Something new" in said(m, "fork")
    assert m.files_holding(WORD) == []


@pytest.mark.parametrize("cause", ["fork", "new memory"])
def test_backfill_says_how_many_turns_it_left_out(m, cause):
    m("erase", *[turn_id(m, text) for text in TALK[1:4]], "--yes")
    if cause == "fork":
        transcript(m, "fork")
    else:
        start_afresh(m)
    reply = m("backfill", "claude").replace(str(m.home), "")
    assert any("erased" in s and re.search(r"\b3\b", s) for s in reply.splitlines())


# The spare of a memory that was deleted


def test_the_spare_that_init_set_aside_loses_only_the_erased_text(m, machine):
    m.fill(3)
    m("note", f"{WORD} first " + "and so on " * 50 + f"{WORD} last")
    m.fill(12, "later {}")
    m("nap", "0-7", f"About {WORD}", "8-15", "Harmless", "0-15", f"{WORD} and more")
    shutil.rmtree(m.memory)
    reply = m("init")
    line = reply[reply.index(f"{m.launcher} import") :].splitlines()[0]
    assert m.shell(line).returncode == 0
    m("erase", 3, turn_id(m, SAID), "--yes")
    assert m.files_holding(WORD) == []

    other = machine("other")
    assert other.shell(line).returncode == 0
    assert len(other.json("recall", "note|later")["hits"]) == 15
    assert "Harmless" in other("zoom", "0-15")
    assert said(other, "s1") == [text for text in TALK if text != SAID]
    assert other.files_holding(WORD) == []
