"""A repository in which tests branch and merge, and what memo shows there."""

import json
import re
import shutil
import sys
import time
from pathlib import Path

from support.paths import ROOT

URL = "https://example.com/acme/shop"
MERGES = ["--ff-only", "--no-ff", "--squash", "rebase"]
OLD, NEW = ["#0 Port 5433"], ["#1 Port 5544"]
BOTH = ["#0 [replaced by #1 on branch feat] Port 5433", "#1 [on branch feat] Port 5544"]
QUESTION = "is gone, and git shows no merge"


class Checkout:
    """A work tree on a machine. Calling it runs memo there."""

    def __init__(self, m, folder):
        self.m, self.folder = m, folder

    def __call__(self, *words, **options):
        return self.m(*words, cwd=self.folder, **options)

    def json(self, *words, **options):
        return self.m.json(*words, cwd=self.folder, **options)

    def git(self, *words):
        return self.m.git(self.folder, *words).strip()

    def commit(self, name, text=None):
        """Commit one file."""
        (self.folder / name).write_text(f"{text or name}\n")
        self.git("add", name)
        self.git("commit", "-m", f"Write {name}")

    def correct_on(self, branch="feat", text="Port 5544", replaces=0):
        """Make a branch, correct a note amid its work, and go back."""
        self.git("checkout", "-b", branch)
        self.commit(f"before {text}")
        self("note", text, "--replaces", replaces)
        self.commit(f"after {text}")
        self.git("checkout", "-")

    def merge(self, how, branch="feat"):
        """Each way is one of GitHub's buttons, or a fast-forward."""
        if how == "rebase":
            self.git("cherry-pick", "-x", f"..{branch}")
        else:
            self.git("merge", how, "--no-edit", branch)
        if how == "--squash":
            self.git("commit", "-m", "A pull request (#7)")

    def worktree(self, name, *options):
        self.git("worktree", "add", *options, self.m.home / name)
        return Checkout(self.m, self.m.home / name)

    def wake(self, **options):
        """All that a wake says, without its dates and its last words."""
        return said(self("wake", **options))

    def answer(self, verdict):
        """Run one of the two commands in the wake's question, as it is printed."""
        (question,) = [line for line in self.wake() if QUESTION in line]
        keep, undo = re.findall(r"`([^`]*)`", question)
        done = self.m.shell({"keep": keep, "undo": undo}[verdict])
        assert done.returncode == 0, done.stderr
        return done.stdout


def said(reply):
    lines = re.sub(r" \d{4}-\d\d-\d\d\S*", "", reply).splitlines()
    return [line for line in lines if line.strip() and "You are awake" not in line]


def new_shop(m, *options):
    """A repository with one commit, and the note `Port 5433`."""
    m.git(m.home, "init", *options, "shop")
    shop = Checkout(m, m.home / "shop")
    shop.commit("start")
    shop("note", "Port 5433")
    return shop


def clone(m, bare):
    """A clone that memo takes for one of `URL`, though git reads a folder."""
    m.git(m.home, "clone", bare, "shop")
    shop = Checkout(m, m.home / "shop")
    shop.git("remote", "set-url", "origin", URL)
    m.env |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{bare}.insteadOf",
        "GIT_CONFIG_VALUE_0": URL,
    }
    return shop


class GitHub:
    """A bare repository, and a work tree in which its pull requests are merged."""

    def __init__(self, m, default="main"):
        self.bare, self.default = m.home / "shop.git", default
        m.git(m.home, "init", "--bare", "-b", default, self.bare)
        self.desk = clone(m, self.bare)
        self.desk.git("checkout", "-B", default)
        self.commit("start")

    def commit(self, name):
        self.desk.commit(name)
        self.desk.git("push", "origin", self.default)

    def merge(self, how, branch="feat"):
        """Merge a branch, and delete it."""
        self.desk.git("fetch")
        self.desk.merge(how, f"origin/{branch}")
        self.desk.git("push", "origin", self.default, f":{branch}")


def sync(first, second):
    """Do for two memory folders what a sync service does: the newer file wins."""
    for source, target in (first, second), (second, first):
        for ours in Path(source).rglob("*"):
            theirs = target / ours.relative_to(source)
            if ours.is_file() and "sizes" not in ours.parts:
                stamp = theirs.stat().st_mtime_ns if theirs.exists() else 0
                if stamp < ours.stat().st_mtime_ns:
                    theirs.parent.mkdir(exist_ok=True)
                    shutil.copy2(ours, theirs)


def run_first(m, code):
    """From here on, each of a machine's commands begins with some Python."""
    script = m.home / "wrapped"
    start = f"import os, sys, time\nsys.path.insert(0, {str(ROOT)!r})\nimport memo"
    script.write_text(f"#!{sys.executable}\n{start}\n{code}\nmemo.main()\n")
    script.chmod(0o700)
    m.launcher = str(script)


def let_days_pass(m, days):
    now = time.time() + days * 86_400
    run_first(
        m,
        f"time.time = lambda: {now}\n"
        f"time.gmtime = lambda at=None, real=time.gmtime: real(at or {now})",
    )


def hook(shop, event, session="s1", **payload):
    """The text that a hook gives to the model."""
    payload |= {"hook_event_name": event, "session_id": session}
    reply = shop(
        "hook", "claude", stdin=json.dumps({**payload, "cwd": str(shop.folder)})
    )
    return reply and json.loads(reply)["hookSpecificOutput"]["additionalContext"]


def session(name):
    """The environment of a shell that a conversation has started."""
    return {"CLAUDE_CODE_SESSION_ID": name}


def summarise(shop, text):
    """Write each summary that is missing or stale, and return their blocks."""
    asked = []
    while due := shop.json("nap", "--every")["due"]:
        shop("nap", *[word for item in due for word in (item["id"], text)])
        asked += [item["id"].partition("@")[0] for item in due]
    return asked
