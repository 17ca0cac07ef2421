"""Copilot, Qwen, Cline, Cursor and Claude Desktop, without their clients."""

import json
import re

import pytest
from support import SAMPLES
from support.hooks import FACT, QUESTION, hook
from support.hosts import set_up_twice_and_undo, settings, snapshot, write
from support.transcripts import projects, said

import memo

OTHER_SERVER = '{\r\n\t"mcpServers": {"other": {"command": "Zoë"}}\r\n}'
USERS_FILES = {
    "copilot": {
        ".copilot/hooks/mine.json": '{"version": 1, "hooks": {}}',
        ".copilot/mcp-config.json": OTHER_SERVER,
    },
    "qwen": {
        ".qwen/QWEN.md": "Be brief.\r\nNo newline at the end",
        ".qwen/settings.json": '// Mine.\n{"permissions": {"allow": ["read_file"]}}\n',
    },
    "cline": {
        ".cline/rules/mine.md": "Be brief.\n",
        ".cline/data/settings/cline_mcp_settings.json": OTHER_SERVER,
    },
    "cursor": {
        ".cursor/hooks.json": '{"version": 1, "hooks": {"stop": [{"command": "a"}]}}',
        ".cursor/mcp.json": OTHER_SERVER,
    },
    "claude-desktop": {".config/Claude/claude_desktop_config.json": OTHER_SERVER},
}
every_host = pytest.mark.parametrize("host", USERS_FILES)


@every_host
@pytest.mark.parametrize("used_before", [True, False])
def test_setup_can_be_tried_repeated_and_undone(m, host, used_before):
    write(m, USERS_FILES[host] if used_before else {})
    before = snapshot(m)
    assert "would change" in m("setup", host, "--dry-run")
    assert snapshot(m) == before
    set_up_twice_and_undo(m, host)


@every_host
def test_setup_finds_the_host_by_its_folder(m, host):
    write(m, USERS_FILES[host])
    assert m("setup", env={"PATH": ""}).startswith(f"{host}: changed")


@pytest.mark.parametrize("host", ["copilot", "qwen", "cline"])
def test_the_hosts_variable_moves_every_file(m, host, tmp_path):
    variable = "CLINE_DIR" if host == "cline" else f"{host.upper()}_HOME"
    m("setup", host, "--mcp", env={variable: str(tmp_path / "moved")})
    assert snapshot(m) == {} and list((tmp_path / "moved").iterdir())


def test_claude_desktop_gets_the_server_and_no_promise_of_capture(m):
    write(m, USERS_FILES["claude-desktop"])
    assert "Capture" not in m("setup", "claude-desktop", "--capture")
    servers = settings(m, *USERS_FILES["claude-desktop"])["mcpServers"]
    assert list(servers) == ["other", "memo"] and servers["memo"]["args"][-1] == "mcp"


# Transcripts

PLACES = {
    "copilot": {"copilot.jsonl": ".copilot/session-state/one/events.jsonl"},
    "qwen": {
        "qwen.jsonl": ".qwen/projects/shop/chats/one.jsonl",
        "qwen-subagent.jsonl": ".qwen/projects/shop/subagents/one/helper.jsonl",
    },
    "cline": {
        "cline.messages.json": ".cline/data/sessions/one/one.messages.json",
        "cline.json": ".cline/data/sessions/one/one.json",
    },
}
HELPER = [
    ("assistant", "Port 8080."),
    ("user", "Ask a helper to check."),
    ("tool", "check"),
    ("assistant", "All done."),
]
SAID = {
    "copilot": [("user", "Which port does the shop use?"), ("tool", "memo note")]
    + HELPER,
    "qwen": [
        ("user", "Which port does the shop use?"),
        ("tool", "memo note"),
        ("tool", "/home/user/.memo/memo wake"),
        ("tool", "/home/user/.memo/memo status"),
        ("tool", ""),
        ("tool", ""),
        *HELPER,
    ],
    "cline": [
        ("user", "Which port does the gateway use?"),
        ("tool", "echo 48213"),
        ("assistant", "All done."),
    ],
}


def plant(m, host, folder):
    """Put a host's samples in their places, and return the transcript's path."""
    for sample, place in PLACES[host].items():
        text = (SAMPLES / "transcripts" / sample).read_text("utf-8")
        write(m, {place: text.replace("/home/user/shop", str(folder))})
    return m.home / next(iter(PLACES[host].values()))


@pytest.mark.parametrize("host", PLACES)
def test_the_visible_turns_reach_their_project_once(m, host):
    plant(m, host, m.repository("shop"))
    assert "Left out" not in m("backfill", host)
    m.drop_caches()
    assert m.json("backfill", host)["added"] == 0
    assert (said(m), projects(m)) == (SAID[host], {"shop"})


