"""Seeded histories of two machines that correct facts on branches, in real git.

A value has a name of its own: `f3v12` is one of the fact `f3`. The model knows each
change, which machines have heard of it, and what truly became of its branch. The agent
knows only the lines that memo prints, and reads a wake as it reads a nap's request.
"""

import os
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import memo
from support.branching import QUESTION, URL, sync
from support.paths import SCRATCH

STEPS = 40
FACTS = 6
ACTIONS = {
    "start": 4,
    "commit": 3,
    "correct": 8,
    "forget": 1,
    "chat": 4,
    "update": 2,
    "land": 4,
    "drop": 2,
    "review": 1,
    "pull": 2,
    "sync": 3,
    "wait": 1,
}
MERGES = ["merge", "fast-forward", "squash", "edited squash", "rebase"]
VALUE = r"f\d+v\d+"


def fact_of(value):
    return value.partition("v")[0]


def claims_in(line):
    """Return each value that a line gives, with its branch or, if it has none, ""."""
    line = line.partition(" ")[2]
    line = re.sub(r"is replaced by #\S+ No longer true:", "is no longer true:", line)
    corrections = re.findall(r"\[#\S+ ((?:is|holds) [^:]*): ([^\]]*)\]", line)
    line = re.sub(r"\[#[^\]]*\]", "", line)
    tags = " ".join(re.findall(r"\[[^\]]*\]", line))
    doubt = branch_in(tags) or ("?" if re.search(r"\d corrections?\]", tags) else "")
    claims = {}
    text = re.sub(r"\[[^\]]*\]", "", line)
    if "No longer true: " not in text:
        pattern = rf"(?:On branch (\S+): )?({VALUE})(?: by (\S+))?"
        for before, value, after in re.findall(pattern, text):
            claims[value] = before or after or doubt
    if "Now: " not in text and re.search(r"\[(replaced by #\S+|forgotten)\]", tags):
        claims = {v: branch for v, branch in claims.items() if f": {v}" in text}
    given = {}
    for change, text in corrections:
        for value in re.findall(VALUE, text):
            branch = branch_in(change)
            for other in [v for v in claims if fact_of(v) == fact_of(value)]:
                if branch_in(change.partition(", which")[0]):
                    claims[other] = branch
                else:
                    del claims[other]
            if branch or "no longer true" not in change:
                given[value] = branch
    return claims | given


def branch_in(text):
    return "".join(re.findall(r"on branch ([\w~-]+)", text)[:1])


def summary_of(lines, above):
    """Keep every value, and the branch that it depends on."""
    claims = {}
    for line in lines:
        if memo.ABOVE in line:
            line = "#0 " + above[line.split()[0][1:].partition("@")[0]]
        for value, branch in claims_in(line).items():
            claims[value] = claims.get(value) or branch
    told = [f"{v} by {branch}" if branch else v for v, branch in claims.items()]
    return " ".join(told) or "Nothing of note"


def assert_same(first, second):
    assert first["lines"] == second["lines"], memo.render(first) + memo.render(second)


@dataclass(eq=False)
class Branch:
    name: str
    machine: "Machine"
    folder: Path
    commits: int = 0  # since it was made, or last merged


@dataclass(eq=False)
class Change:
    old: str
    new: str  # nothing, if the fact is forgotten
    branch: Branch
    state: str  # open, dropped, direct, or one of MERGES
    known_to: set = field(default_factory=set)
    was_asked: bool = False


class Machine:
    def __init__(self, home):
        self.name, self.home, self.clone = home.name, home, home / "shop"
        self.folder = home / ".memo/memory"
        home.mkdir()
        memo.init(self.at(home))
        (self.folder / "config").write_text("WAKE_LINES = 8\nENTRY_CHARS = 600\n")

    def at(self, cwd):
        return memo.Memory(str(self.folder), cwd=str(cwd), home=str(self.home))


