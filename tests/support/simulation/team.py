"""Seeded histories of five authors who share a team's log through real git.

Every text is a name of its own, such as `note 12`. The model only knows which file each
command added, so the files that are checked out tell it what must be shown.
"""

import os
import random
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import memo
from support.paths import SCRATCH

AUTHORS = ("Ada", "Bob", "Cy", "Dee", "Eve")
STEPS = 24
ACTIONS = {
    "note": 9,
    "correct": 2,
    "forget": 1,
    "pin": 1,
    "erase": 1,
    "switch": 2,
    "update": 3,
    "land": 6,
}
RETIRING = ("replace", "erase")


def span_of(id):
    first, _, last = id.partition("@")[0].removeprefix("team:").partition("-")
    return range(int(first), int(last or first) + 1)


class Author:
    def __init__(self, name, scratch):
        self.name, self.home = name, scratch / name
        self.clone = self.home / "shop"
        self.clone.mkdir(parents=True)
        self.branches = []
        folder = self.home / ".memo" / "memory"
        self.memory = memo.Memory(str(folder), cwd=str(self.clone), home=str(self.home))
        memo.init(self.memory)
        (folder / "config").write_text("WAKE_LINES = 24\n")

    def git(self, *words):
        """A conflict fails."""
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": self.name, f"GIT_{role}_EMAIL": "a@example.com"}
        done = subprocess.run(
            ["git", *words], cwd=self.clone, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, (words, done.stdout, done.stderr)
        return done.stdout.strip()

    def commit(self, message):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", message)

    def files(self):
        return {path.name for path in self.clone.glob(".memo/*/*")}

    def notes(self):
        return memo.recall(self.memory, "note", limit=0, project="team").get("hits", [])

    def unshared(self):
        hits = memo.recall(self.memory, "note", limit=0).get("hits", [])
        return {hit["text"] for hit in hits if "unshared" in hit}

    def answers(self):
        """Of the team's log alone, as an author also has the notes that it lacks."""
        hits = memo.search(self.memory, "3 7 12 20", project="team")["hits"]
        return self.notes(), memo.wake(self.memory, project="team")["lines"], hits


class History:
    def __init__(self, seed, scratch):
        self.random = random.Random(seed)
        self.counts = Counter(histories=1)
        self.story = []
        self.facts = {}  # by file: its kind, and the note that it is about
        self.writers = {}  # by note
        self.sources = {}  # by summary: the notes that it was written from
        self.seen = {}  # by set of files: the answers that they gave
        self.authors = [Author(name, scratch) for name in AUTHORS]
        first, origin = self.authors[0], str(scratch / "origin")
        first.git("init", "--bare", "--initial-branch=main", origin)
        for author in self.authors:
            author.git("clone", origin, ".")
            if author is first:
                memo.share(author.memory)
                author.commit("Share")
                author.git("push", "origin", "HEAD:main")
            self.branch(author)

    def branch(self, author):
        author.branches.append(f"work{len(author.branches)}")
        author.git("fetch")
        author.git("checkout", "-b", author.branches[-1], "origin/main")

    def write(self, author, about, command, *arguments, **options):
        """`about` says, for each kind of file that may be added, whose it is."""
        before = author.files()
        command(author.memory, *arguments, **options)
        for file in author.files() - before:
            kind = file.split("-")[1]
            self.facts[file] = kind, about.get(kind)

    def add(self, author, old=None):
        name = f"note {len(self.writers)}"
        self.writers[name] = author.name
        self.counts["notes"] += 1
        about = {"note": name, "replace": old and old["text"]}
        replaces = old["id"] if old else ""
        self.write(author, about, memo.note, name, team=True, replaces=replaces)

    def change(self, author, action):
        current = [
            note
            for note in author.notes()
            if "forgotten" not in note and "replaced_by" not in note
        ]
        if action == "note" or not current:
            for _ in range(self.random.randint(1, 9)):
                self.add(author)
            return
        note = self.random.choice(current)
        about = dict.fromkeys(("replace", "erase"), note["text"])
        if action == "correct":
            self.add(author, note)
        elif action == "erase":
            self.write(author, about, memo.erase, [note["id"]], yes=True)
        else:
            self.write(author, about, getattr(memo, action), note["id"])

    def nap(self, author):
        """Write all that is due, and return the blocks."""
        blocks = []
        while due := memo.nap(author.memory, project="team", every=True)["due"]:
            notes = author.notes()
            for item in due:
                text = f"summary {len(self.sources)}"
                self.sources[text] = names_at(notes, item["id"])
                memo.nap(author.memory, [(item["id"], text)])
                blocks.append(span_of(item["id"]))
        self.counts["summaries"] += len(blocks)
        return blocks

    def size_at(self, author, commit):
        files = author.git("ls-tree", "-r", "--name-only", commit).split()
        facts = [self.facts.get(os.path.basename(file), ("", "")) for file in files]
        return len({name for kind, name in facts if kind in ("note", "erase")})

    def join(self, author, way, commit):
        """Both sides had all their summaries, so any within the longer are redone."""
        longer = max(self.size_at(author, side) for side in ("HEAD", commit))
        author.git(*way.split(), commit)
        if "squash" in way:
            author.commit("Squash")
        self.check(author)
        self.counts["merges"] += 1
        self.counts[way] += 1
        self.counts["redone"] += sum(block.stop <= longer for block in self.nap(author))
        author.commit("Nap")

    def step(self):
        author = self.random.choice(self.authors)
        (action,) = self.random.choices(list(ACTIONS), ACTIONS.values())
        self.story.append((author.name, action))
        with mock.patch.dict(os.environ, GIT_AUTHOR_NAME=author.name):
            if action == "switch":
                author.git("checkout", self.random.choice(author.branches))
            elif action == "update":
                author.git("fetch")
                self.join(
                    author, self.random.choice(["merge", "rebase"]), "origin/main"
                )
            elif action == "land":
                self.land(author)
            else:
                self.change(author, action)
                self.nap(author)
                author.commit(action)
            self.check(author)

    def land(self, author):
        """Then start another branch, or go on with this one, even if squashed."""
        branch = author.git("branch", "--show-current")
        author.git("fetch")
        author.git("checkout", "--detach", "origin/main")
        self.join(author, self.random.choice(["merge", "merge --squash"]), branch)
        author.git("push", "origin", "HEAD:main")
        if self.random.random() < 0.7:
            self.branch(author)
        else:
            author.git("checkout", branch)

    def check(self, author):
        files = author.files()
        answers = notes, wake, _ = author.answers()
        facts = [self.facts[file] for file in files if file in self.facts]
        written, erased, outdated = (
            {name for kind, name in facts if kind == wanted}
            for wanted in ("note", "erase", "replace")
        )
        assert sorted(note["text"] for note in notes) == sorted(written - erased)
        for note in notes:
            assert note["author"] == self.writers[note["text"]]
            is_outdated = "forgotten" in note or "replaced_by" in note
            assert is_outdated == (note["text"] in outdated), note
        own = {name for name, writer in self.writers.items() if writer == author.name}
        retired = {name for kind, name in self.facts.values() if kind in RETIRING}
        assert own - written - retired <= author.unshared() <= own - written - erased
        for line in wake:
            if line["kind"] == "summary":
                assert self.sources[line["text"]] == names_at(notes, line["id"]), line
                self.counts["summaries shown"] += 1
        assert self.seen.setdefault(frozenset(files), answers) == answers
        if self.random.random() < 0.3:
            shutil.rmtree(author.home / ".memo/state/cache", ignore_errors=True)
            assert author.answers() == answers
        assert author.git("status", "--porcelain") == ""

    def finish(self):
        """All land their work, and then all read the same."""
        for author in self.authors:
            with mock.patch.dict(os.environ, GIT_AUTHOR_NAME=author.name):
                self.land(author)
        for author in self.authors:
            self.branch(author)
            self.check(author)


def names_at(notes, block):
    return {note["text"] for note in notes if span_of(note["id"])[0] in span_of(block)}


def play(seed):
    keys = random.Random(f"keys {seed}")
    with (
        tempfile.TemporaryDirectory(dir=SCRATCH) as scratch,
        mock.patch.object(memo, "new_key", lambda: f"{keys.getrandbits(64):016x}"),
    ):
        history = History(seed, Path(scratch))
        for _ in range(STEPS):
            history.step()
        history.finish()
    return history