@pytest.mark.parametrize("host", ["copilot", "qwen"])
def test_capture_waits_for_an_answer_that_is_written_late(m, host, monkeypatch):
    m("setup", host, "--capture")
    path = plant(m, host, m.cwd)
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(b"All done.")])
    monkeypatch.setattr(memo.time, "sleep", lambda _: path.write_bytes(whole))
    monkeypatch.setattr(memo, "LATE_SECONDS", 60)
    payload = {"hook_event_name": "Stop", "transcript_path": str(path)}
    with memo.Call(m.api()) as call:
        memo.Session(call, memo.HOSTS[host], memo.Answer(payload)).end()
    assert said(m) == SAID[host]


def test_each_command_of_one_cline_call_is_kept(m):
    path = plant(m, "cline", m.cwd)
    path.write_text(path.read_text().replace('"echo 48213"\n', '"make", "make test"'))
    m("backfill", "cline")
    assert said(m)[1:3] == [("tool", "make"), ("tool", "make test")]


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"messages": 7}', None])
@pytest.mark.parametrize("name", ["one.json", "one.messages.json"])
def test_a_damaged_cline_session_does_not_keep_the_others_out(m, name, damage):
    folder = plant(m, "cline", m.cwd).parent
    for path in folder.iterdir():
        other = folder.parent / "two" / path.name.replace("one", "two")
        write(m, {other: path.read_text().replace("k9pvv", "other")})
    if damage is None:
        (folder / name).unlink()
    else:
        (folder / name).write_text(damage)
    m.run("backfill", "cline")
    assert set(said(m)) == set(SAID["cline"])


# Copilot's and Qwen's hooks


def copilot(m, **payload):
    payload = {"session_id": "s1", "cwd": str(m.cwd), **payload}
    return json.loads(m("hook", "copilot", "--wake", stdin=json.dumps(payload)) or "{}")


def test_copilot_wakes_with_the_first_prompt_and_after_compaction(m):
    def wakes():
        answer = copilot(m, hook_event_name="UserPromptSubmit", prompt="Hello")
        return "You are awake." in answer.get("additionalContext", "")

    assert [wakes(), wakes()] == [True, False]
    assert copilot(m, hook_event_name="PreCompact") == {}
    assert [wakes(), wakes()] == [True, False]


def test_copilot_may_call_memos_tools_and_no_others(m):
    def answer(tool):
        return copilot(m, hookName="permissionRequest", toolName=tool, toolInput={})

    for name in memo.mcp_tools():
        assert answer(f"memo/{name}") == {"behavior": "allow"}, name
    assert answer("other/note") == answer("memo/erase") == answer("bash") == {}


def test_qwens_empty_prompts_after_tool_calls_are_not_counted(m):
    for _ in range(memo.QUIET_PROMPTS):
        assert hook(m, "UserPromptSubmit", host="qwen", prompt="") == ""


# Cursor, from its documented payloads


def cursor(m, host, event, *flags, start="", **more):
    """What Cursor is told. Its hooks start in its own folder, not the project's."""
    payload = {
        "conversation_id": "c1",
        "generation_id": "g1",
        "hook_event_name": event,
        "cursor_version": "2.4.7",
        "workspace_roots": [str(m.home / "shop")],
        "transcript_path": None,
        **more,
    }
    answer = m("hook", host, *flags, stdin=start + json.dumps(payload))
    return json.loads(answer or "{}").get("additional_context", "")


@pytest.fixture
def shop(m):
    folder = m.repository("shop")
    m("note", FACT, cwd=folder)
    return folder


def test_cursors_own_hooks_run_as_written(m, shop):
    m("setup", "cursor", "--capture")
    wiring = settings(m, ".cursor/hooks.json")
    assert wiring["version"] == 1
    events = ["sessionStart", "beforeSubmitPrompt", "afterAgentResponse"]
    assert list(wiring["hooks"]) == [*events, "postToolUse", "postToolUseFailure"]
    payload = {"hook_event_name": "sessionStart", "workspace_roots": [str(shop)]}
    (m.home / "payload").write_text(json.dumps(payload))
    (entry,) = wiring["hooks"]["sessionStart"]
    done = m.shell(f"({entry['command']}) <payload", cwd=m.home)
    assert FACT in json.loads(done.stdout)["additional_context"]


@pytest.mark.parametrize("start", ["", "\ufeff"], ids=["plain", "BOM"])
@pytest.mark.parametrize("hosts", [["claude"], ["cursor"], ["claude", "cursor"]])
def test_cursor_gets_one_prompt_and_one_wake(m, shop, hosts, start):
    for host in hosts:
        m("setup", host)
    text = "".join(cursor(m, host, "sessionStart", start=start) for host in hosts)
    assert text.count(FACT) == text.count("This is your memory, as") == 1
    assert text.count(m("prompt").strip().splitlines()[2]) == 1


