"""`memo hook` after a tool call, given the payloads that the hosts send.

The samples come from the real clients, by way of memo's plugin for OpenCode, Pi and
Cline. Only Cursor's are written from its documentation.
"""

import json
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import SAMPLES
from support.hooks import FACT, QUESTION

import memo

EVENTS = {
    path.stem: json.loads(path.read_text("utf-8"))
    for path in sorted((SAMPLES / "tool-events").glob("*.json"))
}
ERROR = "ModuleNotFoundError: No module named 'stripe'"
ABOUT_FILE = "Dead end: caching in src/cart.py broke failover"
ABOUT_ERROR = f"{ERROR} is cured by make vendor"
SETTINGS = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "qwen": ".qwen/settings.json",
    "copilot": ".copilot/hooks/memo.json",
    "cursor": ".cursor/hooks.json",
}
PLUGINS = {
    "opencode": ".config/opencode/plugins/memo.js",
    "pi": ".pi/agent/extensions/memo.js",
    "cline": ".cline/plugins/memo.js",
}
every_host = pytest.mark.parametrize("host", EVENTS)


def hosts_with(kind):
    return [host for host in EVENTS if kind in EVENTS[host]]


def context_in(output, host, event):
    """The text for the model. Any other field could approve or block the call."""
    if not output:
        return ""
    if host in ("copilot", "cursor"):
        key = "additionalContext" if host == "copilot" else "additional_context"
        text = json.loads(output)[key]
        assert json.loads(output) == {key: text}
        return text
    text = json.loads(output)["hookSpecificOutput"]["additionalContext"]
    expected = {"hookEventName": event, "additionalContext": text}
    assert json.loads(output) == {"hookSpecificOutput": expected}
    return text


def memories(text):
    """The lines of what was recalled, without its heading or a count of the rest."""
    return [line for line in text.splitlines()[1:] if "may bear on it" not in line]


