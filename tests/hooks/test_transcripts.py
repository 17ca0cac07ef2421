"""Rows of transcripts that are easy to miss, to cut short or to store twice."""

import json
import shutil
import sys
from hashlib import sha256
from uuid import UUID

import pytest

import memo

TIME = "2026-06-01T09:00:00.000Z"
LATER = "2026-06-02T09:00:00.000Z"
CLAUDE = ".claude/projects/shop/{}.jsonl"
CODEX = ".codex/sessions/2026/06/01/rollout-{}.jsonl"
PI = ".pi/agent/sessions/shop/{}.jsonl"


def put(m, name, *rows):
    path = m.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps({"cwd": str(m.cwd), **row}) + "\n" for row in rows)
    return path


def stored(m):
    rows = map(json.loads, m("export").splitlines())
    return [(row["role"], row["text"]) for row in rows if row["kind"] == "turn"]


def backfilled(m):
    m("backfill")
    return sorted(text for _, text in stored(m))


def claude(uuid, text, kind="user", **more):
    row = {"type": kind, "uuid": uuid, "sessionId": "s1", "timestamp": TIME}
    return {**row, "message": {"content": text}, **more}


def queued(uuid, prompt, **more):
    item = {"type": "queued_command", "prompt": prompt, **more}
    return claude(uuid, "", "attachment", attachment=item)


def queue(operation, **more):
    return {"type": "queue-operation", "operation": operation, **more}


def hook(m, host, event, session, path, **more):
    payload = {"hook_event_name": event, "session_id": session, "cwd": str(m.cwd)}
    payload |= {"transcript_path": str(path), **more}
    return m("hook", host, stdin=json.dumps(payload))


@pytest.mark.parametrize(
    "rows",
    [
        [queue("remove"), queued("q", "Use uv")],
        [queue("remove"), queued("q", [{"type": "text", "text": "Use uv"}])],
        [queue("dequeue"), claude("q", "Use uv")],
        [queue("remove")],
    ],
)
def test_a_message_typed_while_the_agent_works_is_stored_once(m, rows):
    peer = queued("p", "From a peer", origin={"kind": "peer"})
    task = queued("t", "A task ended", commandMode="task-notification")
    start = claude("a", "Go"), queue("enqueue", content="Use uv")
    put(m, CLAUDE.format(1), peer, task, *start, *rows, claude("z", "Ok", "assistant"))
    m("backfill")
    assert stored(m) == [("user", "Go"), ("user", "Use uv"), ("assistant", "Ok")]


def test_a_message_that_waits_in_the_queue_is_in_no_cache(m):
    put(m, CLAUDE.format(1), claude("a", "Go"), queue("enqueue", content="Use walrus"))
    m("backfill")
    assert m.files_holding("walrus") == []
    put(m, CLAUDE.format(1), queue("remove"), claude("z", "Ok", "assistant"))
    assert "Use walrus" in backfilled(m)


def test_a_slash_commands_arguments_are_kept(m):
    name = "<command-message>fix</command-message>\n<command-name>/fix</command-name>"
    rows = [name + "\n<command-args>450</command-args>", name]
    rows.append("<local-command-stdout>done</local-command-stdout>")
    put(m, CLAUDE.format(1), *(claude(str(n), text) for n, text in enumerate(rows)))
    assert backfilled(m) == ["/fix 450"]


def test_the_output_of_a_shell_command_is_not_the_users_words(m):
    output = claude("b", "<bash-stdout>a.txt</bash-stdout><bash-stderr></bash-stderr>")
    put(m, CLAUDE.format(1), claude("a", "<bash-input>ls</bash-input>"), output)
    m("backfill")
    assert stored(m) == [("tool", "The user's shell: ls")]


@pytest.mark.parametrize(
    "text",
    [
        "What does `<private>` do? Tell me.",
        "What does the <private> tag do? Tell me.",
        "What does `<system-reminder>` do? Tell me.",
        "What does <system-reminder> do? Tell me.",
    ],
)
def test_a_mention_of_a_tag_cuts_nothing(m, text):
    spans = "<system-reminder>injected</system-reminder><private>hush</private>"
    put(m, CLAUDE.format(1), claude("a", text), claude("b", spans + "Zed"))
    asked, other = sorted(backfilled(m), key=lambda turn: "Zed" in turn)
    assert asked == text and "hush" not in other and "injected" not in other


@pytest.mark.parametrize(
    "last_time", [None, TIME, LATER], ids=["cli", "sdk", "sdk-now"]
)
def test_a_claude_fork_is_stored_once(m, last_time):
    rows = [
        claude(str(UUID(int=1)), "One"),
        claude(str(UUID(int=2)), "Two", "assistant"),
    ]
    put(m, CLAUDE.format(1), *rows)
    for row in rows:
        row["sessionId"] = "s2"
        if last_time:  # the SDK gives new ids, and the last row a new time
            row["forkedFrom"] = {"sessionId": "s1", "messageUuid": row["uuid"]}
            row["uuid"] = "f" + row["uuid"][1:]
    rows[-1]["timestamp"] = last_time or TIME
    put(m, CLAUDE.format(2), *rows, claude("c", "Zed", sessionId="s2"))
    assert backfilled(m) == ["One", "Two", "Zed"]


