"""A git remote in a folder, and the machines that sync through it."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

import memo
from support.machine import Machine
from support.waiting import wait_until

BRANCH = "refs/heads/memo"


class Peer(Machine):
    """A machine that syncs only when told to, unless `is_automatic` is set."""

    is_automatic = False

    def state_file(self, name):
        return self.state / memo.checksum(str(self.memory.resolve())) / name

    def hold_back(self):
        """Say that a sync is planned, so that none starts in the background."""
        path = self.state_file("next-sync")
        if path.parent.exists() and not self.is_automatic:
            path.write_text(str(int(time.time()) + 60))

    def skip_the_minute(self):
        self.is_automatic = True
        for name in ("next-sync", "sync-began"):
            self.state_file(name).unlink(missing_ok=True)

    def run(self, *words, **options):
        self.hold_back()
        return super().run(*words, **options)

    def api(self, cwd=None):
        self.hold_back()
        return super().api(cwd)

    def processes(self):
        """The ids of those that run with this machine's home."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if f"HOME={self.home}".encode() in path.read_bytes().split(b"\0"):
                    found.append(int(path.parent.name))
        return found

    def is_idle(self):
        """A process shows no environment while it starts a program, so look twice."""
        return not any(time.sleep(0.03) or self.processes() for _ in range(3))

    def settle(self):
        wait_until(self.is_idle)

    def stop(self):
        while not self.is_idle():
            for process in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)

    def ids(self):
        """The id of each note, by its text. None may be there twice."""
        hits = memo.recall(self.api(), ".", limit=0)["hits"]
        found = {hit["text"]: hit["id"] for hit in hits}
        assert len(found) == len(hits)
        return found

    def notes(self):
        return set(self.ids())

    def erase(self, text):
        (hit,) = self.json("recall", re.escape(text))["hits"]
        self("erase", hit["id"], "--yes")

    def note(self, text):
        memo.note(self.api(), text)

    def sync(self, url=""):
        memo.sync(self.api(), url)

    def copies(self):
        """memo's own git folders."""
        return list((self.home / ".memo/sync").glob("*"))

    def holds(self, text):
        """Whether a text is in a file of memo's, or in any object that git keeps."""
        if self.files_holding(text):
            return True
        everything = ["cat-file", "--batch-all-objects", "--batch"]
        return any(text in git(folder, *everything) for folder in self.copies())

    def wrap_git(self, script):
        """Run some lines of shell before each git call of this machine's commands."""
        wrapper = self.home / "bin/git"
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("git")} "$@"\n')
        wrapper.chmod(0o755)
        self.env["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"

    def before_next_push(self, line):
        once = self.home / "once"
        once.touch()
        line = f"rm {once}; (unset GIT_DIR; {line}) >/dev/null"
        self.wrap_git(f'case "$*" in *" push "*) [ -e {once} ] && {{ {line}; }};; esac')

    def sync_line(self):
        return f"HOME={self.home} {self.launcher} sync"


def git(folder, *words, stdin=""):
    done = subprocess.run(
        ["git", "--git-dir", folder, *words],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Hub:
    """A bare repository and its machines, none of whose processes outlives it."""

    def __init__(self, folder, launcher):
        self.folder, self.launcher = folder, launcher
        self.path = folder / "hub.git"
        self.url = str(self.path)
        self.peers = []
        self.empty()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for peer in self.peers:
            if peer.is_automatic:
                peer.stop()

    def machine(self, name, **options):
        self.peers.append(Peer(self.folder / name, self.launcher, **options))
        return self.peers[-1]

    def join(self, *names):
        peers = [self.machine(name) for name in names]
        for peer in peers:
            peer.sync(self.url)
        return peers

    def empty(self):
        shutil.rmtree(self.path, ignore_errors=True)
        git(self.path, "init", "--bare", "--template=")

    def head(self):
        return git(self.path, "for-each-ref", "--format=%(objectname)", BRANCH).strip()

    def reset(self, commit):
        git(self.path, "update-ref", BRANCH, commit)

    def go_down(self):
        self.path.rename(self.folder / "away")

    def come_back(self):
        (self.folder / "away").rename(self.path)

    def holds(self, text):
        """Whether a text is in any object that a ref leads to."""
        ids = git(self.path, "rev-list", "--all", "--objects", "--no-object-names")
        return text in git(self.path, "cat-file", "--batch", stdin=ids)

    def paths(self):
        return git(self.path, "ls-tree", "-r", "--name-only", BRANCH).splitlines()

    def checkout(self, peer):
        peer.git(self.folder, "clone", "--branch", "memo", self.path, "checkout")
        return self.folder / "checkout"

    def converge(self, *peers):
        """Sync until no machine pushes, and return the notes that they agree on."""
        for _ in range(4):
            heads = {self.head()}
            for peer in peers:
                peer.sync()
                heads.add(self.head())
            if len(heads) == 1:
                assert all(peer.ids() == peers[0].ids() for peer in peers)
                return peers[0].notes()
        pytest.fail("the machines never stop pushing")


either_order = pytest.mark.parametrize("order", [1, -1], ids=["a first", "b first"])


def holders(hub, text):
    found = [peer.home.name for peer in hub.peers if peer.holds(text)]
    return found + ["hub"] * hub.holds(text)


SECRET = "The vault is in Zanzibar"


def share_and_erase(hub, a, b):
    """An erased note leaves both machines, though git has packed it there."""
    a("note", SECRET)
    b("note", "kept")
    for m in (a, b):
        m("sync", hub.url)
    assert hub.converge(a, b) == {SECRET, "kept"}
    for m in (a, b):
        m.git(m.home, "--git-dir", m.copies()[0], "repack", "-a", "-d")
    b.erase(SECRET)
    assert hub.converge(b, a) == {"kept"}
    assert not a.holds("Zanzibar") and not b.holds("Zanzibar")
