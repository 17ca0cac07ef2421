"""The host that docs/architecture.md adds as an example works with no other edit."""

import json
import re

import pytest
from support import ROOT, install

PLACE = "def find_host("
ROW = {"id": "1", "session": "s1", "role": "user", "text": "Walruses eat clams"}


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    (example,) = re.findall(r"(?s)```py\n(class Acme.*?)```", page)
    source = (ROOT / "memo.py").read_text("utf-8")
    assert source.count(PLACE) == 1
    folder = tmp_path_factory.mktemp("acme")
    (folder / "memo.py").write_text(source.replace(PLACE, example + PLACE), "utf-8")
    return install(folder / "home", MEMO_SOURCE=str(folder))


def transcript(m):
    path = m.home / ".acme" / "chats" / "s1.jsonl"
    path.parent.mkdir(parents=True)
    rows = [{"unknown": "shape"}, ROW | {"cwd": str(m.cwd)}]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def hook(m, event, **more):
    """Run the command line that `setup` wrote for an event."""
    settings = json.loads((m.home / ".acme" / "settings.json").read_text())
    line = settings["hooks"][event][0]["hooks"][0]["command"]
    payload = {"hook_event_name": event, "session_id": "s1", "cwd": str(m.cwd), **more}
    (m.home / "payload").write_text(json.dumps(payload))
    return m.shell(f'({line}) <"$HOME/payload"').stdout


def test_setup_wires_it_and_takes_it_out_again(m):
    m("setup", "acme", "--mcp")
    assert "permanent memory" in (m.home / ".acme" / "AGENTS.md").read_text()
    assert "mcpServers" in (m.home / ".acme" / "settings.json").read_text()
    assert "Host acme" in m("status")
    m("doctor")
    m("setup", "acme", "--remove")
    assert not (m.home / ".acme").exists()


def test_its_hooks_give_the_wake_and_capture_turns(m):
    m("note", "Use uv")
    m("setup", "acme", "--capture")
    assert "Use uv" in hook(m, "SessionStart")
    hook(m, "Stop", transcript_path=str(transcript(m)))
    assert ROW["text"] in m("search", "walrus")


def test_its_hooks_recall_a_note_after_a_tool_call(m):
    m.cwd = m.repository("shop")
    (m.cwd / "cart.py").touch()
    m("note", "Prices in cart.py are in cents")
    m("setup", "acme")
    read = {"tool_name": "Read", "tool_input": {"file_path": "cart.py"}}
    assert "in cents" in hook(m, "PostToolUse", **read)


def test_backfill_reads_its_transcripts(m):
    transcript(m)
    assert m.json("backfill", "acme")["added"] == 1
    assert m.json("search", "walrus")["hits"][0]["agent"] == "acme"


def test_a_note_from_its_shell_names_the_conversation(m):
    m("note", "Use uv", env={"ACME_SESSION_ID": "s1"})
    row = json.loads(m("export"))
    assert (row["agent"], row["session"]) == ("acme", "s1")