def pi(text, time=TIME, **more):
    message = {"role": "user", "content": [{"type": "text", "text": text}]}
    return {"type": "message", "timestamp": time, "message": message, **more}


def test_pi_rows_with_no_id_and_a_fork_that_gave_them_ids(m):
    header = {"type": "session", "id": "s1"}
    parent = put(m, PI.format(1), header, pi("Yes"), pi("Yes", LATER))
    assert backfilled(m) == ["Yes", "Yes"]
    header |= {"id": "s2", "parentSession": str(parent)}
    copies = pi("Yes", id="a"), pi("Yes", LATER, id="b")
    put(m, PI.format(2), header, *copies, pi("Zed", LATER, id="c"))
    assert backfilled(m) == ["Yes", "Yes", "Zed"]


def meta(m, session, **more):
    payload = {"id": session, "cwd": str(m.cwd), **more}
    return {"type": "session_meta", "payload": payload}


def codex(text, time=TIME):
    payload = {"type": "user_message", "message": text}
    return {"type": "event_msg", "timestamp": time, "payload": payload}


def codex_fork(m):
    parent = put(m, CODEX.format(1), meta(m, "s1"), codex("One"))
    copies = meta(m, "s2", forked_from_id="s1"), meta(m, "s1"), codex("One", LATER)
    return parent, put(m, CODEX.format(2), *copies, codex("Two", LATER))


def test_a_codex_fork_is_stored_once(m):
    codex_fork(m)
    assert backfilled(m) == ["One", "Two"]


def test_a_codex_fork_is_stored_once_when_it_is_read_before_its_parent(m):
    _, fork = codex_fork(m)
    (m.home / ".codex/archived_sessions").mkdir()
    fork.rename(m.home / ".codex/archived_sessions" / fork.name)
    assert backfilled(m) == ["One", "Two"]


@pytest.mark.parametrize("source", ["startup", "fork"])
def test_a_codex_fork_is_woken_only_if_there_is_news(m, source):
    m("note", "Use uv")
    parent, fork = codex_fork(m)
    assert "Use uv" in hook(m, "codex", "SessionStart", "s1", parent, source="startup")
    assert "Use uv" not in hook(m, "codex", "SessionStart", "s2", fork, source=source)
    m("note", "Use ruff")
    assert "Use ruff" in hook(m, "codex", "SessionStart", "s3", fork, source=source)


def test_an_older_gemini_session_finds_its_project_by_its_digest(m):
    shop = m.repository("code/shop")
    digest = sha256(str(shop).encode()).hexdigest()
    said = [{"id": k, "type": k, "content": k} for k in ("user", "info", "gemini")]
    whole = {"sessionId": "s1", "projectHash": digest, "messages": said}
    path = put(m, f".gemini/tmp/{digest}/chats/session-1.json")
    path.write_text(json.dumps(whole, indent=2))
    put(m, ".gemini/projects.json", {"projects": {str(shop): "shop"}})
    assert "shop: 2" in m("backfill", "gemini")
    assert backfilled(m) == ["gemini", "user"]


def test_a_compressed_transcript_is_read_or_reported(m):
    plain = put(m, CODEX.format(1), meta(m, "s1"), codex("One"))
    data = plain.read_bytes()
    plain.unlink()
    # A Zstandard frame of one block that is stored as it is.
    frame = b"\x28\xb5\x2f\xfd\x00\x38" + (len(data) << 3 | 1).to_bytes(3, "little")
    plain.with_suffix(".jsonl.zst").write_bytes(frame + data)
    if sys.version_info >= (3, 14):
        assert backfilled(m) == backfilled(m) == ["One"]
    else:
        done = m.run("backfill")
        assert ".zst: a compressed transcript needs" in done.stdout + done.stderr


def test_a_transcript_of_several_steps_is_captured_whole(m):
    m("setup", "claude", "--capture")
    output = [{"type": "tool_result", "tool_use_id": "t", "content": "x" * (3 << 20)}]
    for n in range(7):
        path = put(m, CLAUDE.format(1), claude(f"a{n}", f"n{n}"), claude("o", output))
    for _ in range(3):  # on a slow machine, each call takes one step
        hook(m, "claude", "Stop", "s1", path)
    assert stored(m) == [("user", f"n{n}") for n in range(7)]


def test_capture_goes_on_from_its_saved_place(m):
    m("setup", "claude", "--capture")
    path = put(m, CLAUDE.format(1), claude("a", "One"))
    hook(m, "claude", "Stop", "s1", path)
    path.write_text(path.read_text().replace("One", "Bad"))  # seen if it is read again
    put(m, CLAUDE.format(1), claude("b", "Two"))
    hook(m, "claude", "Stop", "s1", path)
    assert stored(m) == [("user", "One"), ("user", "Two")]


