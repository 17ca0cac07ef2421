"""Recall after a tool call, judged by what each real client then sends its model."""

import shutil

import pytest
from support import ROOT
from support.real.agents import AGENTS, Claude, Cline, Codex, User, only
from support.real.scripted_model import Call, ScriptedModel

ABOUT_FILE = "Dead end: caching in src/cart.py broke failover"
ABOUT_ERROR = "ModuleNotFoundError: No module named 'stripe' is cured by make vendor"
# What a request has of each, however a host quotes it.
FILE_CLUE, ERROR_CLUE = "broke failover", "is cured by make vendor"
CHECK = """\
echo 'running 2 tests'
echo "ModuleNotFoundError: No module named 'stripe'" >&2
sleep 0.5 # Qwen Code can lose the output of a command that ends at once
exit $1
"""


class ClaudePlugin(Claude):
    name = "claude-plugin"

    def setup(self, *flags):
        source = self.user.home.parent / "source"
        shutil.copytree(ROOT / ".claude-plugin", source / ".claude-plugin")
        shutil.copy(ROOT / "memo.py", source)
        self.run("claude", "plugin", "marketplace", "add", source)
        self.run("claude", "plugin", "install", "memo@memo")


@pytest.fixture
def user(tmp_path):
    """One whose two notes are too old for the wake to show."""
    user = User(tmp_path)
    (user.project / "src").mkdir()
    (user.project / "src/cart.py").write_text("TAX = 0.2175\n")
    (user.project / "check.sh").write_text(CHECK)
    notes = [f"Crate {n} was weighed at the dock" for n in range(300)]
    notes[21], notes[43] = ABOUT_FILE, ABOUT_ERROR
    user.memo("import", "-", stdin="".join(f"2026-06-01 {note}\n" for note in notes))
    return user


@pytest.fixture(params=[*AGENTS, ClaudePlugin], ids=lambda agent: agent.name)
def agent(request, user):
    with ScriptedModel() as model:
        yield request.param(user, model)


def counts(agent, text):
    """How often each request of the last turn held a text."""
    return [request.count(text) for request in agent.model.requests]


def test_reading_a_file_brings_its_note_once(user, agent):
    agent.setup("--capture")
    agent.ask("Carry on.", agent.read("src/cart.py"), agent.read("src/cart.py"))

    assert counts(agent, FILE_CLUE) == [0, 1, 1]
    assert "TAX = 0.2175" in agent.model.requests[1]
    assert not [turn for turn in user.stored("turn") if FILE_CLUE in turn["text"]]


def test_a_command_brings_the_note_about_its_error_only_when_it_fails(agent):
    agent.setup()
    agent.command += f" {agent.unattended}"
    calls = [agent.shell(f"sh check.sh {status}") for status in (0, 3, 4)]
    agent.ask("Carry on.", *calls)

    assert counts(agent, ERROR_CLUE) == [0, 0, 1, 1]
    outputs = counts(agent, "running 2 tests")
    assert 0 == outputs[0] < outputs[1] < outputs[2] < outputs[3]


def test_it_approves_nothing_and_blocks_nothing(user, agent):
    def may_copy(name):
        copy = agent.shell(f"cp src/cart.py {name}")
        agent.ask("Carry on.", agent.read("src/cart.py"), copy)
        assert len(agent.model.requests) == 3
        return (user.project / name).exists()

    without_memo = may_copy("before")
    agent.setup()
    assert may_copy("after") == without_memo
    assert counts(agent, FILE_CLUE) == [0, 1, 1]


@only(Codex)
def test_an_error_is_found_at_the_end_of_a_long_output(agent):
    agent.setup()
    agent.command += f" {agent.unattended}"
    agent.ask("Carry on.", agent.shell("seq 100000; sh check.sh 3"))
    assert counts(agent, ERROR_CLUE) == [0, 1]


@only(Cline)
@pytest.mark.parametrize("name", ["files", "paths", "file_paths"])
def test_cline_may_name_files_by_plain_paths(user, agent, name):
    agent.setup()
    call = Call("read_files", {name: [str(user.project / "src/cart.py")]})
    assert "TAX = 0.2175" in agent.ask("Carry on.", call)
    assert counts(agent, FILE_CLUE) == [0, 1]


@only(Cline)
def test_cline_may_give_one_command_without_a_list(agent):
    agent.setup()
    call = Call("run_commands", {"commands": "sh check.sh 3"})
    assert "running 2 tests" in agent.ask("Carry on.", call)
    assert counts(agent, ERROR_CLUE) == [0, 1]
