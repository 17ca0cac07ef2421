"""The exports of ChatGPT and Claude.ai, as people receive them."""

import io
import json
import zipfile

import pytest

MEMORY = {
    "account_uuid": "u",
    "memory_files": [
        {
            "path": "/topics/garden.md",
            "content": "---\nname: garden\ndescription: The garden\n---\n- Grows figs",
            "updated_at": "2026-08-02T09:00:00Z",
        }
    ],
}
CLAUDE_TALK = {
    "uuid": "c1",
    "name": "",
    "created_at": "2026-08-01T09:00:00Z",
    "chat_messages": [{"uuid": "m1", "sender": "human", "text": "When do figs ripen?"}],
}
PROJECT = {"uuid": "p1", "name": "Orchard", "prompt_template": "Be brief.", "docs": []}


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in files.items():
            is_packed = isinstance(value, bytes)
            archive.writestr(name, value if is_packed else json.dumps(value))
    return data.getvalue()


def texts(m, kind):
    rows = map(json.loads, m("export").splitlines())
    return [row["text"] for row in rows if row["kind"] == kind]


def node(parent, role, text, recipient="all"):
    content = {"content_type": "text", "parts": [text]}
    message = {"author": {"role": role}, "content": content, "recipient": recipient}
    return {"parent": parent, "message": message}


CHATGPT_TALK = {
    "id": "t1",
    "title": "",
    "create_time": 1780000000,
    "current_node": "last",
    "mapping": {
        "root": {"parent": None, "message": None},
        "asked": node("root", "user", "Which port?"),
        "first": node("asked", "assistant", "Port 1111."),
        "second": node("asked", "assistant", "Port 2222."),
        "canvas": node("asked", "assistant", '{"name": "x"}', "canmore.create_textdoc"),
        "last": node("canvas", "assistant", "Port 5434."),
    },
}


@pytest.mark.parametrize("with_summary", [False, True])
def test_a_folder_of_claudes_zips_is_read_whole(m, with_summary):
    memory = MEMORY | ({"conversations_memory": "Likes tea."} if with_summary else {})
    parts = {
        "manifest.json": b'{"data_files": []}',
        "conversations-000.zip": zipped({"conversations.json": [CLAUDE_TALK]}),
        "projects-000.zip": zipped({"projects/p1.json": PROJECT}),
        "memories-000.zip": zipped({"memories/u.json": memory}),
        "light_metadata-000.zip": zipped({"users.json": []}),
    }
    (m.home / "export").mkdir()
    for name, data in parts.items():
        (m.home / "export" / name).write_bytes(data)
    reply = m("import", "export")
    assert "2 other files: light_metadata-000.zip/users.json, manifest.json" in reply
    assert texts(m, "turn") == ["When do figs ripen?"]
    notes = texts(m, "note")
    assert notes[:2] == ["topics/garden: The garden", "topics/garden: Grows figs"]
    assert "Project p1, Orchard: Be brief." in notes
    assert ("Likes tea." in notes) == with_summary
    assert "2026-08-02" in m("recall", "Grows figs")


def test_chatgpts_export_is_read_inside_the_privacy_portals_zip(m):
    inner = zipped({"conversations.json": [CHATGPT_TALK]})
    outer = zipped({"User Online Activity/Conversations__user-1.zip": inner})
    (m.home / "portal.zip").write_bytes(outer)
    reply = m("import", "portal.zip")
    assert texts(m, "turn") == ["Which port?", "Port 5434."]
    assert "abandoned branch. (2 times)" in reply and "such as the canvas" in reply


def test_zips_that_are_nested_too_deeply_are_refused(m):
    data = zipped({"conversations.json": [CHATGPT_TALK]})
    for _ in range(2):
        data = zipped({"inner.zip": data})
    (m.home / "deep.zip").write_bytes(data)
    assert "not an export" in m.fails("import", "deep.zip")


def test_claudes_attachments_are_kept_and_its_reasoning_is_not(m):
    file = {"file_name": "soil.txt", "extracted_content": "The pH is 6.5"}
    blocks = [
        {"type": "thinking", "thinking": "Let me ponder"},
        {"type": "tool_use", "name": "web_search", "input": {"query": "figs"}},
        {"type": "text", "text": "It suits figs."},
    ]
    messages = [
        {"uuid": "m1", "sender": "human", "text": "Any good?", "attachments": [file]},
        {"uuid": "m2", "sender": "assistant", "text": "Ponder", "content": blocks},
    ]
    talk = CLAUDE_TALK | {"chat_messages": messages}
    (m.home / "export.zip").write_bytes(zipped({"conversations.json": [talk]}))
    assert "left out reasoning, and the use of tools" in m("import", "export.zip")
    asked = "Any good?\n\nsoil.txt\n\nThe pH is 6.5"
    assert texts(m, "turn") == [asked, "It suits figs."]


def test_a_claude_projects_memory_is_kept_and_its_documents_are_named(m):
    document = {"filename": "pruning.md", "content": "Cut in March"}
    files = {
        "memories.json": [{"project_memories": {"p1": "- Has nine trees"}}],
        "projects.json": [PROJECT | {"docs": [document]}],
    }
    (m.home / "export.zip").write_bytes(zipped(files))
    assert "a project's document: pruning.md" in m("import", "export.zip")
    notes = ["Project p1: Has nine trees", "Project p1, Orchard: Be brief."]
    assert texts(m, "note") == notes


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-30], lambda data: data[:60] + b"\xff" * 20 + data[80:]],
    ids=["cut short", "garbled"],
)
def test_a_damaged_zip_is_named_and_nothing_is_imported(m, spoil):
    whole = zipped({"conversations.json": [CLAUDE_TALK]})
    (m.home / "whole.zip").write_bytes(whole)
    (m.home / "bad.zip").write_bytes(spoil(whole))
    error = m.fails("import", "whole.zip", "bad.zip")
    assert "cannot be read" in error and "bad.zip" in error and "whole" not in error
    assert m("export") == ""
