"""What other programs have remembered, through `import`, `backfill` and `setup`."""

import json
import re
import sqlite3
import zipfile
from contextlib import closing

import pytest
from support import SAMPLES
from support.files import put

TOPIC = """\
---
name: no-mocks
description: Tests use a real database
metadata:
  type: feedback
---
Do not mock it.

**Why:** a mock hid a bad migration.
"""
GROUP = """\
# Task Group: Releases
applies_to: cwd={}; reuse_rule=always

## Task 1
- rollout.md

## Reusable knowledge
- Tag before publishing
"""


def texts(m, *options, kind="note"):
    rows = map(json.loads, m("export", *options).splitlines())
    return [row["text"] for row in rows if row["kind"] == kind]


def auto_memory(m, folder):
    slug = re.sub("[^A-Za-z0-9]", "-", str(folder))
    memory = m.home / ".claude" / "projects" / slug / "memory"
    put(memory / "MEMORY.md", "- [Mocks](no-mocks.md) — never\n")
    return put(memory / "no-mocks.md", TOPIC).parent


def codex_memory(m, folder):
    return put(m.home / ".codex/memories/MEMORY.md", GROUP.format(folder)).parent


def claude_mem(m, folder):
    auto_memory(m, folder)  # by which a project's name leads to its folder
    path = put(m.home / ".claude-mem" / "claude-mem.db", "")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE observations(project, title, facts, created_at_epoch)")
        for project in (folder.name, "observer-sessions"):
            row = project, "Cache fixed", '["TTL is 60", "Keys expire"]', 1780272000000
            db.execute("INSERT INTO observations VALUES (?,?,?,?)", row)
    return path


SOURCES = [
    (auto_memory, "bad migration"),
    (codex_memory, "Releases > Reusable knowledge: Tag before publishing"),
    (claude_mem, "Cache fixed\nFacts: TTL is 60; Keys expire"),
]


@pytest.fixture
def shop(m):
    return m.repository("code/shop")


@pytest.mark.parametrize("plant, words", SOURCES)
def test_a_source_goes_to_its_project_once(m, shop, plant, words):
    path = plant(m, shop)
    m("import", path)
    assert sum(words in text for text in texts(m, "--project", "shop")) == 1
    assert sum(words in text for text in texts(m)) == 1
    assert words.split()[-1] in m("recall", words.split()[-1], cwd=shop)
    assert m.json("import", path)["added"] == 0


@pytest.mark.parametrize("plant", [plant for plant, _ in SOURCES])
def test_an_ignored_folder_is_left_out(m, shop, plant):
    m("project", "ignore", cwd=shop)
    assert "ignored" in m("import", plant(m, shop))
    m("backfill")
    assert texts(m) == []


def test_a_topic_is_one_note_with_its_description_and_its_why(m, shop):
    m("import", auto_memory(m, shop))
    (note,) = texts(m)
    assert note.startswith("Tests use a real database.\n")
    assert "**Why:** a mock" in note and "never" in note


def test_the_mcp_memory_servers_file(m):
    rows = [
        {"type": "entity", "name": "db1", "entityType": "host", "observations": ["up"]},
        {"type": "relation", "from": "shop", "to": "db1", "relationType": "uses"},
    ]
    text = "\ufeff" + "\n".join(map(json.dumps, rows))
    m("import", put(m.home / "memory.json", text))
    assert texts(m) == ["db1 (host): up", "shop uses db1"]


def test_a_chatgpt_export_becomes_turns(m):
    def node(role, text):
        return {"message": {"author": {"role": role}, "content": {"parts": [text]}}}

    nodes = {"r": {"message": None}, "a": node("user", "Which port?")}
    nodes |= {"b": node("tool", "noise"), "c": node("assistant", "5433")}
    talk = {"id": "c1", "title": "Ports", "create_time": 1780272000.5, "mapping": nodes}
    with zipfile.ZipFile(m.home / "export.zip", "w") as archive:
        archive.writestr("conversations-000.json", json.dumps([talk]))
        archive.writestr("user.json", "{}")
    reply = m("import", "export.zip")
    assert texts(m, kind="turn") == ["Ports", "Which port?", "5433"]
    assert "user.json" in reply and "what tools answered" in reply
    assert m.json("import", "export.zip")["added"] == 0


def test_a_claude_ai_export_becomes_turns_and_notes(m):
    talk = {"uuid": "c1", "name": "Ports", "created_at": "2026-06-01T09:00:00.123456Z"}
    talk["chat_messages"] = [
        {"sender": "human", "text": "Which port?"},
        {"sender": "assistant", "content": [{"type": "text", "text": "5433"}]},
    ]
    put(m.home / "data/conversations.json", json.dumps([talk]))
    put(m.home / "data/memories.json", '[{"conversations_memory": "Likes tabs."}]')
    m("import", "data")
    assert texts(m, kind="turn") == ["Ports", "Which port?", "5433"]
    assert texts(m) == ["Likes tabs."]


@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini-cli", "pi"])
def test_a_transcript_given_to_import_points_to_backfill(m, host):
    assert "backfill" in m.fails("import", SAMPLES / "transcripts" / f"{host}.jsonl")


