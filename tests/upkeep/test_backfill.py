"""`memo backfill` on each host's real transcript."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.transcripts import PLACES, plant, projects, said, turn_rows

OPENING = [
    ("user", "Remember that this project indents with tabs."),
    ("assistant", "I will save that."),
    ("tool", "memo note"),
    ("assistant", "Saved: the project indents with tabs."),
    ("user", "What did we decide about indentation?"),
    ("assistant", "We decided on tabs."),
]
ENDINGS = {"gemini": [], "opencode": [("assistant", "Nothing is left to do.")]}
THANKS = [("user", "Thanks, that is all."), ("assistant", "You are welcome.")]


@pytest.mark.parametrize("host", PLACES)
def test_the_visible_turns_reach_their_project_once(m, host):
    plant(m, host, m.repository("shop"))
    expected = OPENING + ENDINGS.get(host, THANKS)
    assert m.json("backfill", host, "--dry-run")["added"] == len(expected)
    assert projects(m) == set()
    assert m.json("backfill", host)["added"] == len(expected)
    assert m.json("backfill", host)["added"] == 0
    m.drop_caches()
    assert m.json("backfill", host)["added"] == 0
    assert (said(m), projects(m)) == (expected, {"shop"})
    assert {turn["agent"] for turn in turn_rows(m)} == {host}


@pytest.mark.parametrize("host", ["claude", "codex", "gemini", "pi"])
def test_unknown_rows_are_skipped_and_a_half_written_one_is_waited_for(m, host):
    path = plant(m, host, m.cwd)
    first, *rest = path.read_bytes().splitlines(True)
    whole = (
        first
        + b'{"type": "novel"}\n[]\n7\n\xff\xfe\n{"type": "user"}\n\n'
        + b"".join(rest)
    )
    path.write_bytes(whole[: whole.index(b"We decided on tabs") + 5])
    m("backfill", host)
    assert said(m) == OPENING[:-1]
    path.write_bytes(whole)
    m("backfill", host)
    assert said(m) == OPENING + ENDINGS.get(host, THANKS)


def test_since_leaves_older_turns_for_a_later_run(m):
    path = plant(m, "pi", m.cwd)
    rows = path.read_text().splitlines(True)
    cut = next(n for n, row in enumerate(rows) if "What did we decide" in row)
    path.write_text(
        "".join(rows[:cut]).replace("2027-01-02", "2019-01-02") + "".join(rows[cut:])
    )
    assert [
        m.json("backfill", "pi", *since)["added"] for since in (["--since", "2020"], [])
    ] == [4, 4]


def test_subagents_are_left_out(m):
    codex, gemini = plant(m, "codex", m.cwd), plant(m, "gemini", m.cwd)
    for path, change in (codex, lambda row: row["payload"]), (gemini, lambda row: row):
        first, rest = path.read_text().split("\n", 1)
        change(header := json.loads(first)).update(
            thread_source="subagent", kind="subagent"
        )
        path.write_text(json.dumps(header) + "\n" + rest)
    with closing(sqlite3.connect(plant(m, "opencode", m.cwd))) as db, db:
        db.execute("UPDATE session SET parent_id = 'parent'")
    assert [
        m.json("backfill", host)["added"] for host in ("codex", "gemini", "opencode")
    ] == [0, 0, 0]


def test_gemini_rewrites_a_message_and_repeats_those_that_a_compression_keeps(m):
    rows = [
        ("a", "user", "Why?"),
        ("b", "gemini", "Because"),
        ("b", "gemini", "Because of DNS."),
        ("c", "user", "<state_snapshot>So far</state_snapshot>"),
        ("d", "gemini", "Got it."),
        ("e", "gemini", "Because of DNS."),
        ("f", "user", "<hook_context>A wake</hook_context>Thanks."),
    ]
    path = plant(m, "gemini", m.cwd)
    lines = [json.dumps(dict(zip(("id", "type", "content"), row))) for row in rows]
    path.write_text("\n".join([path.read_text().splitlines()[0], *lines, ""]))
    m("backfill", "gemini")
    assert [text for _, text in said(m)] == ["Why?", "Because of DNS.", "Thanks."]


def test_a_folder_that_is_gone_stays_a_project_of_its_own(m):
    plant(m, "claude", m.home / "sold")
    m("backfill", "claude", cwd=m.repository("blog"))
    assert projects(m) == {"sold"}


def test_the_callers_project_does_not_take_in_other_conversations(m):
    blog = m.repository("blog")
    plant(m, "claude", m.repository("shop"))
    (plant(m, "gemini", m.cwd).parent.parent / ".project_root").unlink()
    m("backfill", "claude", cwd=blog, env={"MEMO_PROJECT": "diary"})
    m("backfill", "gemini", cwd=blog)
    assert projects(m) == {"shop", "gemini-unknown-folder"}


def test_a_memory_made_afresh_is_filled_again(m):
    plant(m, "claude", m.cwd)
    m("backfill", "claude")
    shutil.rmtree(m.memory)
    m("init")
    assert m.json("backfill", "claude")["added"] == 8


def test_no_transcripts_and_a_broken_database_are_explained(m):
    assert "0 transcripts" in m("backfill", "claude")
    plant(m, "opencode", m.cwd).write_text("not a database" * 100)
    assert "opencode.db" in m.fails("backfill", "opencode")


# Delegating


def test_the_delegates_own_transcript_is_not_backfilled(m):
    m.fill(8)
    m("delegate", "sh -c 'cat >asked; echo fine'")
    path, request = (
        plant(m, "claude", m.cwd),
        json.dumps((m.cwd / "asked").read_text())[1:-1],
    )
    path.write_text(path.read_text().replace(OPENING[0][1], request))
    assert m.json("backfill", "claude")["added"] == 0


def write_conversation(m, folder):
    rows = [("user", "Shall we use tabs?"), ("assistant", "We decided on tabs.")]
    path = m.home / ".claude" / "projects" / "app" / "s1.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    base = {"sessionId": "s1", "cwd": str(folder), "timestamp": "2026-06-01T09:00:00Z"}
    path.write_text(
        "".join(
            json.dumps(base | {"type": r, "uuid": r, "message": {"content": t}}) + "\n"
            for r, t in rows
        )
    )


def test_a_conversation_stays_in_its_log_when_its_folder_is_gone(m):
    folder = m.repository("app", "git@example.com:me/app.git")
    write_conversation(m, folder)
    m("backfill", "claude")
    m(
        "erase",
        m.json("search", "decided", "--all", "--role", "assistant")["hits"][0]["id"],
        "--yes",
    )
    shutil.rmtree(folder)
    m.drop_caches()
    assert m.json("backfill", "claude")["added"] == 0
    assert "We decided" not in m("export")


def test_a_transcript_that_comes_late_doubles_nothing(m):
    m("setup", "claude", "--capture")
    said = {
        "prompt": "Shall we use tabs?",
        "last_assistant_message": "We decided on tabs.",
        "prompt_id": "p1",
    }
    m(
        "hook",
        "claude",
        stdin=json.dumps({"hook_event_name": "Stop", "session_id": "s1", **said}),
    )
    write_conversation(m, m.cwd)
    assert m.json("backfill", "claude")["added"] == 0
    assert len(m("export").splitlines()) == 2
