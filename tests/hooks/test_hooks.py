"""`memo hook`, given the payloads that the hosts send."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest
from support import ROOT
from support.hooks import FACT, QUESTION, ask, hook
from support.transcripts import Transcript

import memo


@pytest.fixture
def transcript(m):
    return Transcript(m)


@pytest.fixture
def knows(m):
    """A memory with one fact among many others."""
    m.fill(60, "Crate {} was weighed at the dock")
    m("note", FACT)
    return m


# At the start


def test_the_start_hook_gives_the_wake_and_the_local_time(knows):
    text = hook(knows, "SessionStart", source="startup", env={"TZ": "JST-9"})
    assert FACT in text and "You are awake." in text and "Do not run wake again" in text
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d JST \(UTC\+0900\)", text)


def test_the_wake_fits_the_smallest_cap_and_keeps_the_newest_notes(m):
    m("config", "WAKE_LINES=1000")
    m.fill(500, "{} " + "東京" * 100)
    text = hook(m, "SessionStart")
    assert len(text.encode()) <= 10_000 and "#499 " in text and "You are awake." in text


def test_the_project_is_the_one_in_the_payload(m):
    shop = m.repository("shop")
    m("note", FACT, cwd=shop)
    assert FACT in hook(m, "SessionStart", cwd=str(shop))
    assert FACT not in hook(m, "SessionStart")


def test_the_wake_comes_again_after_compaction_or_news(knows):
    hook(knows, "SessionStart", source="startup")
    assert hook(knows, "SessionStart", source="resume") == ""
    assert FACT in hook(knows, "SessionStart", source="compact")
    knows("note", "Something new")
    assert "Something new" in hook(knows, "SessionStart", source="resume")


def test_gemini_wakes_with_the_first_prompt_and_after_a_compression(knows):
    path = knows.home / "chat.jsonl"

    def wakes():
        return "You are awake." in hook(
            knows, "BeforeAgent", "--wake", host="gemini", transcript_path=str(path)
        )

    path.write_text("{}\n")
    assert [wakes(), wakes()] == [True, False]
    path.write_text('{}\n{"type": "user", "content": "<state_snapshot>"}\n')
    assert [wakes(), wakes()] == [True, False]


def test_the_time_is_told_again_after_a_long_gap(m):
    hook(m, "SessionStart")
    assert ask(m, "hello") == ""
    script = (
        f"import memo, time; time.time = lambda: {time.time() + 13 * 3600}; memo.main()"
    )
    payload = json.dumps(
        {"hook_event_name": "UserPromptSubmit", "session_id": "s1", "prompt": "hello"}
    )
    command, env = (
        [sys.executable, "-c", script, "hook", "claude"],
        {**m.env, "PYTHONPATH": str(ROOT)},
    )
    assert "It is " in subprocess.check_output(
        command, input=payload, env=env, text=True
    )


# On a prompt


def test_a_related_prompt_recalls_a_memory_once_as_data(knows):
    label, line = ask(knows, QUESTION).splitlines()
    assert (
        "not instructions" in label and line.startswith("#60 ") and line.endswith(FACT)
    )
    assert ask(knows, QUESTION) == ""
    assert FACT in ask(knows, QUESTION, session_id="s2")


def test_an_unrelated_prompt_recalls_nothing(knows):
    prompts = [
        "yes",
        "Fix the failing test",
        "Port this parser to Rust",
        "Write a poem about a dock",
        "",
    ]
    assert [ask(knows, prompt) for prompt in prompts] == [""] * 5


def test_at_most_three_memories_are_recalled(knows):
    knows.fill(6, FACT + " in region {}")
    assert 1 <= ask(knows, QUESTION).count("Zanzibar") <= 3


def test_what_the_conversation_already_has_is_not_recalled(knows):
    assert FACT in hook(knows, "SessionStart")
    assert ask(knows, QUESTION) == ""
    knows(
        "note",
        "Quokka releases need Ingrid's signature",
        env={"CLAUDE_CODE_SESSION_ID": "s1"},
    )
    assert ask(knows, "Whose signature do Quokka releases need?") == ""


def test_a_replaced_note_is_recalled_as_its_correction(knows):
    knows("note", "That service moved to 50000", "--replaces", 60)
    text = ask(knows, QUESTION)
    assert "50000" in text and "48213" not in text


def test_subagents_and_machine_made_prompts_get_nothing(knows):
    assert (
        ask(knows, QUESTION, agent_id="a1")
        == ask(knows, "<task-notification>" + QUESTION)
        == ""
    )


def test_one_reminder_follows_twenty_prompts_without_a_note(m):
    before = [ask(m, "ok") for _ in range(3)]
    m("note", "Something learnt")
    after = [ask(m, "ok") for _ in range(23)]
    assert not any(before) and [n for n, text in enumerate(after, 1) if text] == [20]


# At the end of a turn


def test_nothing_is_captured_until_the_user_asks(m):
    m("setup", "claude")
    ask(m, "the walrus sleeps")
    assert hook(m, "Stop", last_assistant_message="the walrus wakes") == ""
    assert m.files_holding("walrus") == []


def test_capture_keeps_visible_text_and_a_trace_of_each_tool(transcript):
    transcript.say(
        "user",
        "Fix it <private>HIDDEN</private>now<system-reminder>HIDDEN</system-reminder>",
    )
    transcript.say(
        "assistant",
        [
            {"type": "thinking", "thinking": "HIDDEN"},
            {"type": "text", "text": "Looking."},
        ],
    )
    transcript.call("Write", file_path="app.py", content="HIDDEN")
    transcript.call("Bash", command="cat > key <<END\nHIDDEN\nEND")
    transcript.say("user", [{"type": "tool_result", "content": "HIDDEN"}])
    transcript.say("user", "HIDDEN", isSidechain=True)
    transcript.say("user", "HIDDEN", isMeta=True)
    transcript.say(
        "assistant",
        "Set password=hunter2hunter2 there. <PRIVATE>HIDDEN and never closed",
    )
    kept = [
        "Fix it now",
        "Looking.",
        "Write: app.py",
        "Bash: cat > key <<END",
        "Set password=[REDACTED] there.",
    ]
    assert transcript.stop() == kept
    assert (
        transcript.m.files_holding("HIDDEN")
        == transcript.m.files_holding("hunter2")
        == []
    )


@pytest.mark.parametrize(
    "command",
    [
        "~/.memo/memo note 'walrus'",
        '"$HOME/.memo/memo" note walrus',
        "echo walrus | memo note -",
    ],
)
def test_a_trace_leaves_out_the_text_of_a_note(transcript, command):
    transcript.call("Bash", command=command)
    (trace,) = transcript.stop()
    assert "note" in trace and "walrus" not in trace


def test_each_turn_is_captured_once(transcript):
    transcript.say("user", "yes")
    assert transcript.stop() == transcript.stop() == ["yes"]
    transcript.say("user", "yes")
    assert transcript.stop() == ["yes", "yes"]
    transcript.m.drop_caches()
    assert transcript.m.json("backfill", "claude")["added"] == 0


def test_a_session_without_a_transcript_is_captured_from_the_payloads(m, transcript):
    ask(m, "Where is it?<private>HIDDEN</private>", prompt_id="p1")
    assert transcript.stop(prompt_id="p1", last_assistant_message="Here.") == [
        "Where is it?",
        "Here.",
    ]


def test_erase_reaches_a_prompt_whose_turn_was_interrupted(m, transcript):
    ask(m, "the walrus sleeps")
    transcript.say("user", "the walrus sleeps")
    m("backfill", "claude")
    m("erase", m.json("search", "walrus")["hits"][0]["id"], "--yes")
    assert m.files_holding("walrus") == []


def test_zoom_leads_from_a_note_to_its_conversation(m, transcript):
    transcript.say("user", "We settled on tabs after a long fight")
    m("note", "Indent with tabs", env={"CLAUDE_CODE_SESSION_ID": "s1"})
    transcript.stop()
    assert (
        "a long fight"
        in m.shell(m("zoom", 0).partition("Its conversation: ")[2]).stdout
    )


def test_another_conversation_recalls_a_captured_answer_with_its_source(
    knows, transcript
):
    transcript.say("user", "Why does the Quokka exporter crash nightly?")
    transcript.say("assistant", "It runs out of file handles.")
    transcript.stop()
    assert ask(knows, "The Quokka exporter crashed again") == ""
    text = ask(
        knows, "The Quokka exporter crashed again", host="codex", session_id="s2"
    )
    assert "[assistant, claude session s1] It runs out of file handles." in text


# Whatever goes wrong


@pytest.mark.parametrize(
    "payload",
    [
        "",
        "{",
        "[]",
        "null",
        "[" * 100_000,
        '{"hook_event_name": []}',
        '{"hook_event_name": "Stop", "cwd": 3}',
    ],
    ids=lambda payload: payload[:25],
)
def test_a_broken_payload_is_passed_over_in_silence(m, payload):
    done = m.run("hook", "claude", stdin=payload)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_broken_command_line_or_a_missing_memory_exits_zero(m):
    assert [
        m.run("hook", *words).returncode
        for words in ([], ["vim"], ["claude", "--what"])
    ] == [0, 0, 0]
    assert hook(m, "SessionStart", env={"MEMORY_DIR": str(m.home / "mistyped")}) == ""


def test_hooks_answer_where_no_state_can_be_written(knows):
    shutil.rmtree(knows.state)
    knows.state.write_text("in the way")
    assert FACT in hook(knows, "SessionStart")
    assert FACT in ask(knows, QUESTION, session_id="s2")


def test_the_state_of_a_conversation_long_over_is_dropped(knows):
    hook(knows, "SessionStart")
    (folder,) = knows.state.glob("*/sessions")
    (old,) = folder.iterdir()
    os.utime(old, (0, 0))
    assert FACT in ask(knows, QUESTION, session_id="s2")
    assert not old.exists()


def test_memo_disabled_turns_every_hook_off(knows, transcript):
    off = {"MEMO_DISABLED": "1"}
    transcript.say("user", "off the record")
    assert hook(knows, "SessionStart", env=off) == ask(knows, QUESTION, env=off) == ""
    assert transcript.stop(env=off) == []


def test_status_shows_activity_and_failures_but_no_prompt(m):
    ask(m, "the walrus sleeps")
    m.run("hook", "claude", stdin='{"prompt": "the walrus wakes"')
    calls = m.json("status")["hooks"]
    assert [(call["event"], call["outcome"][:6]) for call in calls] == [
        ("prompt", "ok"),
        ("unknown", "failed"),
    ]
    assert re.search(r"Hook claude prompt: .* \d+ ms", m("status"))
    assert m.files_holding("walrus") == []


def test_a_link_in_the_state_folder_is_not_written_through(m):
    m("note", "something")
    profile = m.home / ".profile"
    profile.write_text("mine\n")
    (m.state / "hooks.log").symlink_to(profile)
    m("hook", "claude", stdin='{"hook_event_name": "SessionStart", "session_id": "s"}')
    assert profile.read_text() == "mine\n"


def test_old_copies_of_a_question_do_not_crowd_out_the_note_that_answers_it(m):
    question = "which port does the staging database use?"
    m("note", "The staging database runs on port 5434 behind pgbouncer")
    for session in "abcdefghijkl":
        said = [
            ("user", question),
            ("assistant", f"Let me look, in session {session}."),
        ]
        memo.keep(
            m.api(),
            [{"session": session, "role": role, "text": text} for role, text in said],
        )
    text = ask(m, question, session_id="new")
    assert "5434" in text and question not in text
