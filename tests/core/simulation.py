"""Seeded histories of machines that share a memory through a hostile sync tool.

    python tests/core/simulation.py FIRST_SEED COUNT

Each history is checked against a model. Every text starts with a name of its own, such
as `<12>`, and a summary lists the names that it was shown. So the model is a few sets
of names, and grep tells which of them have reached a machine.
"""

import json
import os
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import memo

STEPS = 16
ACTIONS = {
    "note": 6,
    "import_": 5,
    "nap": 6,
    "correct": 2,
    "pin": 2,
    "forget": 2,
    "erase": 3,
    "talk": 1,
    "search": 1,
}
SCRATCH = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def names_in(text):
    return re.findall(r"<\d+>", text)


def name_of(row):
    return row["text"].partition(" ")[0]


def read_files(folder):
    """The contents and the modification time of each file in a folder."""
    files = {}
    for name in sorted(os.listdir(folder)):
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            files[name] = (file.read(), os.fstat(file.fileno()).st_mtime_ns)
    return files


class Machine:
    def __init__(self, home, tag, skew):
        self.name, self.home, self.skew = home.name, home, skew
        self.memory = memo.Memory(f"{home}/memory", cwd=str(home), home=str(home))
        self.store = memo.Store(self.memory.folder, self.memory.home)
        self.tag, self.family = tag, tag
        self.folder = f"{home}/memory/global"
        self.files = {}
        self.wrote = set()  # acknowledged here, so never to be missing here
        self.erased = set()  # known here to be erased, so never to be shown again
        self.rows = []
        os.makedirs(self.folder)
        memo.init(self.memory)
        Path(home, "memory", "config").write_text("WAKE_LINES = 14\n")

    def receive(self, name, data, stamp):
        with open(f"{self.folder}/{name}", "wb", buffering=0) as file:
            file.write(data)
            os.utime(file.fileno(), ns=(stamp, stamp))
        self.files[name] = (data, stamp)

    def arrived(self, *kinds):
        """The whole lines in this machine's folder."""
        data = [
            data for name, (data, _) in self.files.items() if name.startswith(kinds)
        ]
        return b"".join(each[: each.rfind(b"\n") + 1] for each in data).decode()

    def answers(self):
        chunks = []
        self.memory.caller.has_output = True
        self.memory.caller.write = chunks.append
        lines = memo.wake(self.memory)["lines"]
        memo.export(self.memory)
        rows = [json.loads(line) for line in b"".join(chunks).splitlines()]
        turns = sorted((row for row in rows if row["kind"] == "turn"), key=name_of)
        return lines, [row for row in rows if row["kind"] == "note"] + turns

    def bare_answers(self):
        """With no cache and the lock taken, so that memo mends nothing in passing."""
        no_caches = mock.patch.multiple(
            memo, read_cache=lambda file: (None, 0), save_cache=lambda *what: None
        )
        with no_caches, self.store.lock():
            return self.answers()