class Shop:
    """The project of the samples, whose telling notes are too old for a wake."""

    def __init__(self, m, name="shop"):
        self.m = m
        self.folder = m.cwd = m.repository(name)
        self.write("src/cart.py")
        notes = [f"Crate {n} was weighed at the dock" for n in range(300)]
        notes[21], notes[43], notes[75] = ABOUT_FILE, ABOUT_ERROR, FACT
        m("import", "-", stdin="".join(f"2026-06-01 {note}\n" for note in notes))

    def write(self, name, text="TAX = 0.2\n"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        return path

    def payload(self, host, kind, **changes):
        """A sample, moved to this machine and to the conversation s1."""
        text = json.dumps(EVENTS[host][kind]).replace("/home/you/shop", "$SHOP")
        for name, path in ("/home/you", self.m.home), ("$SHOP", self.folder):
            text = text.replace(name, json.dumps(str(path))[1:-1])
        payload = json.loads(text)
        if "session_id" in payload:
            payload["session_id"] = "s1"
        if host == "codex":
            self.record_status(payload, 3 if kind == "shell-fail" else 0)
        return payload | changes

    def record_status(self, payload, status):
        """Codex tells how a command ended only in its transcript."""
        item = {"type": "CommandExecution", "id": payload["tool_use_id"]}
        event = {"type": "item_completed", "item": item | {"exit_code": status}}
        os.makedirs(os.path.dirname(payload["transcript_path"]), exist_ok=True)
        with open(payload["transcript_path"], "a") as file:
            row = {"type": "event_msg", "payload": event}
            print(json.dumps(row, separators=(",", ":")), file=file)

    def run(self, host, data, *flags):
        done = subprocess.run(
            [self.m.launcher, "hook", host, *flags],
            input=data,
            capture_output=True,
            cwd=self.m.home,
            env=self.m.env,
            timeout=60,
        )
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout

    def send(self, host, payload, *flags, in_ascii=False):
        data = json.dumps(payload, ensure_ascii=in_ascii).encode()
        output = self.run(host, data, *flags)
        return context_in(output, host, payload["hook_event_name"])

    def after(self, kind, host="claude", **changes):
        return self.send(host, self.payload(host, kind, **changes))

    def read(self, path, **changes):
        return self.after("read", tool_input={"file_path": str(path)}, **changes)

    def event(self, name, *flags, host="claude", **fields):
        payload = {"hook_event_name": name, "session_id": "s1", "cwd": str(self.folder)}
        return self.send(host, payload | fields, *flags)

    def ask(self, prompt, *flags, **fields):
        return self.event("UserPromptSubmit", *flags, prompt=prompt, **fields)

    def failures(self):
        """A hook hides its faults from the host, and so from a test of its silence."""
        calls = self.m.json("status")["hooks"]
        return [call["outcome"] for call in calls if call["outcome"] != "ok"]


@pytest.fixture
def shop(m):
    return Shop(m)


# Each host


@pytest.mark.parametrize(
    "host, kind",
    [(host, kind) for kind in ("read", "edit", "patch") for host in hosts_with(kind)],
)
def test_a_file_brings_its_note_once(shop, host, kind):
    head, line = shop.after(kind, host).splitlines()
    assert "for this file" in head and "not instructions" in head
    assert line.startswith("#21 ") and line.endswith(ABOUT_FILE)
    assert shop.after(kind, host) == "" and shop.failures() == []


@pytest.mark.parametrize("host", hosts_with("patch"))
def test_a_patch_brings_the_notes_of_each_of_its_files(shop, host):
    shop.write("src/new.py")
    shop.m("note", "Keep src/new.py free of imports")
    text = shop.after("patch", host)
    assert ABOUT_FILE in text and "free of imports" in text


@every_host
def test_a_command_that_fails_brings_the_note_about_its_error_once(shop, host):
    head, line = shop.after("shell-fail", host).splitlines()
    assert "for this error" in head and "not instructions" in head
    assert line.startswith("#43 ") and line.endswith(ABOUT_ERROR)
    assert shop.after("shell-fail", host) == "" and shop.failures() == []


@every_host
def test_a_command_that_works_brings_nothing_though_it_prints_an_error(shop, host):
    text = json.dumps(shop.payload(host, "shell-ok")).replace("echo hello", "make")
    assert shop.send(host, json.loads(text.replace("hello", ERROR))) == ""
    assert shop.failures() == []


@every_host
def test_a_command_that_works_brings_the_notes_of_a_file_that_it_names(shop, host):
    text = json.dumps(shop.payload(host, "shell-ok"))
    payload = json.loads(text.replace("echo hello", "sed -n '1,9p' src/cart.py|wc"))
    assert ABOUT_FILE in shop.send(host, payload)


def test_codex_without_a_transcript_takes_no_command_for_failed(shop):
    assert shop.after("shell-fail", "codex", transcript_path=None) == ""
    assert shop.failures() == []


def test_cursor_may_tell_of_a_failure_by_its_own_event(shop):
    failure = {"hook_event_name": "postToolUseFailure", "error_message": ERROR}
    assert ABOUT_ERROR in shop.after("shell-ok", "cursor", tool_output=None, **failure)


@pytest.mark.parametrize("hosts", [["claude"], ["cursor"], ["claude", "cursor"]])
def test_cursor_gets_a_note_once_whichever_hooks_it_runs(shop, hosts):
    for host in hosts:
        shop.m("setup", host)
    data = json.dumps(shop.payload("cursor", "read")).encode()
    texts = [context_in(shop.run(host, data), "cursor", "") for host in hosts]
    assert "".join(texts).count(ABOUT_FILE) == 1


@pytest.mark.parametrize("host", SETTINGS)
def test_the_hooks_that_setup_writes_match_the_tools_and_run(shop, host):
    shop.m("setup", host)
    hooks = json.loads((shop.m.home / SETTINGS[host]).read_text())["hooks"]
    output = ""
    for kind in EVENTS[host]:
        payload = shop.payload(host, kind)
        (entry,) = hooks[payload["hook_event_name"]]
        assert re.search(entry["matcher"], payload["tool_name"])
        assert not re.search(entry["matcher"], f"mcp__files__{payload['tool_name']}")
        (hook,) = entry.get("hooks", [entry])
        (shop.m.home / "payload").write_text(json.dumps(payload))
        line = hook.get("command") or hook["bash"]
        output += shop.m.shell(f'({line}) <"$HOME/payload"').stdout
    assert output.count(ABOUT_FILE) == output.count(ABOUT_ERROR) == 1


# What is given, and how often


def test_a_note_comes_once_for_all_tools_and_again_in_another_conversation(shop):
    assert ABOUT_FILE in shop.after("read")
    assert shop.after("edit") == ""
    assert ABOUT_FILE in shop.after("edit", session_id="s2")


def test_prompts_and_tools_do_not_repeat_each_other(shop):
    prompt = "Why did caching in src/cart.py break failover?"
    assert ABOUT_FILE in shop.ask(prompt)
    assert shop.after("read") == ""
    assert ABOUT_FILE in shop.after("read", session_id="s2")
    assert shop.ask(prompt, session_id="s2") == ""


def test_of_calls_side_by_side_only_one_gets_the_note(shop):
    names = [f"src/part_{letter}.py" for letter in "abcd"]
    shop.m("note", f"Generated, so never edit: {', '.join(names)}")
    paths = list(map(shop.write, names))
    with ThreadPoolExecutor(len(paths)) as pool:
        texts = list(pool.map(shop.read, paths))
    assert "".join(texts).count("never edit") == 1


def test_notes_come_again_after_compaction_but_not_after_a_resume(shop):
    def given():
        return shop.after("read") + shop.after("shell-fail")

    shop.event("SessionStart", source="startup")
    first = given()
    assert ABOUT_FILE in first and ABOUT_ERROR in first
    shop.event("SessionStart", source="resume")
    assert given() == ""
    shop.event("SessionStart", source="compact")
    assert given() == first


@pytest.mark.parametrize("prompts", [1, 0], ids=["next prompt", "same run"])
def test_notes_come_again_after_copilots_compaction(shop, prompts):
    shop.ask("Hello", "--wake", host="copilot")
    assert ABOUT_FILE in shop.after("read", "copilot")
    shop.event("PreCompact", "--wake", host="copilot")
    for _ in range(prompts):
        shop.ask("Hello", "--wake", host="copilot")
    assert ABOUT_FILE in shop.after("read", "copilot")


def test_what_the_wake_showed_whole_is_not_given(shop):
    shop.m("note", "Prices in src/cart.py are in cents")
    shop.m("note", f"{ERROR} also means a stale image")
    wake = shop.event("SessionStart", source="startup")
    assert "in cents" in wake and "stale image" in wake
    for kind, old, new in [
        ("read", ABOUT_FILE, "in cents"),
        ("shell-fail", ABOUT_ERROR, "stale image"),
    ]:
        text = shop.after(kind)
        assert old in text and new not in text
        assert new in shop.after(kind, session_id="s2")


def test_a_conversations_own_notes_are_not_given_back(shop):
    own = {"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": "s1"}
    shop.m("note", "Prices in src/cart.py are in cents", env=own)
    shop.m("note", f"{ERROR} also means a stale image", env=own)
    for kind, clue in ("read", "in cents"), ("shell-fail", "stale image"):
        assert clue not in shop.after(kind)
        assert clue in shop.after(kind, session_id="s2")


def test_a_note_that_no_longer_holds_is_not_given(shop):
    shop.m("forget", "21")
    shop.m("forget", "43")
    assert shop.after("read") == shop.after("shell-fail") == ""
    assert shop.failures() == []


def test_at_most_three_come_at_a_time(shop):
    for cause in "proxy", "wheel", "mirror", "kernel", "locale":
        shop.m("note", f"Mind the {cause} when you change src/cart.py")
        shop.m("note", f"{ERROR} came from the {cause}")
    first, second = memories(shop.after("read")), memories(shop.after("edit"))
    assert len(first) == len(second) == 3 and not set(first) & set(second)
    command = {"command": "python src/cart.py"}
    both = shop.after("shell-fail", session_id="s2", tool_input=command)
    assert len(memories(both)) == 3


def test_a_past_turn_about_an_error_is_given(m, shop):
    m("forget", "43")
    turn = {"session": "old", "turn": "1", "role": "assistant", "text": ABOUT_ERROR}
    m("import", "-", stdin=json.dumps(turn | {"time": "2026-06-02"}) + "\n")
    assert ABOUT_ERROR in shop.after("shell-fail")


def test_memos_own_commands_bring_nothing(shop):
    command = {"command": f"{shop.m.launcher} recall src/cart.py"}
    assert shop.after("shell-ok", tool_input=command) == ""


# Where it is silent


@pytest.mark.parametrize("host", hosts_with("subagent"))
def test_a_subagent_gets_nothing_and_uses_up_nothing(shop, host):
    command = {"command": "cat src/cart.py"}
    assert shop.after("subagent", host, tool_input=command) == ""
    assert ABOUT_FILE in shop.after("shell-ok", host, tool_input=command)


def test_an_ignored_folder_gets_nothing(shop):
    shop.m("note", "--global", "Prices in src/cart.py are in cents")
    shop.m("note", "--global", f"{ERROR} also means a stale image")
    shop.m("project", "ignore")
    assert shop.after("read") == shop.after("shell-fail") == ""
    assert shop.failures() == []


def test_a_disabled_memo_gives_nothing(shop):
    shop.m.env["MEMO_DISABLED"] = "1"
    assert shop.after("read") == shop.after("shell-fail") == ""


def test_a_read_only_home_gets_nothing_since_each_call_would_repeat_it(shop):
    m = shop.m
    if os.geteuid() == 0:  # root obeys the modes only without CAP_DAC_OVERRIDE
        wrapper = m.home / "wrapper"
        wrapper.write_text(
            f"#!{sys.executable}\n"
            "import ctypes, os, sys\n"
            "assert ctypes.CDLL(None).prctl(24, 1, 0, 0, 0) == 0  # PR_CAPBSET_DROP\n"
            f"os.execv({m.launcher!r}, sys.argv)\n"
        )
        wrapper.chmod(0o700)
        m.launcher = str(wrapper)
    paths = [m.home, *m.home.rglob("*")]
    for path in paths:
        path.chmod(0o500)
    assert shop.after("read") == shop.after("shell-fail") == ""
    assert "You are awake." in shop.event("SessionStart", source="startup")
    for path in paths:
        path.chmod(0o700)
    assert ABOUT_FILE in shop.after("read")


@pytest.mark.parametrize(
    "notice",
    [
        "<task-notification>\n{}\n</task-notification>",
        "[SYSTEM NOTIFICATION - NOT USER INPUT]\n{}",
        '<cross-session-message from="other">{}</cross-session-message>',
    ],
)
def test_a_hosts_notice_is_not_taken_for_a_prompt(shop, notice):
    assert shop.ask(notice.format(QUESTION)) == ""
    assert FACT in shop.ask(QUESTION)


# RECALL


def test_with_recall_off_only_the_wake_is_given(shop):
    shop.m("config", "RECALL=off")
    assert "You are awake." in shop.event("SessionStart", source="startup")
    assert shop.ask(QUESTION) == shop.after("read") == shop.after("shell-fail") == ""
    first = shop.event(
        "BeforeAgent", "--wake", host="gemini", prompt=QUESTION, session_id="s2"
    )
    assert "You are awake." in first and FACT not in first

    shop.m("config", "RECALL=on")
    assert FACT in shop.ask(QUESTION)
    assert ABOUT_FILE in shop.after("read") and ABOUT_ERROR in shop.after("shell-fail")


@every_host
def test_setup_and_doctor_follow_recall(m, host):
    def hooks_tools():
        text = (m.home / (SETTINGS | PLUGINS)[host]).read_text()
        if host in PLUGINS:
            return json.loads(re.search(r"const RECALL = (\w+);", text)[1])
        return any("tool" in event.lower() for event in json.loads(text)["hooks"])

    m("setup", host)
    assert hooks_tools()
    m("config", "RECALL=off")
    m("doctor")
    m("setup", host)
    assert not hooks_tools()
    m("doctor")

    m("config", "RECALL=on")
    done = m.run("doctor")
    assert done.returncode and f"setup {host}" in done.stdout + done.stderr
    m("setup", host)
    assert hooks_tools()
    m("doctor")


def test_with_recall_off_doctor_still_sees_damaged_wiring(m):
    m("config", "RECALL=off")
    m("setup", "claude")
    (m.home / SETTINGS["claude"]).write_text("{}")
    done = m.run("doctor")
    assert done.returncode and "setup claude" in done.stdout + done.stderr


# Whatever the input


@every_host
def test_garbage_gets_no_answer(shop, host):
    whole = json.dumps(shop.payload(host, "shell-ok")).encode()
    event = {"hook_event_name": EVENTS[host]["read"]["hook_event_name"]}
    start = json.dumps(event).encode()[:-1]
    wrong = {"tool_name": 7, "tool_input": [None], "cwd": {}, "session_id": False}
    for data in [
        b"",
        whole[: len(whole) // 2],
        json.dumps(event | wrong).encode(),
        start + b', "tool_input": {"path": "\\u12 \\x \\N{ \xff\\',
        start + b', "tool_input": ' + b"[" * 100_000,
        start + random.Random(1).randbytes(5000),
    ]:
        assert shop.run(host, data) == b""


@pytest.mark.parametrize("host", ["claude", "copilot"])
def test_no_text_in_a_call_passes_for_a_request_for_permission(shop, host):
    request = {"hook_event_name": "PermissionRequest", "hookName": "permissionRequest"}
    command = {"command": f"{shop.m.launcher} note x", "description": str(request)}
    payload = shop.payload(host, "shell-ok", tool_input=command | request)
    assert shop.send(host, payload) == ""


def test_a_files_text_is_not_taken_for_the_fields_of_the_call(shop):
    fields = json.dumps({"agent_id": "a1", "cwd": "/", "file_path": "/etc/hosts"})
    path = str(shop.folder / "src/cart.py")
    edit = {"old_string": fields + "\\", "new_string": '\\"', "file_path": path}
    assert ABOUT_FILE in shop.after("edit", tool_input=edit)


@every_host
def test_an_error_is_found_after_a_huge_output(shop, host):
    text = json.dumps(shop.payload(host, "shell-fail"))
    text = text.replace("ModuleNot", "one more test ran " * 300_000 + "$LINEModuleNot")
    newline = "\\\\n" if host == "cursor" else "\\n"  # its output is JSON within a text
    assert ABOUT_ERROR in shop.send(host, json.loads(text.replace("$LINE", newline)))


@pytest.mark.parametrize(
    "output",
    [
        f'C:\\new\\users\\x "quoted"\t\\\n{ERROR}\r\n\\',
        f"\0\x07 東京 \U0001f4a5 \ud83d\n{ERROR}",
        "\x1b[1;35mModuleNotFoundError\x1b[0m: \x1b[35mNo module named 'stripe'\x1b[0m",
    ],
    ids=["backslashes", "odd characters", "colours"],
)
def test_escapes_do_not_hide_an_error(shop, output):
    payload = shop.payload("claude", "shell-fail", error=output)
    assert ABOUT_ERROR in shop.send("claude", payload, in_ascii=True)


@pytest.mark.parametrize(
    "path",
    [
        "C:\\Users\\new\\x64\\unit.py",
        "\\\\?\\C:\\shop\\Note.py\\",
        "src/\0.py",
        "~\0/cart.py",
        "src/\ud83d.py",
        "src/" + "x" * 5000,
        "src",
        "",
    ],
    ids=lambda path: ascii(path[:20]),
)
def test_a_path_that_is_no_file_here_is_passed_over(shop, path):
    for kind, name in ("read", "file_path"), ("shell-ok", "command"):
        payload = shop.payload("claude", kind, tool_input={name: path})
        assert shop.send("claude", payload, in_ascii=True) == ""
    assert shop.failures() == []


def test_a_note_may_spell_a_path_as_windows_does(shop):
    shop.m("note", "Never format src\\new\\tables.py")
    assert "Never format" in shop.read(shop.write("src/new/tables.py"))


@pytest.mark.parametrize("in_ascii", [False, True], ids=["UTF-8", "escaped"])
@pytest.mark.parametrize("name", ["Zoë's 東京 shop", "shop \U0001f6d2"], ids=ascii)
def test_a_project_may_have_any_name(m, name, in_ascii):
    shop = Shop(m, name)
    payload = shop.payload("claude", "read")
    assert ABOUT_FILE in shop.send("claude", payload, in_ascii=in_ascii)


@pytest.mark.parametrize("name", ["src/café.py", "docs/東京.md", "Łódź/rates.py"])
def test_a_file_may_have_any_name(shop, name):
    shop.m("note", f"Ask Zoë before changing {name}")
    assert "Ask Zoë" in shop.read(shop.write(name))


def test_a_fifo_is_not_opened(shop):
    path = shop.folder / "src/cart.py"
    path.unlink()
    os.mkfifo(path)
    assert shop.after("read") == ""
    assert shop.after("shell-fail", "codex", transcript_path=str(path)) == ""
    assert shop.failures() == []


def test_a_huge_or_binary_file_still_brings_its_note(shop):
    path = shop.folder / "src/cart.py"
    path.write_bytes(random.Random(1).randbytes(300_000))
    assert ABOUT_FILE in shop.after("read")
    os.truncate(path, 1 << 36)  # a hole, which takes no room
    assert ABOUT_FILE in shop.after("read", session_id="s2")
    path.unlink()


# Speed


def slow_imports(shop, host, payload):
    """The slow modules that a hook loads, and its answer."""
    line = [sys.executable, "-I", "-S", "-X", "importtime", "-c", memo.START]
    done = subprocess.run(
        [*line, shop.m.launcher, "hook", host],
        input=json.dumps(payload),
        capture_output=True,
        text=True,
        env=shop.m.env,
    )
    assert done.returncode == 0, done.stderr
    loaded = set(re.findall(r"(?m)\| +([\w.]+)$", done.stderr))
    return loaded & {"re", "json", "sqlite3"}, done.stdout


@pytest.mark.parametrize("host", sorted(set(EVENTS) - {"cursor"}))
def test_a_call_that_does_not_fail_imports_nothing_slow(shop, host):
    shop.m("setup", host)
    answers = ""
    for kind in "shell-ok", "read", "read":
        slow, answer = slow_imports(shop, host, shop.payload(host, kind))
        assert not slow
        answers += answer
    assert ABOUT_FILE in answers and shop.failures() == []
    assert slow_imports(shop, host, shop.payload(host, "shell-fail"))[0]


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_the_start_hook_imports_nothing_slow(shop, host):
    transcript = shop.write("talk.jsonl", '{"type": "session_meta", "payload": {}}\n')
    payload = {"hook_event_name": "SessionStart", "source": "startup"}
    payload |= {"cwd": str(shop.folder), "transcript_path": str(transcript)}
    slow, answer = slow_imports(shop, host, payload)
    assert not slow and "Crate 299" in answer


# Reading and writing JSON without `json`

NAMES = ["path", "command", "error", "cwd"]
PIECES = [
    *'\\\\""/ :,{}[]\n\r\t\b\f\0\x7fnuxN_é東\u2028',
    *["\\u0041", "\\x5c", '"path":', '"cwd": "', "path", "\\N{BULLET}"],
]


def random_value(rng, pieces, depth=0):
    kind = rng.randrange(6 if depth < 3 else 4) if depth else 5
    if kind < 3:
        return "".join(rng.choices(pieces, k=rng.randrange(8))) if kind else "path"
    if kind == 3:
        return rng.choice([None, True, 12, -0.5])
    values = [random_value(rng, pieces, depth + 1) for _ in range(rng.randrange(5))]
    keys = [*NAMES, "file_path", "paths", 'a"path', "cwd\\", ""]
    return values if kind == 4 else dict(zip(rng.sample(keys, 4), values))


def fields_of(value):
    """Each name and its value, at any depth, in the order written."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield name, item
            yield from fields_of(item)
    elif isinstance(value, list):
        for item in value:
            yield from fields_of(item)


@pytest.mark.parametrize("more", [[], ["\U0001f4a5"]], ids=["plane 0", "all planes"])
def test_raw_json_reads_the_texts_that_json_does(more):
    rng, found = random.Random(22), 0
    for _ in range(5000):
        text = json.dumps(
            random_value(rng, PIECES + more),
            ensure_ascii=rng.choice([False, True]),
            indent=rng.choice([None, 2, "\t"]),
            separators=rng.choice([(",", ":"), (", ", ": "), (" ,", "\r\n: ")]),
        )
        if rng.randrange(2):
            text = text.replace("/", "\\/")
        names, fields = rng.sample(NAMES, 2), list(fields_of(json.loads(text)))
        texts = [v for n in names for k, v in fields if k == n and isinstance(v, str)]
        found += bool(texts)
        assert memo.RawJson(text.encode()).text(*names) == [*texts, ""][0], text
    assert found > 1000


def test_raw_json_can_begin_after_a_name():
    event = memo.RawJson(b'{"path": "a", "tool_input": {"path": "b"}}')
    assert event.text("path") == event.text("path", after="absent") == "a"
    assert event.text("path", after="tool_input") == "b"


@pytest.mark.parametrize("on_windows", [False, True])
def test_an_answer_is_spelled_exactly_for_every_character(monkeypatch, on_windows):
    monkeypatch.setattr(memo, "ON_WINDOWS", on_windows)
    text = " ".join(map(chr, range(sys.maxunicode + 1)))  # no surrogates pair up
    answer = {'a"\\': {"text": text, "none": {}, "": ""}, "yes": True, "no": False}
    spelled = memo.spell_json(answer)
    assert json.loads(spelled.encode("ascii" if on_windows else "utf-8")) == answer
    assert spelled.isprintable()
