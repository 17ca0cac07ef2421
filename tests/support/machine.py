"""A throw-away machine on which tests run the real command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import memo
from support.paths import ROOT


class Machine:
    """A home folder with a memory. Commands run there, and so in the global log.

    `launcher` comes from the fixture of that name, so that memo is compiled only once.
    """

    def __init__(self, home, launcher, memory=None, init=True):
        self.home, self.launcher = Path(home), launcher
        self.memory = Path(memory or self.home / ".memo" / "memory")
        self.state = self.home / ".memo" / "state"
        self.cwd = self.home
        self.cwd.mkdir(parents=True, exist_ok=True)
        self.env = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "TZ": "UTC",
            "LOGNAME": "tester",
        }
        if memory:
            self.env["MEMORY_DIR"] = str(memory)
        if init:
            self("init")

    def run(self, *words, stdin="", cwd=None, env=None, timeout=120):
        """The finished process. A traceback or an unforeseen error fails the test."""
        done = subprocess.run(
            [self.launcher, *map(str, words)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            cwd=cwd or self.cwd,
            env={**self.env, **(env or {})},
            timeout=timeout,
        )
        assert "Traceback" not in done.stderr and "memo failed" not in done.stderr, (
            done.stderr
        )
        return done

    def __call__(self, *words, **options):
        """The output of a command that must succeed."""
        done = self.run(*words, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def fails(self, *words, **options):
        """The error message of a command that must fail."""
        done = self.run(*words, **options)
        assert done.returncode != 0 and done.stderr, done.stdout
        return done.stderr

    def json(self, *words, **options):
        return json.loads(self(words[0], "--json", *words[1:], **options))

    def shell(self, line, cwd=None):
        """Run a command line that memo printed, with nothing on PATH."""
        env = {**self.env, "PATH": ""}
        return subprocess.run(
            ["/bin/sh", "-c", line],
            capture_output=True,
            encoding="utf-8",
            cwd=cwd or "/",
            env=env,
        )

    def api(self, cwd=None):
        """The same memory for the Python API."""
        return memo.Memory(
            str(self.memory), cwd=str(cwd or self.cwd), home=str(self.home)
        )

    def fill(self, count, text="note {}", day="2026-06-01", **options):
        self(
            "import",
            "-",
            stdin="".join(f"{day} {text.format(n)}\n" for n in range(count)),
            **options,
        )

    def pay_naps(self, **options):
        """Give every block a fresh summary, and return how many were written."""
        paid = 0
        while due := self.json("nap", "--every", **options)["due"]:
            self(
                "nap",
                *[
                    word
                    for d in due
                    for word in (d["id"], "about " + d["id"].partition("@")[0])
                ],
                **options,
            )
            paid += len(due)
        return paid

    def git(self, folder, *words):
        identity = [
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "init.defaultBranch=main",
        ]
        done = subprocess.run(
            ["git", *identity, *map(str, words)],
            cwd=folder,
            env=self.env,
            capture_output=True,
        )
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    def repository(self, path, origin=None):
        folder = self.home / path
        folder.mkdir(parents=True)
        self.git(folder, "init")
        if origin:
            self.git(folder, "remote", "add", "origin", origin)
        return folder

    def drop_caches(self):
        shutil.rmtree(self.state / "cache", ignore_errors=True)

    def files_holding(self, text):
        """Every file of memo's on this machine that holds a text."""
        paths = {*self.memory.rglob("*"), *(self.home / ".memo").rglob("*")}
        return sorted(
            path
            for path in paths
            if path.is_file() and text.encode() in path.read_bytes()
        )


def install(home, **env):
    """Run install.sh into a home folder, and return the launcher's path."""
    env = {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "MEMO_PYTHON": sys.executable,
        **env,
    }
    subprocess.run(
        ["sh", str(ROOT / "install.sh")], env=env, check=True, capture_output=True
    )
    return str(Path(home) / ".memo" / "memo")
