"""`memo setup`, judged by what each real client then sends its model and stores."""

import json
import re
import shlex
import shutil

import pytest
from support.hooks import QUESTION
from support.real.agents import AGENTS, Claude, Cline, Copilot, Qwen, only
from support.real.scripted_model import THINKING, ScriptedModel
from support.real.sessions import ANSWER, AWKWARD, WAKE_HEAD, import_notes, texts

WAKE = r"#0\b[^\n]*Crate.*?You are awake\."


@pytest.fixture(params=AGENTS, ids=lambda agent: agent.name)
def agent(request, user):
    with ScriptedModel() as model:
        yield request.param(user, model)


def notes_covered(wake):
    spans = re.findall(r"^#(\d+)(?:-(\d+))? ", wake, re.M)
    return {n for lo, hi in spans for n in range(int(lo), int(hi or lo) + 1)}


def test_a_wake_near_the_size_cap_reaches_the_model_whole(user, agent):
    import_notes(user, 200)
    agent.setup()
    request = agent.ask("Good morning.")

    wake = re.search(WAKE, request, re.S)[0]
    assert notes_covered(wake) == set(range(200))
    assert "truncated" not in wake
    assert 7500 < len(wake.encode()) <= 10000
    assert request.count(wake) == request.count(WAKE_HEAD) == 1
    assert f"{user.launcher} note" in request or f"as `{user.launcher}`" in request


def test_the_agent_may_note_and_nap_under_default_permissions(user, agent):
    import_notes(user, 8)
    (due,) = json.loads(user.memo("nap", "--every", "--json"))["due"]
    agent.setup()
    # shlex.quote writes an apostrophe as '"'"'. Codex's rules do not match the
    # backslash spelling.
    request = agent.ask(
        "Remember the price.",
        agent.shell(f"{user.launcher} note {shlex.quote(AWKWARD)}"),
        agent.shell(f"{user.launcher} nap {due['id']} 'Eight crates went by rail.'"),
    )

    assert "Saved as #8." in request
    assert texts(user.stored("note"))[8:] == [AWKWARD]
    assert json.loads(user.memo("nap", "--every", "--json"))["due"] == []


@only(Claude, Copilot, Qwen)
def test_no_other_command_is_approved(user, agent):
    import_notes(user, 1)
    agent.setup()
    agent.ask(
        "Tidy up.",
        agent.shell(f"{user.launcher} note x && touch y"),
        agent.shell(f"{user.launcher} erase 0 --yes"),
        agent.shell(f"{user.launcher} note x && {user.launcher} erase 0 --yes"),
    )

    assert agent.model.calls == []
    assert not (user.project / "y").exists()
    (note,) = texts(user.stored("note"))
    assert note.startswith("Crate 0")


@only(Copilot, Qwen, Cline)
def test_a_large_wake_comes_whole_through_the_shell_and_the_server(user, agent):
    import_notes(user, 200, more=" Each seal was checked, and its number noted." * 3)
    agent.setup("--mcp")
    agent.ask("Wake up.", agent.shell(f"{user.launcher} wake"), agent.mcp("wake"))

    for count, request in enumerate(agent.model.requests, 1):
        text = request.replace("\\n", "\n")  # Cline wraps a tool's output in JSON
        wakes = re.findall(WAKE, text, re.S)
        assert len(wakes) == count
        for wake in wakes:
            assert "truncated" not in wake and notes_covered(wake) == set(range(200))


def test_a_turn_is_captured_once_and_only_its_visible_text(user, agent):
    import_notes(user, 3)
    agent.setup("--capture")
    agent.ask(QUESTION, agent.shell(f"{user.launcher} recall Crate"), answer=ANSWER)

    turns = user.stored("turn")
    assert [turn["role"] for turn in turns] == ["user", "tool", "assistant"]
    question, trace, answer = texts(turns)
    assert (question, answer) == (QUESTION, ANSWER)
    assert "recall Crate" in trace
    assert "by rail" not in trace and THINKING not in trace

    user.memo("backfill", agent.name)
    assert user.stored("turn") == turns


@only(*[agent for agent in AGENTS if agent.resume])
def test_a_resumed_conversation_keeps_its_history_and_is_not_captured_again(
    user, agent
):
    agent.setup("--capture")
    agent.ask(QUESTION, answer=ANSWER)
    request = agent.ask("Thank you.", answer="Any time.", resume=True)

    assert QUESTION in request and request.count(WAKE_HEAD) == 1
    assert texts(user.stored("turn")) == [QUESTION, ANSWER, "Thank you.", "Any time."]


def test_backfill_reads_a_conversation_from_before_setup(user, agent):
    agent.ask(QUESTION, answer=ANSWER)
    user.memo("backfill", agent.name)
    assert texts(user.stored("turn")) == [QUESTION, ANSWER]


def test_another_host_recalls_the_turn(user, agent):
    other = AGENTS[AGENTS.index(type(agent)) - 1](user, agent.model)
    import_notes(user, 40)
    agent.setup("--capture")
    other.setup()
    agent.ask(QUESTION, answer=ANSWER)
    assert ANSWER in other.ask("Remind me of the port of the Zanzibar billing gateway.")


def test_the_model_may_call_the_note_tool_without_approval(user, agent):
    agent.setup("--mcp")
    assert "Saved as #0." in agent.ask(
        "Remember the price.", agent.mcp("note", text=AWKWARD)
    )
    assert texts(user.stored("note")) == [AWKWARD]


def test_remove_restores_the_files(user, agent):
    before = user.files()
    agent.setup("--capture", "--mcp")
    assert user.files() != before
    agent.setup("--remove")
    assert user.files() == before


def test_a_deleted_memo_does_not_block_a_turn(user, agent):
    agent.setup("--capture", "--mcp")
    shutil.rmtree(user.launcher.parent)
    assert QUESTION in agent.ask(QUESTION)
    assert (
        len(agent.model.requests) == 1
    )  # a failing turn-end hook makes some hosts ask again
