"""The command line, and the shape of the script behind it."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest
from support import ROOT, SAMPLES, Machine, install

import memo

COMMANDS = """init prompt wake note nap recall search timeline zoom forget pin unpin
    erase import export config status doctor setup hook mcp backfill delegate
    provider""".split()


def drain(terminal):
    data = b""
    try:
        while chunk := os.read(terminal, 4096):
            data += chunk
    except OSError:  # how Linux ends a terminal
        pass
    os.close(terminal)
    return data.decode()


def on_terminal(m, *words, **env):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [m.launcher, *words], stdout=theirs, cwd=m.cwd, env={**m.env, **env}
    ):
        os.close(theirs)
        return drain(ours)


def test_the_overview_lists_every_command(m):
    assert m() == m("--help") == m("-h") == m("help")
    assert set(re.findall(r"(?m)^  (\w+) ", m())) >= set(COMMANDS)
    assert m("--version") == f"memo {memo.__version__}\n"
    assert m("help", "wake") == m("wake", "-h")


def test_an_example_with_too_many_words_would_not_parse():
    with pytest.raises(memo.MemoError, match="Too many"):
        memo.COMMANDS["zoom"].parse("1 2 3 4".split())


def test_every_command_has_help_with_an_example_that_parses(machine):
    bare = machine("bare", init=False)
    for name in re.findall(r"(?m)^  (\w+) ", bare()):
        text = bare(name, "--help")
        example = shlex.split(text.partition("\nExample: ")[2].splitlines()[0])
        assert text.startswith(f"Usage: memo {name}") and example[:2] == [
            bare.launcher,
            name,
        ]
        redirect = next(
            (at for at, word in enumerate(example) if word in ("<", ">>")), None
        )
        memo.COMMANDS[name].parse(example[2:redirect])
    assert not bare.memory.exists()


@pytest.mark.parametrize(
    "words, hint",
    [
        (["wkae"], "Did you mean wake?"),
        (["note", "x", "--globl"], "Did you mean --global?"),
        (["config", "WAKE_LINE=9"], "Did you mean WAKE_LINES?"),
        (["note"], "Usage: memo note"),
        (["note", "x", "--replaces"], "needs a value"),
        (["nap", "0-7"], "Usage: memo nap"),
        (["zoom", "1", "2"], "Too many"),
        (["wake", "--bytes", "lots"], "whole number"),
        (["export", "--format", "xml"], "jsonl"),
    ],
)
def test_a_mistake_is_explained_on_standard_error(m, words, hint):
    done = m.run(*words)
    assert done.returncode and not done.stdout and hint in done.stderr


def test_an_option_that_lost_its_value_does_not_swallow_the_next(m):
    error = m.fails("import", "-", "--project", "--global", stdin="- x")
    assert "--project needs a value" in error


def test_after_two_dashes_all_is_text(m):
    m("note", "--", "--pin")
    assert m.json("zoom", 0)["lines"][0]["text"] == "--pin"


@pytest.mark.parametrize(
    "words",
    [
        "wake",
        "nap",
        "recall x",
        "search x",
        "timeline",
        "zoom 0",
        "status",
        "config",
        "doctor",
        "prompt",
    ],
)
def test_every_reading_command_takes_json(m, words):
    m("note", "x")
    assert isinstance(json.loads(m(*words.split(), "--json")), dict)


def test_only_init_creates_a_memory(m):
    typo = {"MEMORY_DIR": str(m.home / "typo")}
    for words in (
        ["wake"],
        ["note", "x"],
        ["import", SAMPLES / "notes.txt"],
        ["config", "WAKE_LINES=9"],
        ["status"],
    ):
        message = m.fails(*words, env=typo)
        assert "MEMORY_DIR" in message and message.endswith(" init\n")
    assert not (m.home / "typo").exists()


def test_init_is_safe_to_repeat(m):
    m("note", "kept")
    rules = (m.memory / ".gitattributes").read_text()
    assert m("prompt") in m("init")
    assert "kept" in m("wake") and (m.memory / ".gitattributes").read_text() == rules


def test_a_newer_format_is_refused_and_left_alone(m):
    (m.memory / "format.txt").write_text("memo format 99\n")
    before = sorted(m.memory.rglob("*"))
    for words in (["init"], ["wake"], ["note", "x"], ["doctor", "--repair"]):
        assert "newer" in m.fails(*words)
    assert (
        sorted(m.memory.rglob("*")) == before
        and "99" in (m.memory / "format.txt").read_text()
    )


def test_a_closed_pipe_does_not_fail_a_saved_note(m):
    reader, writer = os.pipe()
    os.close(reader)
    for words in (["note", "saved"], ["wake"], ["export"]):
        done = subprocess.run(
            [m.launcher, *words],
            stdout=writer,
            stderr=subprocess.PIPE,
            env=m.env,
            cwd=m.cwd,
        )
        assert (done.returncode, done.stderr) == (0, b"")
    os.close(writer)
    assert "saved" in m("wake")


def test_closed_streams_and_a_deleted_folder(m):
    program = shlex.quote(m.launcher)
    assert m.shell(f"{program} note unheard >&-").returncode == 0
    assert "memo failed" not in m.shell(f"{program} note - <&-").stderr
    (work := m.home / "work").mkdir()
    done = m.shell(f"/bin/rmdir ../work && {program} wake", cwd=work)
    assert "unheard" in done.stdout


def test_invalid_utf8_is_refused(m):
    assert "UTF-8" in m.fails("note", os.fsdecode(b"caf\xe9"))
    assert (
        "UTF-8"
        in m.shell(f"printf 'caf\\351' | {shlex.quote(m.launcher)} note -").stderr
    )
    assert m.json("wake")["lines"] == []


def test_colour_is_for_terminals_that_want_it(m):
    m("note", "a pelican")
    for words in (["wake"], ["recall", "pelican"]):
        painted = on_terminal(m, *words)
        assert "\x1b[" in painted and re.sub(r"\x1b\[[\d;]*m|\r", "", painted) == m(
            *words
        )
        for plain in (
            on_terminal(m, *words, NO_COLOR="1"),
            on_terminal(m, *words, TERM="dumb"),
        ):
            assert "\x1b" not in plain
    assert json.loads(on_terminal(m, "wake", "--json"))


def test_a_terminal_dims_a_note_that_is_no_longer_true(m):
    m("note", "a pelican")
    m("note", "two pelicans", "--replaces", 0)
    old, new = on_terminal(m, "recall", "pelican").splitlines()
    assert old.endswith("\x1b[2m[replaced by #1] a pelican\x1b[0m")
    assert new.endswith(" two \x1b[1;33mpelican\x1b[0ms")


def test_ctrl_c_ends_a_command_quietly_with_status_130(m):
    with subprocess.Popen(
        [m.launcher, "import", "-"],
        env=m.env,
        cwd=m.cwd,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        job.stdin.write(b" " * 200_000)  # more than a pipe holds, so memo has started
        job.stdin.flush()
        job.send_signal(signal.SIGINT)
        _, errors = job.communicate(timeout=60)
    assert (job.returncode, errors) == (130, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_to_a_full_disk_fails_and_says_what_to_do(m):
    m("note", "a pelican")
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [m.launcher, "export"],
            env=m.env,
            cwd=m.cwd,
            stdout=full,
            stderr=subprocess.PIPE,
        )
    assert done.returncode == 1
    assert done.stderr.endswith(b"Free some space, then try again.\n")


def test_a_slow_import_shows_progress_on_a_terminal(m):
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": theirs}
    with subprocess.Popen(
        [m.launcher, "import", "-"], env=m.env, cwd=m.cwd, **streams
    ) as job:
        os.close(theirs)
        job.stdin.write(
            b"- a note\n" + b" " * 200_000 + b"\n"
        )  # more than a pipe holds, so memo has started
        time.sleep(0.4)
        job.stdin.close()
        assert "Imported 1" in drain(ours)


def test_printed_commands_run_as_printed_from_any_folder(tmp_path):
    home = tmp_path / "Ada's $home"
    m = Machine(home, install(home))
    shop = m.repository("shop")
    m.fill(7, cwd=shop)
    m("config", "WAKE_LINES=8")
    nap = m("note", "the eighth", cwd=shop).partition("Then run: ")[2]
    assert "placeholder" in m.shell(nap).stderr
    assert (
        m.shell(nap.replace("<summary of 0-7>", "eight notes")).stdout
        == "Saved #shop:0-7.\nNo more is due.\n"
    )
    zoom = m.fails("pin", "0-7", cwd=shop).partition("one of them: ")[2]
    assert "the eighth" in m.shell(zoom).stdout
    erase = m("erase", "#7", cwd=shop).partition("run: ")[2]
    assert "the eighth" in m.shell(erase).stdout
    assert "#" not in nap + zoom + erase


def test_the_bare_script_prints_commands_that_run(m):
    m.fill(8)
    words = [sys.executable, ROOT / "memo.py", "nap", "--every"]
    reply = subprocess.run(
        words, capture_output=True, text=True, env=m.env, cwd=m.cwd
    ).stdout
    assert (
        m.shell(
            reply.partition("Then run: ")[2].replace("<summary of 0-7>", "x")
        ).stdout
        == "Saved #0-7.\nNo more is due.\n"
    )


def test_all_that_memo_creates_is_private(machine):
    before = os.umask(0)
    try:
        m = machine("open")
        m.fill(40, cwd=m.repository("shop"))
        m("import", SAMPLES / "optmem-folder")
        m("note", "long " * 100, "--pin")
        m("erase", 0, "--yes")
        m("search", "note", "--all")
        m("export", m.home / ".memo" / "backup.jsonl")
    finally:
        os.umask(before)
    for path in [m.home / ".memo", *(m.home / ".memo").rglob("*")]:
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600), path
