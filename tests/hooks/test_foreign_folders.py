"""Where `backfill` is run never decides whose history something is."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from support import SAMPLES
from support.files import put

WINDOWS = r"C:\work\client"
FOLDERS = [WINDOWS, "C:/work/client", r"\\server\share\client", "work/client", "."]
TRANSCRIPTS = {
    "claude": ("claude-code.jsonl", ".claude/projects/client/one.jsonl"),
    "codex": ("codex.jsonl", ".codex/sessions/2027/01/02/rollout-one.jsonl"),
    "gemini": ("gemini-cli.jsonl", ".gemini/tmp/client/chats/session-one.jsonl"),
    "opencode": ("opencode.sql", ".local/share/opencode/opencode.db"),
    "pi": ("pi.jsonl", ".pi/agent/sessions/client/one.jsonl"),
}
MEMORIES = ["claude-memory", "codex-memory", "claude-mem"]


def plant_transcript(m, host, folder):
    sample, place = TRANSCRIPTS[host]
    text = (SAMPLES / "transcripts" / sample).read_text("utf-8")
    if host == "opencode":
        with closing(sqlite3.connect(put(m.home / place, ""))) as db, db:
            db.executescript(text)
            db.execute("UPDATE session SET directory = ?", [folder])
        return
    put(m.home / place, text.replace("/home/user/project", json.dumps(folder)[1:-1]))
    if host == "gemini":
        put(m.home / ".gemini/tmp/client/.project_root", folder)


def plant(m, source, folder):
    """Put down a history that speaks of tabs, and was made in a folder."""
    if source == "claude-memory":
        project = m.home / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", folder)
        put(project / "one.jsonl", json.dumps({"cwd": folder}) + "\n")
        put(project / "memory/MEMORY.md", "- Indent with tabs\n")
    elif source == "codex-memory":
        head = f"# Task Group: Style\napplies_to: cwd={folder}; reuse_rule=always\n"
        body = "\n## Reusable knowledge\n- Indent with tabs\n"
        put(m.home / ".codex/memories/MEMORY.md", head + body)
    elif source == "claude-mem":
        path = put(m.home / ".claude-mem/claude-mem.db", "")
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("CREATE TABLE observations(project, title)")
            db.execute("INSERT INTO observations VALUES ('client', 'Indent with tabs')")
    else:
        plant_transcript(m, source, folder)


def logs_with_tabs(m):
    rows = map(json.loads, m("export").splitlines())
    return {row["project"] for row in rows if "tabs" in row["text"]}


@pytest.fixture
def shop(m):
    folder = m.repository("shop")
    (folder / "work/client").mkdir(parents=True)
    m("note", "In the shop", cwd=folder)
    return folder


@pytest.mark.parametrize("source", [*TRANSCRIPTS, *MEMORIES])
def test_a_windows_folder_gets_a_log_of_its_own(m, shop, source):
    plant(m, source, WINDOWS)
    m("backfill", cwd=shop)
    (log,) = logs_with_tabs(m)
    assert log.startswith("client")
    assert m.json("search", "tabs", cwd=shop)["hits"] == []


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize("source", ["claude", "claude-memory", "codex-memory"])
def test_the_log_is_the_same_wherever_it_is_run(m, shop, machine, source, folder):
    other = machine("other")
    for each, cwd in [(m, shop), (other, other.home)]:
        plant(each, source, folder)
        each("backfill", cwd=cwd)
    (log,) = logs_with_tabs(m)
    assert logs_with_tabs(other) == {log} and log != "global"
    assert m.json("search", "tabs", cwd=shop)["hits"] == []


@pytest.mark.parametrize("is_foreign", [True, False])
@pytest.mark.parametrize("source", ["codex", *MEMORIES])
def test_memo_project_does_not_claim_it(m, shop, source, is_foreign):
    plant(m, source, WINDOWS if is_foreign else str(m.repository("client")))
    m("backfill", cwd=shop, env={"MEMO_PROJECT": "shop"})
    (log,) = logs_with_tabs(m)
    assert log.startswith("client")


def test_memo_project_does_not_claim_the_folder_that_it_is_run_in(m, shop):
    client = m.repository("client")
    plant(m, "codex", str(client))
    m("backfill", cwd=client, env={"MEMO_PROJECT": "shop"})
    (log,) = logs_with_tabs(m)
    assert log.startswith("client")


def test_two_windows_folders_of_one_name_stay_apart(m, shop):
    plant(m, "claude", WINDOWS)
    plant(m, "codex", r"D:\other\client")
    m("backfill", cwd=shop)
    assert len(logs_with_tabs(m)) == 2


def test_the_transcripts_and_memories_of_one_windows_folder_meet(m, shop):
    for source in ("codex", "codex-memory", "claude-memory"):
        plant(m, source, WINDOWS)
    m("backfill", cwd=shop)
    assert len(logs_with_tabs(m)) == 1


def test_running_it_in_an_ignored_folder_leaves_nothing_out(m, shop):
    m("project", "ignore", cwd=shop)
    plant(m, "codex", WINDOWS)
    m("backfill", cwd=shop)
    (log,) = logs_with_tabs(m)
    assert log.startswith("client")
