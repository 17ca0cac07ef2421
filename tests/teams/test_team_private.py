"""Nothing reaches a team's log unless that is said, and it goes nowhere else."""

import json

import pytest
from support.delegating import converse, model
from support.hooks import ask, hook
from support.mcp import serve, tool
from support.providers import Server, add
from support.team import commit, fill, git, is_clean, share, shared_text, tell, texts
from support.transcripts import Transcript, plant


@pytest.fixture
def ada(m):
    fill(share(m), 8)
    commit(m)
    return m


def test_private_notes_stay_out(ada):
    ada("note", "Mine", "--pin")
    ada("note", "Everywhere", "--global")
    ada("note", "By name", env={"MEMO_PROJECT": "team"})
    serve(ada, tool("note", text="Through MCP", project="team"))
    ada("forget", 0, "--replaced-by", "team:0")
    ada("erase", "g0", "--yes")
    ada("doctor", "--repair")
    assert is_clean(ada) and "By name" in texts(ada)


def test_imports_stay_out(ada):
    assert "move" in ada.fails("import", "-", "--project", "Team", stdin="A note")
    ada("import", "-", stdin=json.dumps({"text": "A row", "project": "team"}))
    ada("import", "-", stdin="A line", env={"MEMO_PROJECT": "team"})
    ada("import", "-", stdin=ada("export", "--project", "team"))
    assert is_clean(ada) and "no damage" in ada("doctor")


@pytest.mark.parametrize("env", [{}, {"MEMO_PROJECT": "team"}])
def test_conversations_stay_out(ada, env):
    ada.env |= env
    talk = Transcript(ada)
    talk.say("user", "The walrus is private")
    hook(ada, "SessionStart", source="startup")
    ask(ada, "What of the walrus?")
    hook(ada, "Stop", transcript_path=str(talk.path))
    plant(ada, "codex", ada.cwd)
    ada("backfill", "codex")
    assert "walrus" in ada("search", "walrus") and "tabs" in ada("search", "tabs")
    assert is_clean(ada)


def test_delegate_writes_only_summaries_there_and_only_if_it_is_named(ada):
    (ada.cwd / ".git/info/exclude").write_text("asked\n")
    ada("config", "WAKE_LINES=12")
    converse(ada)
    ada("delegate", "--all", model(ada, "print('A private thought')"))
    assert git(ada, "status", "--porcelain") == ""
    converse(ada, session="s2", text="We chose spaces")
    ada("delegate", "--project", "team", model(ada, "print('Eight of theirs')"))
    (added,) = git(ada, "status", "--porcelain", "-uall").splitlines()
    assert "-summary-" in added


@pytest.mark.parametrize("words", ["erase team --yes", "link team", "rename team us"])
def test_it_is_no_project(ada, words):
    ada.fails("project", *words.split())
    assert is_clean(ada)


def test_a_file_says_nothing_of_the_session_the_branch_or_the_users_paths(ada):
    git(ada, "checkout", "-b", "secret-plan")
    ada.env["CLAUDE_CODE_SESSION_ID"] = "session-1234"
    ada.cwd = ada.cwd / "api"
    ada.cwd.mkdir()
    ada("note", "--team", "One, with DB_PASSWORD=hunter2xyz <private>walrus</private>")
    ada("note", "Two")
    other = ada.repository("client") / "merger"
    other.mkdir()
    ada("note", "Three", cwd=other)
    ada("move", "shop:1", "client:0", "team")
    ada.cwd = ada.cwd.parent
    text = shared_text(ada)
    assert "Two" in text and "Three" in text and "folder=api" in text
    for word in "secret-plan session claude hunter2 walrus merger client".split():
        assert word not in text
    assert str(ada.home) not in text and "tester" not in text


def test_no_provider_gets_it_and_the_memory_only_ones_own_notes(ada):
    with Server() as server:
        add(ada, server)
        tell(ada, "Our walrus")
        ada("note", "My narwhal")
        ada("provider", "push", "--history")
        sent = str([request.body for request in server.requests])
    assert "narwhal" in sent and "walrus" not in sent and "theirs" not in sent
    assert all("cache" in path.parts for path in ada.files_holding("theirs"))


def test_erasing_a_moved_note_takes_its_private_original(ada):
    ada("note", "The walrus is public now")
    moved = ada("move", 0, "team").split(" to #")[1].partition(": ")[0]
    ada("erase", moved, "--yes")
    assert ada.files_holding("walrus") == []


def test_moving_a_note_back_takes_its_text_out_of_the_repository(ada):
    ada("note", "The walrus is slow")
    ada("move", 0, "team")
    assert "history keeps" in ada("move", "team:8", "global")
    assert "walrus" not in shared_text(ada) and "The walrus is slow" in texts(ada)


def test_erasing_the_original_takes_the_teams_copy_after_a_preview(ada):
    ada("note", "The walrus is public now")
    ada("move", 0, "team")
    assert "#team:8 " in ada("erase", 0) and "walrus" in shared_text(ada)
    assert "history keeps" in ada("erase", 0, "--yes")
    assert "walrus" not in shared_text(ada) and ada.files_holding("walrus") == []


def test_repair_deletes_a_summary_of_erased_text_that_a_merge_brought(ada):
    git(ada, "checkout", "-b", "side")
    ada("nap", "team:0-7", "All about the walrus")
    commit(ada)
    git(ada, "checkout", "main")
    ada("erase", "team:0", "--yes")
    commit(ada)
    git(ada, "merge", "side")
    assert "may hold what was erased" in ada.fails("doctor")
    ada("doctor", "--repair")
    assert "walrus" not in shared_text(ada)


def test_a_rule_that_ignores_new_notes_is_noticed(ada):
    (ada.cwd / ".gitignore").write_text("*.txt\n")
    assert "git ignores" in ada("note", "--team", "Lost")
    assert "git ignores" in ada.fails("doctor")


def test_share_knows_a_sparse_checkout(ada):
    git(ada, "sparse-checkout", "set", "src")
    assert "git sparse-checkout add .memo" in ada.fails("share")
