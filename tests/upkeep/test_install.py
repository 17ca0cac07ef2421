"""install.sh, its launcher, and the prompt."""

import functools
import http.server
import os
import re
import shutil
import subprocess
import sys
import threading

import pytest
from support import ROOT, Machine, install

import memo


@pytest.fixture
def source(tmp_path):
    """A folder with all that an install needs."""
    folder = tmp_path / "the source"
    folder.mkdir()
    for name in ("install.sh", "memo.py"):
        shutil.copy(ROOT / name, folder)
    return folder


def try_install(home, script=ROOT / "install.sh", **env):
    env = {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "MEMO_PYTHON": sys.executable,
        **env,
    }
    return subprocess.run(
        ["sh", script], env=env, capture_output=True, encoding="utf-8"
    )


def installed(home):
    return Machine(home, str(home / ".memo" / "memo"), init=False)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_an_install_creates_a_private_memory_and_prints_the_prompt(tmp_path, source):
    done = try_install(tmp_path, source / "install.sh")
    shutil.rmtree(source)
    m = installed(tmp_path)
    assert done.returncode == 0 and m("prompt") in done.stdout
    assert m("note", "x") == "Saved as #0.\n"
    assert not [
        path
        for path in [tmp_path / ".memo", *contents(tmp_path / ".memo")]
        if path.stat().st_mode & 0o077
    ]


def test_an_update_from_a_folder_leaves_memories_alone(m, source):
    install(m.home)
    m("note", "kept")
    before = contents(m.memory)
    script = source / "memo.py"
    script.write_bytes(
        script.read_bytes().replace(f'"{memo.__version__}"'.encode(), b'"9.9.9"', 1)
    )
    install(m.home, MEMO_SOURCE=f"{source}/")
    assert installed(m.home)("--version") == "memo 9.9.9\n"
    assert "kept" in installed(m.home)("wake") and contents(m.memory) == before


def test_an_install_from_a_url(tmp_path, source):
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=str(source)
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        missing, found = (
            try_install(tmp_path, MEMO_SOURCE=url + path) for path in ("/nothing", "")
        )
        server.shutdown()
    assert missing.returncode and f"{url}/nothing/memo.py" in missing.stderr
    assert found.returncode == 0 and installed(tmp_path)("wake").endswith(
        "You are awake.\n"
    )


def test_a_failed_update_changes_nothing(tmp_path, source):
    install(tmp_path)
    before = contents(tmp_path / ".memo")
    script = (source / "memo.py").read_bytes()
    for broken in (script[: script.index(b"# == Import ==")], b"<html>Sign in</html>"):
        (source / "memo.py").write_bytes(broken)
        done = try_install(tmp_path, MEMO_SOURCE=str(source))
        assert done.returncode and "Nothing was changed" in done.stderr
    assert (
        "MEMO_SOURCE"
        in try_install(tmp_path, MEMO_SOURCE=str(tmp_path / "nowhere")).stderr
    )
    assert "Python 3.9" in try_install(tmp_path, MEMO_PYTHON="false").stderr
    assert contents(tmp_path / ".memo") == before


def test_the_prompt_works_in_a_home_with_odd_characters(tmp_path):
    home = tmp_path / 'Zoë\'s "$home" `x` \\n & *'
    m = Machine(home, install(home), init=False)
    note = re.search(r"`([^`]+ note '<one line>')`", m("prompt"))[1]
    m.shell(note.replace("<one line>", "it'\"'\"'s $212, run `x`"))
    assert m.json("zoom", 0)["lines"][0]["text"] == "it's $212, run `x`"


def test_the_launcher_names_the_real_python_and_outlives_it(tmp_path):
    python, shim = tmp_path / "python-old", tmp_path / "shim"
    python.symlink_to(os.path.realpath(sys.executable))
    shim.write_text(f'#!/bin/sh\nexec "{python}" "$@"\n')
    shim.chmod(0o700)
    m = Machine(tmp_path, install(tmp_path, MEMO_PYTHON=str(shim)), init=False)
    assert str(python) in (tmp_path / ".memo" / "memo").read_text()
    python.rename(tmp_path / "python3")
    assert m("note", "x", env={"PATH": str(tmp_path)}) == "Saved as #0.\n"


def test_the_launcher_ignores_the_projects_python(m):
    for name in ("memo.py", "memo_core.py", "zlib.py", "re.py", "sitecustomize.py"):
        (m.cwd / name).write_text("raise SystemExit('the wrong module')")
    env = {
        "PYTHONPATH": str(m.cwd),
        "PYTHONHOME": str(m.cwd),
        "PYTHONIOENCODING": "ascii",
        "LC_ALL": "C",
    }
    m("note", "Łódź", env=env)
    assert "Łódź" in m("recall", "Ł.d", env=env)


def test_the_prompt_is_small_and_covers_the_habits(m):
    prompt = m("prompt")
    assert len(prompt.encode()) <= 1677 and "{" not in prompt
    words = """wake compaction note 280 --global --replaces --pin nap search recall zoom
        subagent forget --replaced-by --todo synonyms"""
    for word in words.split():
        assert word in prompt


def test_prompt_md_says_what_the_script_does():
    assert (ROOT / "prompt.md").read_text("utf-8") == memo.PROMPT


def test_the_script_alone_installs_itself(tmp_path, source):
    env = {"HOME": str(tmp_path / "home")}
    words = [sys.executable, source / "memo.py", "init"]
    done = subprocess.run(words, env=env, capture_output=True, encoding="utf-8")
    shutil.rmtree(source)
    m = installed(tmp_path / "home")
    assert "`~/.memo/memo wake`" in done.stdout
    assert m("note", "a walrus") == "Saved as #0.\n" and "walrus" in m(
        "search", "walrus"
    )


def test_a_script_that_was_changed_by_hand_is_not_hidden_by_its_bytecode(tmp_path):
    install(tmp_path)
    script = tmp_path / ".memo" / "memo.py"
    script.write_text(script.read_text("utf-8").replace("Saved", "Kept"), "utf-8")
    assert installed(tmp_path)("note", "x") == "Kept as #0.\n"


@pytest.mark.parametrize("kept", [0, 100_000])
def test_bytecode_that_is_missing_or_cut_short_is_only_slower(tmp_path, kept):
    install(tmp_path)
    m, bytecode = installed(tmp_path), tmp_path / ".memo" / "memo.bytecode"
    whole = bytecode.stat().st_size
    os.truncate(bytecode, kept) if kept else bytecode.unlink()
    assert m("note", "a walrus") == "Saved as #0.\n" and "walrus" in m(
        "search", "walrus"
    )
    m("init")
    assert bytecode.stat().st_size == whole


def test_a_script_on_standard_input_does_not_replace_the_install(tmp_path):
    install(tmp_path)
    words, env = [sys.executable, "-", "init"], {"HOME": str(tmp_path)}
    with open(ROOT / "memo.py", "rb") as script:
        done = subprocess.run(words, stdin=script, env=env, capture_output=True)
    assert done.returncode and b"as a file" in done.stderr
    assert installed(tmp_path)("note", "x") == "Saved as #0.\n"