class History:
    def __init__(self, seed, folder):
        self.random, self.folder = random.Random(seed), Path(folder)
        self.now, self.skew = 1_800_000_000, 0
        self.story, self.counts = [], Counter()
        self.machines = []
        self.texts = {}  # by name, all that was ever acknowledged
        self.batches = []  # imported files, which another machine may import too
        self.erased = {}  # by name, the key on its tombstone
        self.replaced, self.pinned, self.unpinned = set(), set(), set()
        self.versions = {}  # by file, all that it ever held
        self.authors = {}  # by file, who wrote it

    def tell(self, machine, event, *details):
        self.story.append(" ".join(map(str, (machine.name, event, *details))))
        self.counts[event] += 1

    @contextmanager
    def world(self):
        """Clocks, file times and random bytes that depend on the seed alone."""
        write, localtime, gmtime = os.write, time.localtime, time.gmtime

        def clock():
            return self.now + self.skew

        def stamped_write(handle, data):
            count = write(handle, data)
            self.now += 1
            os.utime(handle, (clock(), clock()))
            return count

        with mock.patch.multiple(
            os,
            urandom=random.Random(self.random.random()).randbytes,
            write=stamped_write,
        ):
            with mock.patch.multiple(
                time,
                time=clock,
                localtime=lambda at=None: localtime(clock() if at is None else at),
                gmtime=lambda at=None: gmtime(clock() if at is None else at),
            ):
                with mock.patch.object(memo, "machine_tag", self.tag_of):
                    yield

    def tag_of(self, store):
        """File names come from a tag, and not from an inode.

        So a seed decides them, and a clone can share them.
        """
        return next(each.tag for each in self.machines if each.store.home == store.home)

    def add_machine(self):
        skew = self.random.choice([0, 0, 1, -1]) * self.random.randrange(10**7)
        self.machines.append(
            Machine(
                self.folder / "ABCDEF"[len(self.machines)],
                self.random.randbytes(4).hex(),
                skew,
            )
        )
        return self.machines[-1]

    # What an agent does

    def new_text(self, machine):
        name = f"<{len(self.texts)}>"
        self.texts[name] = (
            f"{name} fact"
            + " and so on" * self.random.choice([0, 0, 0, 0, 40])
            + f" {name}"
        )
        machine.wrote.add(name)
        return self.texts[name]

    def pick(self, machine, suits):
        """An item that the machine showed last, by an id that no sync can misdirect."""
        rows = [row for row in machine.rows if row["text"] and suits(row)]
        row = self.random.choice(rows) if rows else None
        return row and (
            row,
            f"{row['id']}@{row['key']}"
            if row["kind"] == "note"
            else "t" + row["key"][:12],
        )

    def note(self, machine, **options):
        reply = memo.note(machine.memory, text := self.new_text(machine), **options)
        self.tell(machine, "note", text.split()[0], options or "", "as", reply["id"])

    def import_(self, machine):
        if not self.batches or self.random.random() < 0.6:
            self.batches.append(
                [self.new_text(machine) for _ in range(self.random.randint(2, 9))]
            )
            texts = self.batches[-1]
        else:
            texts = self.random.choice(self.batches)
        path = self.folder / "import.txt"
        path.write_text("".join(f"2026-06-01 {text}\n" for text in texts))
        there = set(names_in(machine.arrived("notes")))
        memo.import_(machine.memory, str(path))
        machine.wrote |= {text.split()[0] for text in texts} - there
        self.tell(machine, "import", *[text.split()[0] for text in texts])

    def talk(self, machine):
        text = self.new_text(machine)
        memo.keep(
            machine.memory,
            [{"session": "s", "turn": text.split()[0], "role": "user", "text": text}],
        )
        self.tell(machine, "talk", text.split()[0])

    def nap(self, machine):
        summaries, written = [], {}
        for due in memo.nap(machine.memory)["due"]:
            names = []
            for line in due["lines"]:
                names += written.get(line.split()[0], names_in(line))
            written["#" + due["id"].partition("@")[0]] = names = list(
                dict.fromkeys(names)
            )
            summaries.append((due["id"], f"by {machine.name}: {''.join(names)}"))
        if summaries:
            self.tell(machine, "nap", *written)
            interrupted = self.random.random() < 0.2
            if interrupted:
                self.sync(machine)
            try:
                memo.nap(machine.memory, summaries)
            except memo.MemoError as error:
                assert interrupted or "Shorten" in str(error), error

    def correct(self, machine):
        if picked := self.pick(
            machine, lambda row: row["kind"] == "note" and "replaced_by" not in row
        ):
            self.note(machine, replaces=picked[1])
            self.replaced.add(name_of(picked[0]))

    def pin(self, machine):
        if picked := self.pick(
            machine, lambda row: row["kind"] == "note" and len(row["text"]) < 99
        ):
            row, id = picked
            try:
                (memo.unpin if "pinned" in row else memo.pin)(machine.memory, id)
            except memo.MemoError as error:
                assert "was replaced" in str(error), error
            else:
                (self.unpinned if "pinned" in row else self.pinned).add(name_of(row))
                self.tell(machine, "unpin" if "pinned" in row else "pin", name_of(row))

    def forget(self, machine):
        if picked := self.pick(machine, lambda row: "summaries" in row):
            last, size = (
                int(picked[0]["id"]),
                self.random.choice(picked[0]["summaries"])["notes"],
            )
            memo.forget(machine.memory, block := f"{last + 1 - size}-{last}")
            self.tell(machine, "forget", block)

    def erase(self, machine):
        if picked := self.pick(machine, lambda row: True):
            row, id = picked
            memo.erase(machine.memory, [id], yes=True)
            self.erased[name_of(row)] = row["key"]
            self.tell(machine, "erase", name_of(row))

    def search(self, machine):
        for hit in memo.search(machine.memory, "fact", limit=50)["hits"]:
            assert name_of(hit) not in machine.erased, (
                f"search found {name_of(hit)}, which was erased"
            )
        self.tell(machine, "search")

    # What befalls a machine

    def sync(self, machine):
        """Files arrive from another machine: all as they are, or some in any state."""
        source = self.random.choice(
            [other for other in self.machines if other is not machine]
        )
        gentle = self.random.random() < 0.4
        for name, (data, stamp) in sorted(source.files.items()):
            if gentle:
                fate = (
                    "whole"
                    if len(data) > len(machine.files.get(name, (b"",))[0])
                    else "late"
                )
            else:
                fate = self.random.choices(
                    ["whole", "late", "cut", "old", "conflict"], [8, 6, 2, 2, 1]
                )[0]
            if fate == "old":
                data, stamp = self.random.choice(self.versions[name])
            elif fate == "cut":
                data = data[: self.random.randrange(len(data) + 1)]
            elif fate == "conflict":
                name = f"{name[:-4]}.sync-conflict-{self.now}.txt"
                self.versions[name] = [(data, stamp)]
            if fate != "late":
                self.now += 1
                machine.receive(
                    name, data, self.random.choice([stamp, self.now * 10**9])
                )
                self.tell(machine, fate, name, f"({len(data)} bytes) from", source.name)

    def clone(self, machine):
        twin = self.add_machine()
        unnoticed = self.random.random() < 0.5
        twin.tag = machine.tag if unnoticed else twin.tag
        for part in ("folder", "state", "cache"):
            if os.path.exists(source := getattr(machine.store, part)):
                shutil.copytree(source, getattr(twin.store, part), dirs_exist_ok=True)
        twin.family, twin.files = machine.family, dict(machine.files)
        twin.wrote, twin.erased = set(machine.wrote), set(machine.erased)
        self.tell(machine, "clone", twin.name, "unnoticed" * unnoticed)

    def drop_caches(self, machine):
        shutil.rmtree(machine.store.cache, ignore_errors=True)
        self.tell(machine, "drop caches")

    # What must hold

    def note_writes(self, machine):
        """Record what memo wrote. Only a machine and its clone may share a file."""
        files = read_files(machine.folder)
        assert files.keys() >= machine.files.keys(), "memo deleted a file"
        changed = [
            name
            for name, version in files.items()
            if version[0] != machine.files.get(name, (None,))[0]
        ]
        for name in changed:
            self.versions.setdefault(name, []).append(files[name])
            assert self.authors.setdefault(name, machine.family) == machine.family, (
                f"two machines wrote {name}"
            )
        machine.files = files
        return changed

    def check(self, machine, thorough=True):
        self.skew = machine.skew
        tombstones = [
            line
            for line in machine.arrived("marks").splitlines()
            if line.startswith("erase")
        ]
        machine.erased |= {
            name
            for name, key in self.erased.items()
            if any(key in line for line in tombstones)
        }
        bare = thorough and machine.bare_answers()
        lines, machine.rows = answers = machine.answers()
        if bare and bare != answers and machine.erased != self.erased.keys():
            bare = (
                machine.bare_answers()
            )  # ahead of its tombstone, a note may be blank in only some of its copies
        assert not bare or bare == answers, (
            "the answers differ without caches and upkeep"
        )

        shown = [name_of(row) for row in machine.rows if row["text"]]
        assert len(shown) == len(set(shown)), (
            f"doubled: {Counter(shown).most_common(1)}"
        )
        owed = machine.wrote | set(names_in(machine.arrived("notes", "turns")))
        assert not (lost := owed - set(shown) - self.erased.keys()), f"lost: {lost}"
        assert not (back := machine.erased & set(names_in(str(answers)))), (
            f"erased, yet shown: {back}"
        )

        notes = {int(row["id"]): row for row in machine.rows if row["kind"] == "note"}
        summaries = [
            (line["id"], line["text"]) for line in lines if line["kind"] == "summary"
        ]
        for at, row in notes.items():
            summaries += [
                (f"{at + 1 - each['notes']}-{at}", each["text"])
                for each in row.get("summaries", ())
            ]
        for block, text in summaries:
            lo, last = map(int, block.split("-"))
            beneath = [
                name_of(notes[at])
                for at in range(lo, last + 1)
                if at in notes and notes[at]["text"]
            ]
            about, excused = set(names_in(text)), self.replaced | self.erased.keys()
            assert about - self.erased.keys() <= set(beneath) <= about | excused, (
                f"{block} {text} is over {beneath}"
            )
        return answers

    def share_a_past(self):
        first = self.machines[0]
        for action in (self.import_, self.import_, self.note, self.nap):
            action(first)
        self.note_writes(first)
        self.check(first, thorough=False)
        for machine in self.machines[1:]:
            for name, version in first.files.items():
                machine.receive(name, *version)

    def step(self):
        machine = self.random.choice(self.machines)
        if self.random.random() < 0.06 and len(self.machines) < 5:
            self.clone(machine)
        if self.random.random() < 0.1:
            self.drop_caches(machine)
        action = self.random.choices(list(ACTIONS), ACTIONS.values())[0]
        if self.random.random() < 0.7:
            self.sync(machine)
            if (
                action not in ("note", "import_", "nap", "talk")
                or self.random.random() < 0.3
            ):
                self.check(machine)
                self.note_writes(machine)
        self.skew = machine.skew
        getattr(self, action)(machine)
        self.note_writes(machine)
        self.check(machine)
        self.note_writes(machine)

    def settle(self):
        """Any machine's version of a file wins.

        From then on the sync tool passes on whatever memo writes.
        """
        names = sorted({name for machine in self.machines for name in machine.files})
        news = {
            name: self.random.choice(
                [m.files[name] for m in self.machines if name in m.files]
            )
            for name in names
        }
        for _ in range(8):
            self.tell(
                self.machines[0],
                "settle",
                *[f"{name} ({len(data)})" for name, (data, _) in news.items()],
            )
            for machine in self.machines:
                for name, version in news.items():
                    if machine.files.get(name) != version:
                        machine.receive(name, *version)
            news = {}
            for machine in self.machines:
                self.skew = machine.skew
                memo.nap(machine.memory)
                news.update(
                    {name: machine.files[name] for name in self.note_writes(machine)}
                )
            if not news:
                return
        raise AssertionError("the folder never comes to rest")

    def check_the_end(self):
        first, *others = [
            self.check(machine, thorough=False) for machine in self.machines
        ]
        assert all(answers == first for answers in others), (
            "the same folder gives different answers"
        )
        rows = {name_of(row): row for row in first[1] if row["text"]}
        kept = {
            name: text for name, text in self.texts.items() if name not in self.erased
        }
        assert {name: row["text"] for name, row in rows.items()} == kept, (
            "the texts are not those acknowledged"
        )
        assert {
            name for name in rows if "replaced_by" in rows[name]
        } == self.replaced & rows.keys()
        for name in self.pinned & rows.keys() - self.unpinned - self.replaced:
            assert rows[name].get("pinned"), f"{name} lost its pin"
        assert not (problems := memo.doctor(self.machines[0].memory)["problems"]), (
            problems
        )
        for machine in self.machines if self.erased else ():
            for folder, _, files in os.walk(machine.home):
                for name, data in (
                    (name, Path(folder, name).read_bytes()) for name in files
                ):
                    left = [erased for erased in self.erased if erased.encode() in data]
                    assert not left, f"{left} is still in {folder}/{name}"

    def play(self):
        with self.world():
            for _ in range(self.random.randint(2, 4)):
                self.add_machine()
            if self.random.random() < 0.6:
                self.share_a_past()
            for _ in range(STEPS):
                self.step()
            self.settle()
            self.check_the_end()


def play(seed):
    """Play one history. If it goes wrong, the error tells its story."""
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        history = History(seed, folder)
        try:
            history.play()
        except Exception as error:
            raise AssertionError(
                "\n".join([*history.story, f"Seed {seed}: {error!r}"])
            ) from error
    return history


def main(first, count):
    counts, failures = Counter(), 0
    for seed in range(first, first + count):
        try:
            history = play(seed)
            counts += history.counts + Counter(texts=len(history.texts))
        except AssertionError as error:
            failures += 1
            print(
                traceback.format_exc()
                if count == 1
                else str(error).rpartition("\n")[2][:200],
                flush=True,
            )
    print(
        f"{count:,} histories, {failures:,} failed.",
        ", ".join(f"{n:,} {event}" for event, n in counts.items()),
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) if len(sys.argv) == 3 else __doc__)
