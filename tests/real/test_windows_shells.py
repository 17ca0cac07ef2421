"""The prompt, printed commands and hook lines, in Git Bash, PowerShell and cmd."""

import json
import re
import shlex

import pytest
from support.real.wine import PYTHON, powershell

TEXTS = ["/api/x isn't $5, it’s `y`", "/api/users is slow", r"C:\a\ *;& %PATH% (1,2)"]


def texts(w):
    return [hit["text"] for hit in w.json("recall", ".")["hits"]]


def note_as_told(prompt, text):
    """The line that an agent writes, from the prompt's own example and rule."""
    line = re.search(r"run `([^`]+ note .<one line>.)`", prompt)[1]
    if spelling := re.search(r"Always spell `memo` as `(.*)`", prompt):
        line = spelling[1] + line.removeprefix("memo")
    if "double each apostrophe" in prompt:
        text = text.replace("'", "''").replace("’", "’’")
    elif "Always use double quotes" in prompt:
        text = text.replace("%", '"^%"')
    else:
        text = text.replace("'", re.search(r"spell an apostrophe `(.*?)`", prompt)[1])
    return line.replace("<one line>", text)


def printed_nap(output):
    return output.partition("Then run: ")[2].splitlines()[0].replace("<summary", "Sum")


def in_powershell(w, m, line, **options):
    """PowerShell runs on Linux, so python.exe is reached through a script."""
    script = m.home / "python.exe"
    words = [*(f"{name}={value}" for name, value in w.env.items()), "wine", str(PYTHON)]
    script.write_text(f'#!/bin/sh\nexec env -i {shlex.join(words)} "$@"\n')
    script.chmod(0o700)
    m.cwd = w.home
    python = w.wine.path(PYTHON).replace("\\", "/")
    assert python in line
    return powershell(m, line.replace(python, str(script)), **options)


def test_git_bash(w):
    prompt = w.shell("~/.memo/memo prompt").stdout
    for text in TEXTS:
        assert w.shell(note_as_told(prompt, text)).returncode == 0
    assert texts(w) == TEXTS
    (w.home / "more.txt").write_text("".join(f"Line {n}\n" for n in range(5)))
    assert "5 notes" in w.shell("~/.memo/memo import ~/more.txt").stdout
    assert (
        "Saved #0-7"
        in w.shell(printed_nap(w.shell("~/.memo/memo nap --every").stdout)).stdout
    )


def test_git_bash_may_name_the_memory_in_its_own_way(w):
    w("init", env={"MEMORY_DIR": rf"{w.profile}\other"})
    w.shell("~/.memo/memo note there", first="export MEMORY_DIR=~/other")
    assert list((w.home / "other").glob("global/notes-*"))


@pytest.mark.parametrize("legacy", [False, True], ids=["7", "5.1"])
def test_powershell(w, m, legacy):
    prompt = w("init").partition("## Memory")[2]
    for text in TEXTS:
        done = in_powershell(w, m, note_as_told(prompt, text), legacy=legacy)
        assert done.returncode == 0, done.stderr
    assert texts(w) == TEXTS
    w.fill(5)
    start = w.home / ".memo/start.py"
    line = printed_nap(w.program(PYTHON, start, "nap", "--every").stdout)
    assert "Saved #0-7" in in_powershell(w, m, line, legacy=legacy).stdout


def test_powershell_refuses_the_apostrophe_of_sh(w, m):
    line = note_as_told(w("init"), "TEXT").replace("TEXT", """the user'"'"'s team""")
    done = in_powershell(w, m, line)
    assert "spelled ''" in done.stderr and texts(w) == []


def test_the_line_for_the_profile_makes_memo_a_command(w, m):
    function = w("init").partition("$PROFILE: ")[2].splitlines()[0]
    in_powershell(w, m, f"{function}\nmemo note 'it''s $5' --expires 7d")
    assert texts(w) == ["it's $5"]


def test_cmd(w):
    start = w.home / ".memo/start.py"
    prompt = w.program(PYTHON, start, "prompt", env={"PROMPT": "$P$G"}).stdout
    text = "/api/x isn't $5 & more | (y)"
    (w.home / "line.bat").write_text(note_as_told(prompt, text) + "\r\n")
    w.program("cmd", "/c", w.home / "line.bat")
    assert texts(w) == [text]


@pytest.mark.parametrize(
    "host, name, event",
    [
        ("claude", ".claude/settings.json", "SessionStart"),
        ("codex", ".codex/hooks.json", "SessionStart"),
        ("gemini", ".gemini/settings.json", "BeforeAgent"),
        ("qwen", ".qwen/settings.json", "SessionStart"),
        ("copilot", ".copilot/hooks/memo.json", "UserPromptSubmit"),
        ("cursor", ".cursor/hooks.json", "sessionStart"),
    ],
)
def test_a_hook_line_runs_in_powershell_and_never_fails(w, m, host, name, event):
    w("note", "Zoë’s café")
    start = w.home / ".memo/start.py"
    assert w.program(PYTHON, start, "setup", host).returncode == 0
    (entry,) = json.loads((w.home / name).read_bytes())["hooks"][event]
    (entry,) = entry.get("hooks", [entry])
    line = entry.get("command") or entry["powershell"]
    line = f"& {line}" if host == "cursor" else line  # as Cursor itself does
    payload = json.dumps({"hook_event_name": event, "prompt": "Hello"})
    output = in_powershell(w, m, line, stdin=payload).stdout
    assert output.isascii() and "Zoë’s café" in str(json.loads(output))
    start.unlink()
    done = in_powershell(w, m, line, stdin=payload)
    assert (done.returncode, done.stdout) == (0, "")


def test_claude_code_gets_lines_for_git_bash_where_there_is_one(w):
    w("note", "Zoë’s café")
    env = {"CLAUDE_CODE_GIT_BASH_PATH": "bash.exe"}
    w.program(PYTHON, w.home / ".memo/start.py", "setup", "claude", env=env)
    settings = json.loads((w.home / ".claude/settings.json").read_bytes())
    line = settings["hooks"]["SessionStart"][0]["hooks"][0]["command"]
    payload = json.dumps({"hook_event_name": "SessionStart"})
    done = w.shell(line.removeprefix("{ ").partition(" || ")[0], stdin=payload)
    assert "Zoë’s café" in str(json.loads(done.stdout))
    prompt = (w.home / ".claude/CLAUDE.md").read_text("utf-8")
    rule = settings["permissions"]["allow"][1].removeprefix("Bash(").removesuffix("*)")
    assert note_as_told(prompt, "x").startswith(rule)