def test_cursors_large_wake_fits_with_the_prompt(m, shop):
    m.fill(300, "Crate {} left the café in Łódź for 東京, sealed and signed.", cwd=shop)
    text = cursor(m, "cursor", "sessionStart")
    assert len(text.encode()) <= memo.HOOK_BYTES and text.endswith("You are awake.")


def test_cursor_is_reminded_on_a_prompt(m, shop):
    m.fill(40, "Crate {} went by rail.", cwd=shop)
    assert FACT in cursor(m, "cursor", "beforeSubmitPrompt", prompt=QUESTION)


def test_cursors_turn_is_captured_once(m, shop):
    m("setup", "claude", "--capture")
    m("setup", "cursor", "--capture")
    for event, fields in [
        ("beforeSubmitPrompt", {"prompt": QUESTION}),
        ("afterAgentResponse", {"text": "Let me look."}),
        ("afterAgentResponse", {"text": FACT}),
        ("stop", {"status": "completed"}),
    ]:
        for host in "claude", "cursor":
            cursor(m, host, event, **fields)
    answers = [("assistant", "Let me look."), ("assistant", FACT)]
    assert (said(m), projects(m)) == ([("user", QUESTION), *answers], {"shop"})


def test_cursor_with_no_folder_open_gets_the_global_log(m, shop):
    m("note", "Ada prefers tabs.")
    text = cursor(m, "cursor", "sessionStart", workspace_roots=[])
    assert "Ada prefers tabs." in text and FACT not in text


def test_a_prompt_that_quotes_cursors_payload_is_still_claudes(m):
    m("setup", "cursor")
    fields = {"tool_input": {"cursor_version": "2"}, "prompt": '"cursor_version"'}
    assert "You are awake." in hook(m, "SessionStart", **fields)


# Which command lines a hook allows. MEMO stands for memo's own spelling.

BOTH, SH, NEITHER = ["sh", "powershell"], ["sh"], []


@pytest.mark.parametrize(
    "line, shells",
    [
        ("MEMO wake", BOTH),
        ("MEMO note 'a; b && $(c) `d` > e | Łódź'", BOTH),
        ("MEMO note 'two\nlines' --pin --replaces 3,4", BOTH),
        ("MEMO nap 0-7@a1b2 'Eight crates.'", BOTH),
        ("MEMO zoom shop:12", BOTH),
        ("MEMO note 'it''s'", BOTH),
        ("MEMO note 'it'\"'\"'s'", BOTH),
        ("MEMO note 'it’’s'", BOTH),
        ("MEMO note 'it’s'", SH),
        ("MEMO note 'a’; touch y; ‘b'", SH),
        ("MEMO", NEITHER),
        ("MEMO erase 0 --yes", NEITHER),
        ("MEMO delegate cat", NEITHER),
        ("MEMO setup", NEITHER),
        ("MEMO notes", NEITHER),
        ("MEMO2 wake", NEITHER),
        ("A=1 MEMO wake", NEITHER),
        ("touch y; MEMO wake", NEITHER),
        ("MEMO note x && touch y", NEITHER),
        ("MEMO note x; touch y", NEITHER),
        ("MEMO note x & touch y", NEITHER),
        ("MEMO note x\ntouch y", NEITHER),
        ("MEMO note x\rtouch y", NEITHER),
        ("MEMO wake | cat", NEITHER),
        ("MEMO wake > y", NEITHER),
        ("MEMO note - < y", NEITHER),
        ("MEMO note $(touch y)", NEITHER),
        ("MEMO note (touch y)", NEITHER),
        ("MEMO note `touch y`", NEITHER),
        ('MEMO note "$(touch y)"', NEITHER),
        ("MEMO note $HOME", NEITHER),
        ("MEMO note *", NEITHER),
        ("MEMO note 'open", NEITHER),
        ("MEMO note \\'; touch y; \\'", NEITHER),
        ('MEMO note "\'"; touch y; "\'"', NEITHER),
    ],
)
def test_a_line_is_approved_only_if_it_runs_memo_alone(line, shells):
    def is_approved(shell):
        spelled = line.replace("MEMO", memo.command_line(shell=shell))
        return memo.is_approved(spelled, shell)

    assert list(filter(is_approved, BOTH)) == shells


@pytest.mark.parametrize("host", ["cursor", "claude"])
def test_cursors_here_document_reaches_the_hook(m, host):
    m("note", "The walrus likes clams")
    m("setup", host)
    name = {"cursor": ".cursor/hooks.json", "claude": ".claude/settings.json"}[host]
    line = re.search(r'"command": (".*hook.*")', (m.home / name).read_text())[1]
    payload = {"hook_event_name": "sessionStart", "cursor_version": "2"}
    document = f" <<'CURSOR_HOOK_EOF'\n{json.dumps(payload)}\nCURSOR_HOOK_EOF"
    assert "walrus" in m.shell(json.loads(line) + document).stdout
