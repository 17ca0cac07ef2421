"""The real command on Windows CPython, under Wine."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.folder_sync import files, notes_file, numbered, sync
from support.hooks import FACT, QUESTION, ask, hook
from support.mcp import tool, use
from support.reading import due, ids, turns
from support.real.wine import PYTHON

TEXT = "Zoë’s café in 東京 opens at 9 ☕"
MODEL = """import json, sys
sys.stdin.buffer.read()
with open("arguments.json", "w") as file:
    json.dump(sys.argv[1:], file)
print("Eight crates were weighed.")
"""


@pytest.mark.parametrize("name", ["ann", "Zoë Lee"], ids=["plain", "with a space"])
def test_the_main_job(wine, name):
    w = wine.user(name)
    assert w("note", TEXT).startswith("Saved as #0.")
    w.fill(7, "größe {}")
    assert TEXT in w("wake")
    (block,) = w.json("nap", "--every")["due"]
    w("nap", block["id"], "Über acht Notizen")
    assert due(w) == []
    assert "größe 6" in w("zoom", "0-7")
    assert ids(w) == {TEXT: "0"} | numbered("größe {}", 7, 1)
    assert w.json("search", "café")["hits"][0]["text"] == TEXT
    w("forget", 0)
    assert TEXT not in w("wake")
    assert "no damage" in w("doctor")
    assert not any(b"\r" in data for data in files(w).values())


def test_a_project_has_a_log_of_its_own(w):
    shop = w.repository("code/shop", "https://example.com/acme/shop.git")
    (shop / "src").mkdir()
    w("note", "-", stdin=f"{TEXT}\r\n", cwd=shop / "src")
    assert ids(w, cwd=shop) == {TEXT: "0"}
    assert TEXT not in w("wake")
    assert len(list(w.memory.glob("project-shop-*"))) == 1


def test_sync_with_linux(w, m):
    m.fill(16, "línux {}")
    w.fill(8, "wíndows {}")
    m.pay_naps()
    w.pay_naps()
    sync(m, w)
    expected = numbered("línux {}", 16) | numbered("wíndows {}", 8, 16)
    assert ids(m) == ids(w) == expected
    for turn, each in enumerate((w, m)):
        each("note", f"turn {turn}")
        sync(m, w)
    assert ids(m) == ids(w) == expected | numbered("turn {}", 2, 24)
    assert due(m) == due(w)
    w("doctor")
    m("doctor")


def test_what_linux_erased_leaves_windows(w, m):
    w("note", "zanzibar " * 60)
    sync(m, w)
    m("erase", 0, "--yes")
    sync(m, w)
    assert "zanzibar" not in w("wake")
    sync(m, w)
    assert w.files_holding("zanzibar") == m.files_holding("zanzibar") == []


def test_erase(w):
    w.fill(7)
    w("note", "zanzibar " * 60)
    w("nap", "0-7", "All about zanzibar")
    assert w.json("search", "zanzibar")["hits"]
    w("erase", 7, "--yes")
    assert w.files_holding("zanzibar") == []
    assert ids(w) == numbered("note {}", 7)
    assert "no damage" in w("doctor")


def test_repair(w):
    w.fill(4, "port 541{}")
    path = notes_file(w)
    path.write_bytes(path.read_bytes().replace(b"port 5412", b"port 5512"))
    assert "record 2" in w.fails("doctor")
    w("doctor", "--repair")
    assert "no damage" in w("doctor")
    assert ids(w) == numbered("port 541{}", 4)


def test_the_cache_of_the_tree_is_updated(w, m):
    """The summaries come from Linux, which is quicker."""
    caches = []
    for text in ("first {}", "second {}"):
        m.fill(128, text)
        m.pay_naps()
        sync(m, w)
        w("wake")
        (path,) = w.state.glob("cache/*/global.tree")
        caches.append(path.read_bytes())
    assert len(caches[1]) > len(caches[0])


def test_a_rollback_leaves_no_more_copies_of_the_log_than_on_linux(w, m):
    for each in (m, w):
        each.fill(5)
        path = notes_file(each)
        path.write_bytes(path.read_bytes()[:800])
        for _ in range(3):
            assert "note 4" in each("wake")
    on_linux, on_windows = (
        sorted(path.stat().st_size for path in each.memory.glob("global/notes-*"))
        for each in (m, w)
    )
    assert on_windows == on_linux


def test_hooks_wake_and_recall(w):
    w("note", TEXT)
    assert TEXT in hook(w, "SessionStart", source="startup", cwd=w.profile)
    w("note", FACT)
    assert FACT in ask(w, QUESTION, session_id="s2", cwd=w.profile)


def test_a_hook_captures_a_conversation(w):
    path = w.home / ".claude" / "projects" / "work" / "s1.jsonl"
    path.parent.mkdir(parents=True)
    w("setup", "claude", "--capture")
    row = {
        "type": "user",
        "uuid": "u1",
        "sessionId": "s1",
        "cwd": w.profile,
        "timestamp": "2026-06-01T09:00:00.000Z",
        "message": {"content": TEXT},
    }
    path.write_text(json.dumps(row, ensure_ascii=False) + "\n", encoding="utf-8")
    hook(w, "Stop", cwd=w.profile, transcript_path=w.wine.path(path))
    assert turns(w) == [TEXT]


def test_mcp(w):
    calls = tool("note", text=TEXT), tool("wake"), tool("search", words="café")
    saved, woken, found = use(w, *calls)
    assert saved.startswith("Saved as #0.")
    assert TEXT in woken and TEXT in found


def test_32_writers_at_once(w):
    texts = [f"writer {n} was here" for n in range(32)]
    with ThreadPoolExecutor(len(texts)) as pool:
        finished = list(pool.map(lambda text: w.run("note", text), texts))
    assert [(done.returncode, done.stderr) for done in finished] == [(0, "")] * 32
    saved = ids(w)
    assert sorted(saved) == sorted(texts)
    for text, done in zip(texts, finished):
        assert done.stdout.startswith(f"Saved as #{saved[text]}.")
    assert "no damage" in w("doctor")


def test_init_on_a_missing_drive_names_it(wine):
    error = wine.user(init=False).fails("init", env={"MEMORY_DIR": r"Q:\notes\memo"})
    assert "Q:" in error and "recursion" not in error.lower()


def test_delegate_finds_a_cmd_shim(w):
    """As npm installs `claude` and `codex`: beside a script for sh of the same name."""
    folder = w.home / "npm"
    folder.mkdir()
    (folder / "model.py").write_text(MODEL)
    (folder / "model").write_text("#!/bin/sh\nexit 1\n")
    shim = f'@"{w.wine.path(PYTHON)}" "%~dp0model.py" %*\r\n'
    (folder / "model.cmd").write_bytes(shim.encode())
    w.fill(8)
    w("config", "WAKE_LINES=8")
    path = f"{w.wine.path(folder)};{w.env['WINEPATH']}"
    w("delegate", "model -p", env={"WINEPATH": path})
    assert json.loads((w.home / "arguments.json").read_text()) == ["-p"]
    assert due(w) == []


def test_delegate_keeps_backslashes(w):
    (w.home / "model.py").write_text(MODEL)
    w.fill(8)
    w("config", "WAKE_LINES=8")
    w("delegate", rf'{w.wine.path(PYTHON)} "{w.profile}\model.py" C:\models\new')
    assert json.loads((w.home / "arguments.json").read_text()) == [r"C:\models\new"]
    assert due(w) == []


def test_the_other_commands(w):
    """Each that reads or writes files in a way of its own."""
    shop = w.repository("shop")
    (shop / "rules").mkdir()
    (shop / "rules" / "a.md").write_text("# Tools\n- Use uv\n")
    assert "1 note" in w("import", "rules", cwd=shop)
    w("share", cwd=shop)
    w("note", "--team", TEXT, "--pin", cwd=shop)
    w("move", 0, "team", cwd=shop)
    assert TEXT in w("wake", cwd=shop) and "uv" in w("search", "uv", cwd=shop)
    w("erase", "team:0", "--yes", cwd=shop)
    assert not any("café" in p.read_text("utf-8") for p in shop.glob(".memo/*/*"))
    for kind in ("jsonl", "html", "markdown", "markdown"):
        w("export", f"out.{kind}", "--format", kind)
    assert "Already here" in w("import", "out.jsonl")
    assert "uv" in w("timeline", "today", "--all", cwd=shop)
    assert "shop" in w("project", cwd=shop)
    w("setup", "gemini", "--mcp")
    w("setup", "--remove")
    assert not (w.home / ".gemini").exists()