@pytest.mark.parametrize("by_hook", [False, True], ids=["backfill", "hook"])
def test_what_is_said_after_a_move_into_an_ignored_folder_is_not_captured(m, by_hook):
    shop, private = m.repository("shop"), m.repository("diary")
    (private / "2026").mkdir()
    m("setup", "claude", "--capture")
    m("project", "ignore", cwd=private)
    places = {"One": shop, "hush": private, "hush too": private / "2026", "Two": shop}
    for text, folder in places.items():
        path = put(m, CLAUDE.format(1), claude(text, text, cwd=str(folder)))
        if by_hook:
            hook(m, "claude", "Stop", "s1", path, cwd=str(folder))
    if not by_hook:
        m("backfill")
    assert [text for _, text in stored(m)] == ["One", "Two"]
    assert m.files_holding("hush") == []


def test_workers_store_and_index_what_one_process_does(m):
    """The command forks where it has two processors. The Python API never does."""
    folders = [m.repository(name) for name in ("shop", "blog", "docs")]
    for talk in range(6):
        rows = [
            claude(
                str(UUID(int=talk * 1000 + n)),
                f"crate{n % 17} dock{talk} password=hunter2hunter2 "
                + " ".join(f"w{(n + talk) * k % 997}" for k in range(800)),
                "assistant" if n % 2 else "user",
                sessionId=f"s{talk}",
                cwd=str(folders[talk % 3]),
            )
            for n in range(110)
        ]
        put(m, CLAUDE.format(talk), *rows)
    assert sum(p.stat().st_size for p in m.home.glob(CLAUDE.format("*"))) > 2 << 20

    def outcome():
        questions = "crate3 dock1", "dock5 w996", "w12 w500 crate16"
        hits = [m.json("search", words, "--all")["hits"] for words in questions]
        assert all(hits)
        return m("export"), hits

    assert m.json("backfill", "claude")["added"] == 660
    m("index", "--all")
    side_by_side = outcome()
    m.memory.rename(m.home / "first")
    m.state.rename(m.home / "first-state")
    m("init")
    assert memo.backfill(m.api(), "claude")["added"] == 660
    memo.index(m.api(), all_=True)
    assert outcome() == side_by_side


def test_an_older_codex_rollout_has_a_line_for_each_tool_call(m):
    arguments = json.dumps({"command": ["bash", "-lc", "make test"]})
    patch = "*** Begin Patch\n*** Update File: src/a.py\n+secret plans\n*** End Patch"
    calls = [
        {"type": "function_call", "name": "shell", "arguments": arguments},
        {"type": "custom_tool_call", "name": "apply_patch", "input": patch},
        {"type": "function_call_output", "output": "3 passed"},
    ]
    rows = [
        {"type": "response_item", "timestamp": TIME, "payload": {**call, "call_id": n}}
        for n, call in enumerate(calls)
    ]
    put(m, CODEX.format("s1"), meta(m, "s1"), codex("Fix it"), *rows)
    assert backfilled(m) == ["Fix it", "apply_patch: src/a.py", "shell: make test"]


def test_a_turn_that_was_masked_otherwise_is_not_stored_again(m, monkeypatch):
    def older_scrub(text):
        return text.replace("swordfish", memo.REDACTED), text.count("swordfish")

    rows = claude("u1", "Hello there"), claude("u2", "The swordfish is in the tank")
    put(m, CLAUDE.format("s1"), *rows)
    with monkeypatch.context() as older:
        older.setattr(memo, "scrub", older_scrub)
        memo.backfill(m.api(), "claude")
    before = stored(m)
    assert len(before) == 2 and "swordfish" not in str(before)
    shutil.rmtree(m.home / ".memo/state")
    m("backfill")
    assert stored(m) == before


def test_a_message_taken_back_from_the_queue_is_not_stored(m):
    back = queue("enqueue", content="Use pip"), queue("popAll", content="Use pip")
    sent = queue("enqueue", content="Use uv"), queue("remove")
    answer = claude("z", "Ok", "assistant")
    put(m, CLAUDE.format(1), claude("a", "Go"), *back, *sent, answer)
    assert backfilled(m) == ["Go", "Ok", "Use uv"]


def test_a_secret_where_a_long_command_is_cut_leaves_no_part_behind(m):
    command = "echo " + "so " * 56 + "ghp_" + "aB3d" * 9 + " and more" * 9
    call = {"type": "tool_use", "name": "Bash", "input": {"command": command}}
    put(m, CLAUDE.format(1), claude("a", [call], "assistant"))
    (text,) = backfilled(m)
    assert text.startswith("Bash: echo so") and len(text) <= 200
    assert m.files_holding("aB3d") == []
