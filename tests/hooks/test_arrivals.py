"""What a sync brings after the wake reaches the agent with a later prompt."""

import os

import pytest
from support.hooks import ask, hook
from support.waiting import wait_until

HEAD = "Noted or changed elsewhere since you woke"


@pytest.fixture
def pair(hub):
    """Two machines in step. On the second, a conversation has woken."""
    a, b = hub.join("a", "b")
    a("note", "The shop uses pip")
    hub.converge(a, b)
    assert "The shop uses pip" in hook(b, "SessionStart", source="startup")
    return a, b


def test_a_note_is_told_once(hub, pair):
    a, b = pair
    a("note", "Herons nest in March")
    assert ask(b, "Hello") == ""
    hub.converge(a, b)
    told = ask(b, "Hello")
    assert HEAD in told and "Herons nest in March" in told and "pip" not in told
    assert ask(b, "Hello") == ""


def test_this_machines_own_notes_are_not_told(hub, pair):
    a, b = pair
    b("note", "Herons nest in March")
    hub.converge(a, b)
    assert ask(b, "Hello") == ""


def test_a_correction_is_told(hub, pair):
    a, b = pair
    a("note", "The shop uses uv", "--replaces", 0)
    hub.converge(a, b)
    assert "The shop uses uv" in ask(b, "Hello")


def test_a_note_that_was_forgotten_is_told_as_such(hub, pair):
    a, b = pair
    a("forget", 0)
    hub.converge(a, b)
    assert "forgotten" in ask(b, "Hello")


def test_erased_text_is_not_told_and_hides_no_later_note(hub, pair):
    a, b = pair
    a("note", "Zanzibar")
    a.erase("Zanzibar")
    hub.converge(a, b)
    assert "Zanzibar" not in ask(b, "Hello")
    a("note", "Herons nest in March")
    hub.converge(a, b)
    assert "Herons nest in March" in ask(b, "Hello")


def test_a_note_is_told_when_its_author_was_offline_during_an_erasure(hub, pair):
    a, b = pair
    b.erase("The shop uses pip")
    b("sync")
    ask(b, "Hello")
    a("note", "Herons nest in March")
    hub.converge(a, b)
    assert "Herons nest in March" in ask(b, "Hello")


def test_another_projects_notes_are_not_told(hub, pair):
    a, b = pair
    a("note", "Herons nest in March", cwd=a.repository("birds"))
    hub.converge(a, b)
    assert ask(b, "Hello") == ""


def test_many_notes_are_cut_to_the_newest(hub, pair):
    a, b = pair
    a.fill(300, "A fact about herons, number {}")
    hub.converge(a, b)
    told = ask(b, "Hello")
    assert "number 299" in told and "There is more" in told and len(told) < 5000


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")
@pytest.mark.parametrize("event", ["SessionStart", "UserPromptSubmit"])
def test_a_hook_starts_the_sync_and_does_not_wait_for_it(pair, event):
    a, b = pair
    a("note", "Herons nest in March")
    a("sync")
    b.wrap_git('case "$*" in *ls-remote*) until [ -e ~/go ]; do sleep 0.1; done;; esac')
    b.skip_the_minute()
    assert "Herons" not in hook(b, event, source="startup", prompt="Hello")
    (b.home / "go").touch()
    wait_until(lambda: "Herons nest in March" in b.notes())
    assert "Herons nest in March" in ask(b, "Hello")
