"""From `init` to the first note: the PATH, the prompt, the help and the Tab key."""

import os
import subprocess
import sys

import pytest
from support import ROOT, Machine

import memo


def init(home, **env):
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", **env}
    words = [sys.executable, ROOT / "memo.py", "init"]
    return subprocess.run(words, env=env, capture_output=True, encoding="utf-8")


def test_memo_is_linked_into_a_folder_on_the_path(tmp_path):
    path = f"{tmp_path}/.local/bin:/usr/bin:/bin"
    assert "Linked it" in init(tmp_path, PATH=path).stdout
    assert "To run this one" not in init(tmp_path, PATH=path).stdout
    m = Machine(tmp_path, str(tmp_path / ".local/bin/memo"), init=False)
    assert m("note", "x") == "Saved as #0.\n" and "`~/.memo/memo wake`" in m("prompt")


@pytest.mark.parametrize("is_taken", [False, True])
def test_or_else_one_line_makes_it_a_command(tmp_path, is_taken):
    home = tmp_path / "it's home"
    other = home / ".local/bin/memo"
    other.parent.mkdir(parents=True)
    if is_taken:
        other.write_text("#!/bin/sh\n")
        other.chmod(0o700)
    path = f"{other.parent}:/usr/bin:/bin" if is_taken else "/usr/bin:/bin"
    line = init(home, PATH=path, SHELL="/bin/zsh").stdout.partition("~/.zshrc: ")[2]
    m = Machine(home, "", init=False)
    assert m.shell(f"{line.splitlines()[0]}\nmemo --version").stdout.startswith("memo ")
    assert not other.is_symlink()


@pytest.mark.parametrize("home", ["/dev/null", "/proc/nobody"])
def test_an_odd_home_is_named_as_the_cause(home):
    done = init(home)
    assert done.returncode and home in done.stderr and "Set HOME" in done.stderr


def test_the_prompt_starts_a_line_of_its_own(m):
    path = m.home / "AGENTS.md"
    path.write_text("Be brief.")
    assert m.shell(f"{m.launcher} prompt >> {path}").returncode == 0
    assert path.read_text() == "Be brief.\n" + m("prompt")


def test_the_prompt_is_added_to_a_file_once(m):
    path = m.home / "AGENTS.md"
    path.write_text("Be brief.")
    assert str(path) in m("prompt", "AGENTS.md") and "already" in m("prompt", path)
    assert path.read_text() == "Be brief.\n\n" + m("prompt")
    assert "another version" in m.fails("prompt", path, "--shell", "powershell")


def test_the_help_begins_with_the_six_and_lists_every_command(m):
    rows = [row.split()[0] for row in m("--help").splitlines() if row.startswith("  ")]
    assert rows[:6] == "wake note nap recall zoom forget".split()
    assert sorted(rows) == sorted(memo.COMMANDS)


@pytest.mark.parametrize(
    "line, offered",
    [
        ("re", "recall restore"),
        ("note x --re", "--replaces"),
        ("export --format ", "html jsonl markdown"),
        ("setup cod", "codex"),
        ("project un", "unlink"),
        ("provider p", "profile push"),
        ("import ", ""),
    ],
)
def test_bash_completes_commands_options_and_choices(m, line, offered):
    words = " ".join(map(repr, ["memo", *line.split(" ")]))
    script = m("completion", "bash") + (
        f"COMP_WORDS=({words}); COMP_CWORD={line.count(' ') + 1}\n"
        '_memo; echo "${COMPREPLY[@]}"'
    )
    done = subprocess.run(["bash", "-c", script], env=m.env, capture_output=True)
    assert sorted(done.stdout.decode().split()) == offered.split()


@pytest.mark.parametrize(
    "shell, words, cure",
    [
        ("powershell", ["the user", "'", "s team"], "spelled ''"),
        ("cmd", ["'two", "words'"], "double quotes"),
    ],
)
def test_a_text_that_the_shell_took_apart_is_refused(m, shell, words, cure):
    assert cure in m.fails("note", *words, env={"MEMO_SHELL": shell})
    assert m.json("wake")["lines"] == []


def test_a_git_config_that_cannot_be_read_stops_nothing(m, monkeypatch):
    folder = m.repository("shop", "git@example.com:a/shop.git")
    m("note", "kept", cwd=folder)

    def guarded_open(path, *arguments, **options):
        if os.path.basename(path) == "config" and ".memo" not in path:
            raise PermissionError(13, "Permission denied", path)
        return open(path, *arguments, **options)

    monkeypatch.setattr(memo, "open", guarded_open, raising=False)
    assert [line["text"] for line in memo.wake(m.api(folder))["lines"]] == ["kept"]


def test_slips_get_their_cure(m):
    assert "without its #" in m.fails("forget")
    assert "bash, zsh or fish" in m.fails("completion")
    assert "init --help" in m.fails("uninstall")
    assert m("setup", "claude-code").startswith("claude: changed")
    assert "AGENTS.md" in m("prompt", ".")