class History:
    def __init__(self, seed, scratch):
        self.random = random.Random(seed)
        self.counts = Counter(histories=1)
        self.story = []
        self.now = time.time()
        self.serial = 0
        self.changes = {}  # by fact, oldest first
        self.branches = []  # that are being worked on
        self.bare, self.github = scratch / "shop.git", scratch / "github"
        self.machines = [Machine(scratch / name) for name in ("laptop", "desktop")]

    def set_up(self):
        self.git(self.bare.parent, "init", "--bare", "-b", "main", self.bare)
        self.git(self.bare.parent, "clone", self.bare, self.github)
        (self.github / "settings").write_text("".join(f"{n}\n" for n in range(2000)))
        self.commit_in(self.github)
        self.git(self.github, "push", "origin", "HEAD:main")
        for machine in self.machines:
            self.git(machine.home, "clone", URL, "shop")
        first = self.machines[0]
        for _ in range(FACTS):
            self.new_fact(first)
            self.chat(first, None)
        self.sync()

    def git(self, folder, *words):
        """A conflict fails."""
        env = {"PATH": os.environ["PATH"], "HOME": str(self.bare.parent)}
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": "Ada", f"GIT_{role}_EMAIL": "a@example.com"}
            env[f"GIT_{role}_DATE"] = f"{int(self.now)} +0000"
        self.now += 1
        command = ["git", "-c", f"url.{self.bare}.insteadOf={URL}", *map(str, words)]
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, (words, done.stdout, done.stderr)
        return done.stdout.strip()

    def number(self):
        self.serial += 1
        return self.serial

    def edit(self, folder):
        """Add a file, or change a line that is near to what others change."""
        number, path = self.number(), folder / "settings"
        if self.random.random() < 0.5:
            (folder / f"file{number}").write_text(f"{number}\n")
        else:
            line = f"\n{3 * number}\n"
            path.write_text(path.read_text().replace(line, f"\nset {number}\n"))
        self.git(folder, "add", "--all")

    def commit_in(self, folder, *options):
        self.edit(folder)
        self.git(folder, "commit", "-m", "Work", *options)

    def go_to(self, machine, branch):
        """Return the folder in which a branch, or else main, is now checked out."""
        if branch and branch.folder != machine.clone:
            return branch.folder
        self.git(machine.clone, "checkout", branch.name if branch else "main")
        return machine.clone

    # What the agent and the people do

    def new_fact(self, machine):
        value = f"f{len(self.changes)}v{self.number()}"
        memo.note(machine.at(self.go_to(machine, None)), value)
        self.changes[fact_of(value)] = [Change("", value, None, "direct", {machine})]

    def chat(self, machine, branch):
        memory = machine.at(self.go_to(machine, branch))
        for _ in range(self.random.randint(1, 5)):
            memo.note(memory, f"Remark {self.number()}")

    def start(self, machine, _):
        self.pull(machine, None)
        branch = Branch(f"w{self.number()}", machine, machine.clone)
        if self.random.random() < 0.3:
            branch.folder = machine.home / branch.name
            self.git(machine.clone, "worktree", "add", "-b", branch.name, branch.folder)
        else:
            self.git(machine.clone, "checkout", "-b", branch.name)
        self.branches.append(branch)
        if self.random.random() < 0.5:
            self.commit(machine, branch)
        self.correct(machine, branch)

    def commit(self, machine, branch):
        if branch:
            amends = branch.commits and self.random.random() < 0.2
            self.commit_in(self.go_to(machine, branch), *["--amend"][: bool(amends)])
            branch.commits += 1
        else:
            self.commit_in(self.github)
            self.git(self.github, "push", "origin", "HEAD:main")

    def correct(self, machine, branch, forgets=False):
        """Change a fact that no other branch is changing, and whose news has come."""
        memory = machine.at(self.go_to(machine, branch))
        free = [
            value
            for fact, changes in self.changes.items()
            if all(machine in change.known_to for change in changes)
            and all(c.state != "open" or c.branch is branch for c in changes)
            and (value := self.current(fact, machine, branch))
        ]
        hits = {hit["text"]: hit for hit in memo.recall(memory, VALUE, limit=0)["hits"]}
        free = [v for v in free if not {"branch", "changed_on"} & hits[v].keys()]
        if not free:
            return
        old = self.random.choice(free)
        new = "" if forgets else f"{fact_of(old)}v{self.number()}"
        self.story.append(f"  {old} becomes {new or 'nothing'}")
        if forgets:
            memo.forget(memory, hits[old]["id"])
        else:
            memo.note(memory, new, replaces=hits[old]["id"])
        state = "open" if branch else "direct"
        self.changes[fact_of(old)].append(Change(old, new, branch, state, {machine}))

    def forget(self, machine, branch):
        self.correct(machine, branch, forgets=True)
        self.new_fact(machine)

    def update(self, machine, branch):
        """Bring main's newer commits into a branch."""
        if branch:
            self.commit(machine, None)
            folder = self.go_to(machine, branch)
            self.git(folder, "fetch", "--prune")
            way = self.random.choice(["rebase", "merge"])
            self.story.append(f"  by {way}")
            self.git(folder, way, "origin/main")

    def land(self, machine, branch):
        if not branch:
            return
        if not branch.commits or self.random.random() < 0.5:
            self.commit(machine, branch)
        way = self.random.choice(MERGES)
        self.story.append(f"  by {way}")
        if way == "fast-forward":
            self.git(machine.clone, "fetch")
            self.git(self.go_to(machine, branch), "rebase", "origin/main")
        elif self.random.random() < 0.6:
            self.commit(machine, None)
        self.git(machine.clone, "push", "--force", "origin", branch.name)
        self.merge_at_github(branch.name, way)
        self.conclude(branch, way)
        if self.random.random() < 0.5:
            self.commit(machine, None)
        if way == "squash" and self.random.random() < 0.4:
            self.story.append("  and the work goes on")
            branch.commits = 0
            self.commit(machine, branch)
        else:
            self.delete(branch)

    def merge_at_github(self, name, way):
        folder, theirs = self.github, f"origin/{name}"
        self.git(folder, "fetch", "--prune")
        if way == "merge":
            subject = f"Merge pull request #7 from acme/{name}"
            self.git(folder, "merge", "--no-ff", "-m", subject, theirs)
        elif way == "fast-forward":
            self.git(folder, "merge", "--ff-only", theirs)
        elif way == "rebase":
            self.git(folder, "rebase", "--force-rebase", "main", theirs)
            self.git(folder, "checkout", "-B", "main")
        else:
            self.git(folder, "merge", "--squash", theirs)
            if way == "edited squash":
                self.edit(folder)
            self.git(folder, "commit", "-m", "A pull request (#7)")
        self.git(folder, "push", "origin", "HEAD:main", f":{name}")

    def conclude(self, branch, state):
        for change in self.all_changes():
            if change.branch is branch and change.state == "open":
                change.state = state

    def delete(self, branch):
        """Half of the time, the pull that brings the merge comes only afterwards."""
        machine = branch.machine
        if self.random.random() < 0.5:
            self.pull(machine, None)
        self.go_to(machine, None)
        if branch.folder != machine.clone:
            self.story.append("  and its worktree is removed")
            self.git(machine.clone, "worktree", "remove", branch.folder)
        self.git(machine.clone, "branch", "-D", branch.name)
        self.branches.remove(branch)
        self.pull(machine, None)

    def drop(self, machine, branch):
        if branch:
            self.git(self.bare, "update-ref", "-d", f"refs/heads/{branch.name}")
            self.conclude(branch, "dropped")
            self.delete(branch)

    def review(self, machine, branch):
        """Push a branch, and look at it on the other machine."""
        if branch:
            (other,) = set(self.machines) - {machine}
            self.git(machine.clone, "push", "--force", "origin", branch.name)
            self.git(other.clone, "fetch", "--prune")
            self.git(other.clone, "checkout", branch.name)
            self.check(other, branch, other.clone)
            self.go_to(other, None)
            self.git(other.clone, "branch", "-D", branch.name)

    def pull(self, machine, _):
        self.git(self.go_to(machine, None), "pull", "--ff-only", "--prune")

    def sync(self, *_):
        sync(*(machine.folder for machine in self.machines))
        for change in self.all_changes():
            change.known_to.update(self.machines)

    def wait(self, *_):
        self.now += self.random.choice([1, 7, 31, 90]) * 86_400

    def nap(self, memory):
        while due := memo.nap(memory)["due"]:
            written = {}
            for item in due:
                block = item["id"].partition("@")[0]
                written[block] = summary_of(item["lines"], written)
                self.story.append(f"  nap {block}: {written[block]}")
            memo.nap(memory, list(zip([item["id"] for item in due], written.values())))
            self.counts["summaries"] += len(due)

    def answer(self, memory, question):
        """Say truly what became of each change, and leave those that are still open."""
        self.counts["questions"] += 1
        for id in re.search(r"settle keep ([^`]*)`", question)[1].split():
            value = memo.zoom(memory, id)["lines"][0]["text"]
            changes = [c for c in self.changes[fact_of(value)] if c.branch]
            named = [c for c in changes if (c.new or c.old) == value][-1]
            self.story.append(f"  asked of {value}, which is {named.state}")
            for change in changes:
                change.was_asked |= change.branch is named.branch
            if named.state == "open":
                self.counts["questions about a branch that was open"] += 1
            else:
                memo.settle(memory, "undo" if named.state == "dropped" else "keep", id)

    # The oracle

    def all_changes(self):
        return [change for changes in self.changes.values() for change in changes]

    def current(self, fact, machine, branch):
        """Return the value that holds on a branch, of those that a machine was told."""
        value = ""
        for change in self.changes[fact]:
            holds = change.state not in ("open", "dropped")
            holds |= change.state == "open" and change.branch is branch
            if holds and machine in change.known_to:
                value = change.new
        return value

    def judge(self, machine, branch, reply):
        """Return a wake's claims, if none is outdated and none is missing."""
        lines = [memo.show(line) for line in reply["lines"]]
        text = "\n".join([f"{machine.name} on {branch and branch.name}:", *lines])
        claims = [claim for line in lines for claim in claims_in(line).items()]
        shown = {value for value, _ in claims}
        is_whole = not any(
            line["kind"] == "excerpt" or "more" in line for line in reply["lines"]
        )
        for value, doubt in claims:
            current = self.current(fact_of(value), machine, branch)
            assert doubt or value == current, f"{value} is given as current\n{text}"
        for fact, changes in self.changes.items() if is_whole else ():
            wanted = {self.current(fact, machine, branch)}
            known = [c for c in changes if c.state == "open" and machine in c.known_to]
            # Until it has heard of a merge, a clone shows only a branch's last value.
            earlier = [c for c in changes if known and c.branch is known[0].branch]
            if any(c.state in MERGES and c.old in shown for c in earlier):
                wanted = set()
            wanted.update(change.new for change in known[-1:])
            assert wanted - {""} <= shown, f"{wanted - shown} is left out\n{text}"
        self.counts["wakes"] += 1
        self.counts["summaries shown"] += sum(
            line["kind"] == "summary" for line in reply["lines"]
        )
        return set(claims)

    def check(self, machine, branch, folder=None):
        memory = machine.at(folder or self.go_to(machine, branch))
        reply = memo.wake(memory)
        self.judge(machine, branch, reply)
        questions = [message for message in reply["messages"] if QUESTION in message]
        if questions and self.random.random() < 0.7:
            self.answer(memory, questions[0])
        if self.random.random() < 0.7:
            self.nap(memory)
        reply = memo.wake(memory)
        self.judge(machine, branch, reply)
        if self.random.random() < 0.1:
            shutil.rmtree(machine.home / ".memo/state/cache", ignore_errors=True)
            assert_same(reply, memo.wake(memory))

    def step(self):
        machine = self.random.choice(self.machines)
        own = [branch for branch in self.branches if branch.machine is machine]
        branch = self.random.choice([None, *own, *own, *own])
        (action,) = self.random.choices(list(ACTIONS), ACTIONS.values())
        self.story.append(f"{machine.name} on {branch and branch.name}: {action}")
        getattr(self, action)(machine, branch)
        own = [branch for branch in self.branches if branch.machine is machine]
        self.check(machine, self.random.choice([None, *own]))

    def finish(self):
        """With every branch ended and all news shared, both give the truth, plainly."""
        while self.branches:
            branch = self.branches[0]
            action = self.random.choice(["land", "land", "drop"])
            self.story.append(f"{branch.machine.name} on {branch.name}: {action}")
            getattr(self, action)(branch.machine, branch)
        for machine in self.machines:
            self.pull(machine, None)
            memory = machine.at(machine.clone)
            for _ in range(5):
                for message in memo.wake(memory)["messages"]:
                    if QUESTION in message:
                        self.answer(memory, message)
        for machine in self.machines:
            self.sync()
            self.nap(machine.at(machine.clone))
        self.sync()
        replies = [memo.wake(machine.at(machine.clone)) for machine in self.machines]
        assert_same(*replies)
        truth = {self.current(fact, machine, None) for fact in self.changes} - {""}
        claims = self.judge(machine, None, replies[1])
        plain = {(value, "") for value in truth}
        has_excerpt = any(line["kind"] == "excerpt" for line in replies[1]["lines"])
        assert claims == plain or has_excerpt and claims < plain, memo.render(
            replies[1]
        )
        for change in self.all_changes():
            if change.state in MERGES:
                how = "a question" if change.was_asked else "no question"
                self.counts[f"changes merged by {change.state}, with {how}"] += 1
            self.counts["changes dropped"] += change.state == "dropped"


def play(seed):
    keys = random.Random(f"keys {seed}")
    localtime, gmtime = time.localtime, time.gmtime
    with (
        tempfile.TemporaryDirectory(dir=SCRATCH) as scratch,
        mock.patch.dict(os.environ, PATH=os.environ["PATH"], HOME=scratch, clear=True),
        mock.patch.object(memo, "new_key", lambda: f"{keys.getrandbits(64):016x}"),
        mock.patch.object(memo, "GIT_BUDGET", 600),  # a busy machine changes no answer
    ):
        history = History(seed, Path(scratch))
        with mock.patch.multiple(
            time,
            time=lambda: history.now,
            localtime=lambda at=None: localtime(history.now if at is None else at),
            gmtime=lambda at=None: gmtime(history.now if at is None else at),
        ):
            try:
                history.set_up()
                for _ in range(STEPS):
                    history.step()
                history.finish()
            except Exception:
                print(f"Seed {seed}:", *history.story, sep="\n")
                raise
    return history
