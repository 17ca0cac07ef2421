"""The repository as a plugin, installed from a local path by the real Claude Code."""

import shlex
import shutil
import sys

import pytest
from support import ROOT
from support.hooks import QUESTION
from support.real.agents import Claude, User
from support.real.scripted_model import ScriptedModel
from support.real.sessions import ANSWER, AWKWARD, WAKE_HEAD, import_notes, texts


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path, installed=False)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(sys.executable)
    user.env["PATH"] = f"{tmp_path}/bin:{user.env['PATH']}"
    return user


@pytest.fixture
def source(tmp_path):
    """What the plugin needs of the repository, since the client copies all of it."""
    folder = tmp_path / "source"
    shutil.copytree(ROOT / ".claude-plugin", folder / ".claude-plugin")
    shutil.copy(ROOT / "memo.py", folder)
    return folder


@pytest.fixture
def claude(user, source):
    with ScriptedModel() as model:
        claude = Claude(user, model)
        claude.run("claude", "plugin", "marketplace", "add", source)
        claude.run("claude", "plugin", "install", "memo@memo")
        yield claude


def prompts_and_wakes(user, request):
    opening = user.memo("prompt").strip().splitlines()[2]
    return request.count(opening), request.count(WAKE_HEAD)


def test_the_manifests_are_valid(claude, source):
    for name in "plugin.json", "marketplace.json":
        path = source / ".claude-plugin" / name
        assert "Validation passed" in claude.run("claude", "plugin", "validate", path)


def test_it_installs_memo_and_lets_the_agent_note_and_no_more(user, claude):
    request = claude.ask(
        "Remember the price.",
        claude.shell(f"{user.launcher} note {shlex.quote(AWKWARD)}"),
        claude.shell(f"{user.launcher} note x && touch y"),
        claude.shell(f"{user.launcher} erase 0 --yes"),
    )

    assert prompts_and_wakes(user, request) == (1, 1)
    assert str(user.launcher) in claude.model.requests[0]
    assert texts(user.stored("note")) == [AWKWARD]
    assert not (user.project / "y").exists()


def test_a_prompt_recalls_what_the_wake_left_out(user, claude):
    user.install()
    import_notes(user, 3)
    user.memo("note", ANSWER)
    import_notes(user, 300, more=" Again.")
    request = claude.ask(QUESTION)

    assert ANSWER in request.partition("Recalled by memo.")[2]
    assert prompts_and_wakes(user, request) == (1, 1)
    assert "You are awake." in request
    assert prompts_and_wakes(user, claude.ask("Thanks.", resume=True)) == (1, 1)


def test_setup_doubles_nothing_and_its_removal_leaves_the_plugin(user, claude):
    user.install()
    claude.setup("--capture")
    assert prompts_and_wakes(user, claude.ask(QUESTION, answer=ANSWER)) == (1, 1)
    assert texts(user.stored("turn")) == [QUESTION, ANSWER]
    claude.setup("--remove")
    assert prompts_and_wakes(user, claude.ask("Good morning.")) == (1, 1)


def test_uninstalling_stops_it_and_keeps_the_memory(user, claude):
    claude.ask("Remember.", claude.shell(f"{user.launcher} note 'Ada prefers tabs.'"))
    claude.run("claude", "plugin", "uninstall", "memo@memo")
    assert prompts_and_wakes(user, claude.ask("Good morning.")) == (0, 0)
    assert texts(user.stored("note")) == ["Ada prefers tabs."]