def test_setup_ends_with_the_command_that_brings_it_all_in(m, shop):
    for plant, _ in SOURCES:
        plant(m, shop)
    put(m.home / ".optmem/memory/LOG.txt", "#0 2026-06-01 Likes tabs\n")
    sample = (SAMPLES / "transcripts" / "pi.jsonl").read_text("utf-8")
    sample = sample.replace("/home/user/project", str(shop))
    put(m.home / ".pi/agent/sessions/shop/one.jsonl", sample)
    found, command = m("setup", "claude").splitlines()[-2:]
    for name in ("1 pi transcript", "auto memory", "Codex", "claude-mem", "OptMem"):
        assert name in found
    assert m.json("backfill", "--dry-run")["added"] and not m("export")
    assert m.shell(command.partition(": ")[2]).returncode == 0
    notes = texts(m, "--project", "shop")
    assert all(any(words in note for note in notes) for _, words in SOURCES)
    assert set(texts(m)) - set(notes) == {"Likes tabs"}
    assert "We decided on tabs." in texts(m, "--project", "shop", kind="turn")
    assert m.json("backfill")["added"] == 0


def test_with_nothing_to_bring_in(m):
    assert "backfill" not in m("setup", "claude")
    assert "Found nothing" in m("backfill")


def test_a_broken_source_does_not_keep_the_others_out(m, shop):
    put(claude_mem(m, shop), "not a database" * 20)
    done = m.run("backfill")
    assert "claude-mem.db" in done.stdout + done.stderr and len(texts(m)) == 1


def test_claude_mems_summaries_and_prompts(m, shop):
    path = claude_mem(m, shop)
    put(m.home / ".claude/projects/other/kept.jsonl", "")
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("""
            CREATE TABLE session_summaries(project, request, next_steps, created_at);
            INSERT INTO session_summaries VALUES
                ('shop', 'Fix login', 'Add a test', '2026-06-01T09:00:00Z');
            CREATE TABLE sdk_sessions(content_session_id, project);
            INSERT INTO sdk_sessions VALUES ('gone', 'shop'), ('kept', 'shop');
            CREATE TABLE user_prompts(id, content_session_id, prompt_text, created_at);
            INSERT INTO user_prompts VALUES
                (1, 'gone', 'Why does login fail?', '2026-06-01T09:00:00Z'),
                (2, 'kept', 'Left to backfill', '2026-06-01T09:00:00Z');
        """)
    assert "transcripts still hold" in m("import", path)
    assert "Request: Fix login\nNext steps: Add a test" in texts(m, "--project", "shop")
    assert texts(m, "--project", "shop", kind="turn") == ["Why does login fail?"]
    assert m.json("import", path)["added"] == 0


def test_two_folders_with_one_claude_slug_stay_apart(m, shop):
    twin = m.repository("code-shop")
    for name, folder in (("s1", shop), ("s2", twin)):
        row = {"type": "user", "uuid": name, "sessionId": name, "cwd": str(folder)}
        row["message"] = {"content": f"Said in {name}"}
        put(auto_memory(m, folder).parent / f"{name}.jsonl", json.dumps(row) + "\n")
    m("backfill", "claude")
    for name, folder in (("s1", shop), ("s2", twin)):
        hits = m.json("search", "said", cwd=folder)["hits"]
        assert [hit["text"] for hit in hits] == [f"Said in {name}"]


def test_an_auto_memory_that_two_folders_could_own_goes_to_neither(m, shop):
    twin = m.repository("code-shop")
    m("import", auto_memory(m, shop))
    assert len(texts(m)) == 1
    assert all("migration" not in m("wake", cwd=each) for each in (shop, twin))


@pytest.mark.parametrize("home", ["$HOME", "~"])
def test_a_codex_memory_may_spell_the_home_folder(m, shop, home):
    m("import", codex_memory(m, f"{home}/code/shop"))
    assert "Tag before publishing" in m("wake", cwd=shop)
    assert "Tag before publishing" not in m("wake")


def test_claude_mem_is_found_where_it_was_moved_and_a_worktree_is_its_project(m, shop):
    path = claude_mem(m, shop)
    with closing(sqlite3.connect(path)) as db, db:
        row = "shop/fix-login", "[auth] Fix login", None, 1780272000000
        db.execute("INSERT INTO observations VALUES (?,?,?,?)", row)
    moved = path.parent.rename(m.home / "elsewhere")
    m("backfill", env={"CLAUDE_MEM_DATA_DIR": str(moved)})
    assert "[auth] Fix login" in texts(m, "--project", "shop")
    assert [each["name"] for each in m.json("project")["projects"]] == [
        "global",
        "shop",
    ]


def test_a_broken_character_in_codexs_memory_is_named_by_file_and_line(m, shop):
    path = codex_memory(m, shop) / "MEMORY.md"
    path.write_bytes(path.read_bytes() + b"- caf\xe9\n")
    assert f"{path}, line 9: This is not UTF-8" in m.fails("backfill")


def test_memories_that_name_no_project_are_named_with_a_command_that_works(m):
    put(m.home / ".claude/settings.json", '{"autoMemoryDirectory": "~/kept"}')
    put(m.home / "kept/MEMORY.md", "- Use uv\n")
    put(m.home / ".codex/memories_v2/memory_summary.md", "- Tag first\n")
    commands = re.findall(r"try: (.*)", m("backfill"))
    shown = [m.shell(line).stdout for line in commands]
    assert "Use uv" in shown[0] and "Tag first" in shown[1]
