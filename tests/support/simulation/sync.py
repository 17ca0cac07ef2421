"""Seeded histories of machines that share a memory through a hostile sync tool.

Each history is checked against a model. Every text starts with a name of its own, such
as `<12>`, and a summary lists the names that it was shown. So the model is a few sets
of names, and grep tells which of them have reached a machine. Each machine works in its
home folder and in clones of two repositories. A move makes a copy of the same name, so
the model tells copies apart by their keys.
"""

import json
import os
import random
import re
import shutil
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import memo
from support.paths import SCRATCH

STEPS = 20
ACTIONS = {
    "note": 6,
    "import_": 5,
    "nap": 6,
    "correct": 2,
    "pin": 2,
    "forget": 2,
    "forget_note": 3,
    "todo": 1,
    "erase": 3,
    "talk": 1,
    "search": 1,
    "move": 4,
    "erase_range": 1,
    "erase_project": 1,
    "overwrite": 2,
    "link": 2,
    "rename": 1,
}
PLACES = {"global": 5, "shop": 4, "blog": 1}
LOGS = {
    place: place if place == "global" else memo.project_log(f"example.com/{place}")
    for place in PLACES
}
FOLDERS = [*LOGS.values(), "projects"]


def names_in(text):
    return re.findall(r"<\d+>", text)


def name_of(row):
    return row["text"].partition(" ")[0]


def place_of(row):
    return row["project"].partition("-")[0]


def place_in(id):
    """Every name that a project is given begins with its first."""
    return id[:4] if ":" in id else "global"


def prefix_of(row):
    return "g" if row["project"] == "global" else row["project"] + ":"


def read_files(memory):
    """The contents and the modification time of each file of a log, and of facts."""
    files = {}
    for folder in FOLDERS:
        if os.path.isdir(f"{memory}/{folder}"):
            for name in sorted(os.listdir(f"{memory}/{folder}")):
                with open(f"{memory}/{folder}/{name}", "rb", buffering=0) as file:
                    stamp = os.fstat(file.fileno()).st_mtime_ns
                    files[f"{folder}/{name}"] = (file.read(), stamp)
    return files


def make_clone(folder, born):
    """By hand, so that the seed decides its time of birth."""
    git = folder / ".git"
    git.mkdir(parents=True)
    (git / "HEAD").touch()
    url = f"https://example.com/{folder.name}"
    (git / "config").write_text(f'[remote "origin"]\nurl = {url}\n')
    (git / "description").touch()
    os.utime(git / "description", ns=(born, born))
    return folder


class Machine:
    def __init__(self, home, tag, skew):
        self.name, self.home, self.skew = home.name, home, skew
        self.folder = f"{home}/memory"
        self.at = {}  # by place, the memory as seen from there
        for n, place in enumerate(PLACES):
            cwd = make_clone(home / place, int(tag, 16) * 10 + n) if n else home
            self.at[place] = memo.Memory(self.folder, cwd=str(cwd), home=str(home))
        self.memory = self.at["global"]
        self.store = memo.Store(self.memory.folder, self.memory.home)
        self.tag, self.family = tag, tag
        self.files = {}
        self.wrote = set()  # places and names acknowledged here, never to be missing
        self.erased = set()  # keys known here to be erased, never to be shown again
        self.rows = []
        memo.init(self.memory)
        Path(home, "memory", "config").write_text("WAKE_LINES = 20\n")

    def receive(self, name, data, stamp):
        os.makedirs(os.path.dirname(f"{self.folder}/{name}"), exist_ok=True)
        with open(f"{self.folder}/{name}", "wb", buffering=0) as file:
            file.write(data)
            os.utime(file.fileno(), ns=(stamp, stamp))
        self.files[name] = (data, stamp)

    def arrived(self, place, *kinds):
        """The whole lines in this machine's folder for one log."""
        starts = tuple(f"{LOGS[place]}/{kind}" for kind in kinds)
        data = [
            data for name, (data, _) in self.files.items() if name.startswith(starts)
        ]
        return b"".join(each[: each.rfind(b"\n") + 1] for each in data).decode()

    def project(self, place):
        """What `project` says of the one that it is run in."""
        listed = memo.project(self.at[place])["projects"]
        return next(each for each in listed if each["here"])

    def answers(self):
        chunks = []
        self.memory.caller.has_output = True
        self.memory.caller.write = chunks.append
        lines = memo.wake(self.memory, all_=True)["lines"]
        memo.export(self.memory)
        rows = [json.loads(line) for line in b"".join(chunks).splitlines()]
        turns = sorted((row for row in rows if row["kind"] == "turn"), key=name_of)
        return lines, [row for row in rows if row["kind"] == "note"] + turns

    def bare_answers(self):
        """With no cache and the lock taken, so that memo mends nothing in passing."""
        no_caches = mock.patch.multiple(
            memo, load_cache=lambda *what, **how: None, save_cache=lambda *what: None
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
        self.places = {}  # by name, where it was written
        self.originals = {}  # by name, the key that it was written with
        self.copies = {}  # by key, the place and name of each original and copy
        self.sources = {}  # by the key of a copy, that of the note which was moved
        self.made_again = (
            set()
        )  # the keys of copies that a later move may have restored
        self.retired = set()  # the keys of notes that were replaced or forgotten
        self.erased = set()
        self.linked, self.unlinked = set(), set()  # the places that read the other
        self.titles = {"shop": [], "blog": []}
        self.replaced, self.pinned, self.unpinned = set(), set(), set()
        self.successors = {}  # by name, all that any machine replaced it with
        self.todos = set()
        self.left_open = set()  # todos that were moved before their mark arrived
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

    def some_place(self):
        return self.random.choices(list(PLACES), PLACES.values())[0]

    def acknowledge(self, machine, place, names):
        machine.wrote |= {(place, name) for name in names}

    def new_text(self, machine, place):
        name = f"<{len(self.texts)}>"
        self.texts[name] = (
            f"{name} fact"
            + " and so on" * self.random.choice([0, 0, 0, 0, 40])
            + f" {name}"
        )
        self.places[name] = place
        self.acknowledge(machine, place, [name])
        return self.texts[name]

    def pick(self, machine, suits, even_moved=False):
        """An item that the machine showed last, by an id that no sync can misdirect."""
        rows = [
            row
            for row in machine.rows
            if (row["text"] or even_moved and "erased" not in row) and suits(row)
        ]
        row = self.random.choice(rows) if rows else None
        return row and (
            row,
            f"{prefix_of(row)}{row['id']}@{row['key']}"
            if row["kind"] == "note"
            else memo.turn_id(prefix_of(row), row["key"]),
        )

    def pick_summary(self, machine):
        """The row that ends a block, the block's id, and its summary."""
        if picked := self.pick(machine, lambda row: "summaries" in row):
            row = picked[0]
            summary, last = self.random.choice(row["summaries"]), int(row["id"])
            block = f"{prefix_of(row)}{last + 1 - summary['notes']}-{last}"
            return row, block, summary

    def note(self, machine, place=None, **options):
        place = place or self.some_place()
        text = self.new_text(machine, place)
        reply = memo.note(machine.at[place], text, **options)
        self.tell(
            machine, "note", text.split()[0], options or "", "as", place, reply["id"]
        )
        return text.split()[0], reply

    def todo(self, machine):
        name, reply = self.note(machine, todo=True)
        if "not a todo" not in str(reply["messages"]):
            self.todos.add(name)

    def import_(self, machine, place=None):
        if place or not self.batches or self.random.random() < 0.6:
            place = place or self.some_place()
            count = self.random.randint(2, 9)
            texts = [self.new_text(machine, place) for _ in range(count)]
            self.batches.append((place, texts))
        else:
            place, texts = self.random.choice(self.batches)
        # In a file that was imported before, a similar line would be an edit.
        path = self.folder / f"import-{self.batches.index((place, texts))}.txt"
        path.write_text("".join(f"2026-06-01 {text}\n" for text in texts))
        there = set(names_in(machine.arrived(place, "notes")))
        memo.import_(machine.at[place], str(path))
        names = [text.split()[0] for text in texts]
        self.acknowledge(machine, place, set(names) - there)
        self.tell(machine, "import", place, *names)

    def talk(self, machine):
        text = self.new_text(machine, place := self.some_place())
        memo.keep(
            machine.at[place],
            [{"session": "s", "turn": text.split()[0], "role": "user", "text": text}],
        )
        self.tell(machine, "talk", place, text.split()[0])

    def nap(self, machine, place=None):
        memory = machine.at[place or self.some_place()]
        summaries, written = [], {}
        for due in memo.nap(memory, every=True)["due"]:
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
                memo.nap(memory, summaries)
            except memo.MemoError as error:
                assert interrupted or "Shorten" in str(error), error

    def correct(self, machine):
        if picked := self.pick(
            machine, lambda row: row["kind"] == "note" and "replaced_by" not in row
        ):
            new, _ = self.note(machine, place_of(picked[0]), replaces=picked[1])
            self.replaced.add(name_of(picked[0]))
            self.retired.add(picked[0]["key"])
            self.successors.setdefault(name_of(picked[0]), set()).add(new)

    def forget_note(self, machine):
        """Outright, or for another note of its log or of the global one."""

        def is_current(row):
            return row["kind"] == "note" and "replaced_by" not in row

        if not (picked := self.pick(machine, is_current)):
            return
        (old, id), name = picked, name_of(picked[0])
        new = self.random.random() < 0.6 and self.pick(
            machine,
            lambda row: (
                is_current(row)
                and name_of(row) != name
                and place_of(row) in (place_of(old), "global")
            ),
        )
        try:
            memo.forget(machine.memory, [id], replaced_by=new[1] if new else "")
        except memo.MemoError as error:  # a sync has retired it since it was shown
            assert new and "can replace nothing" in str(error), error
            assert new[0]["key"] in self.retired, error
            return
        self.replaced.add(name)
        self.retired.add(old["key"])
        if new and place_of(new[0]) == place_of(old):
            self.successors.setdefault(name, set()).add(name_of(new[0]))
        details = ["for", name_of(new[0])] if new else []
        self.tell(machine, "forget note", place_of(old), name, *details)

    def pin(self, machine):
        if picked := self.pick(
            machine, lambda row: row["kind"] == "note" and len(row["text"]) < 99
        ):
            row, id = picked
            try:
                (memo.unpin if "pinned" in row else memo.pin)(machine.memory, id)
            except memo.MemoError as error:
                assert re.search("was (replaced|forgotten)", str(error)), error
            else:
                (self.unpinned if "pinned" in row else self.pinned).add(name_of(row))
                self.tell(machine, "unpin" if "pinned" in row else "pin", name_of(row))

    def forget(self, machine):
        if picked := self.pick_summary(machine):
            if self.by_plain_id(memo.forget, machine, picked[1]):
                self.tell(machine, "forget", picked[1])

    def by_plain_id(self, command, machine, *arguments, **options):
        """The reply, or None if a sync has since changed what the id stands for."""
        try:
            return command(machine.memory, *arguments, **options)
        except memo.MemoError as error:
            excuses = "nothing was changed|need their summaries first|has changed"
            assert re.search(excuses, str(error)), error

    def overwrite(self, machine):
        if picked := self.pick_summary(machine):
            _, block, summary = picked
            text = f"{len(self.story)}: {''.join(names_in(summary['text']))}"
            reply = self.by_plain_id(memo.nap, machine, [(block, text)])
            if reply and "was kept" not in str(reply["messages"]):
                self.tell(machine, "overwrite", block)
                assert text in str(machine.answers()), f"{block} was not overwritten"

    def erase(self, machine):
        """Any copy of a note, or the hidden original, stands for them all."""
        if picked := self.pick(machine, lambda row: True, even_moved=True):
            row, id = picked
            place, name = self.copies[row["key"]]
            memo.erase(machine.memory, [id], yes=True)
            self.erased.add(name)
            self.tell(machine, "erase" if row["text"] else "erase hidden", place, name)

    def erase_range(self, machine):
        if picked := self.pick(machine, lambda row: row["kind"] == "note"):
            first = picked[0]
            start, size = int(first["id"]), self.random.choice([2, 3, 8])
            start -= start % 8 if size == 8 else 0
            rows = [
                row
                for row in machine.rows
                if (row["kind"], row["project"]) == ("note", first["project"])
                and start <= int(row["id"]) < start + size
            ]
            span = f"{prefix_of(first)}{start}-{rows[-1]['id']}"
            if int(rows[-1]["id"]) > start and self.by_plain_id(
                memo.erase, machine, [span], yes=True
            ):
                names = [name_of(row) for row in rows if row["text"]]
                self.erased.update(names)
                self.tell(machine, "erase range", span, *names)

    def erase_project(self, machine):
        """Only what this machine shows there goes, whatever any clock says."""
        if picked := self.pick(machine, lambda row: place_of(row) != "global"):
            place, project = place_of(picked[0]), picked[0]["project"]
            memo.project(machine.memory, "erase", [project], yes=True)
            self.erased.update(
                name_of(row)
                for row in machine.rows
                if row["text"] and place_of(row) == place
            )
            self.tell(machine, "erase project", place)

    def move(self, machine):
        """A note may move again, and two machines may move it to different logs."""

        def is_current(row):
            return row["kind"] == "note" and "replaced_by" not in row

        travelled = {name for _, name in map(self.copies.get, self.sources)}
        picked = self.random.random() < 0.6 and self.pick(
            machine, lambda row: is_current(row) and name_of(row) in travelled
        )
        if picked := picked or self.pick(machine, is_current):
            (row, id), name = picked, name_of(picked[0])
            place = self.random.choice([p for p in PLACES if p != place_of(row)])
            key = memo.moved_key(row["key"], LOGS[place])
            try:
                memo.move(machine.at[place], [id], LOGS[place].removeprefix("project-"))
            except memo.MemoError as error:
                assert re.search("not been synced|was replaced", str(error)), error
                return
            if key in machine.arrived(place, "marks") and key in self.sources:
                self.made_again.add(key)
            event = "move again" if row["key"] in self.sources else "move"
            if key not in self.sources and row["key"] in self.sources.values():
                event = "move elsewhere"
            self.copies[key], self.sources[key] = (place, name), row["key"]
            self.acknowledge(machine, place, [name])
            if "pinned" not in row:  # a pin that has not arrived stays behind
                self.unpinned.add(name)
            if "todo" not in row:
                self.left_open.add(name)
            self.tell(machine, event, name, "from", place_of(row), "to", place)

    def link(self, machine):
        place, other = self.random.sample(list(self.titles), 2)
        if not os.path.isdir(f"{machine.folder}/{LOGS[other]}"):
            return
        action = "unlink" if machine.project(place)["links"] else "link"
        memo.project(machine.at[place], action, [LOGS[other].removeprefix("project-")])
        assert bool(machine.project(place)["links"]) == (action == "link")
        (self.linked if action == "link" else self.unlinked).add(place)
        self.tell(machine, action, place, other)

    def rename(self, machine):
        place = self.random.choice(list(self.titles))
        old, new = LOGS[place].removeprefix("project-"), f"{place}{len(self.story)}"
        memo.project(machine.at[place], "rename", [old, new])
        assert machine.project(place)["name"] == new
        self.titles[place].append(new)
        self.tell(machine, "rename", place, new)

    def search(self, machine):
        hits = memo.search(machine.memory, "fact", limit=50, all_=True)["hits"]
        for hit in hits:
            assert name_of(hit) not in self.erased_at(machine, place_in(hit["id"])), (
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
        for place in PLACES:
            marks = machine.arrived(place, "marks").splitlines()
            tombstones = "".join(line for line in marks if line.startswith("erase"))
            machine.erased |= {key for key in self.copies if key in tombstones}
        bare = thorough and machine.bare_answers()
        answers = machine.answers()
        # Ahead of its tombstone, a note may be blank in only some of its copies. And
        # some tombstones are written only when a machine comes upon another's.
        is_behind = self.erased - {self.copies[key][1] for key in machine.erased}
        if bare and bare != answers and (is_behind or self.sources):
            answers, bare = machine.answers(), machine.bare_answers()
        assert not bare or bare == answers, (
            "the answers differ without caches and upkeep"
        )
        lines, machine.rows = answers
        for place in PLACES:
            self.check_log(
                machine,
                place,
                [line for line in lines if place_in(line["id"]) == place],
                [row for row in machine.rows if place_of(row) == place],
            )
        return answers

    def corrections_of(self, names):
        """All that a nap may have shown in the place of some notes."""
        found, unseen = set(), list(names)
        while unseen:
            new = self.successors.get(unseen.pop(), set()) - found
            found |= new
            unseen += new
        return found

    def erased_at(self, machine, place):
        """The names of which a machine knows every copy in a log to be erased."""
        there = {key: name for key, (at, name) in self.copies.items() if at == place}
        spared = {name for key, name in there.items() if key not in machine.erased}
        return set(there.values()) - spared

    def check_log(self, machine, place, lines, rows):
        with_text = [row for row in rows if row["text"]]
        for row in with_text:
            key, name = row["key"], name_of(row)
            if key not in self.sources:
                assert self.originals.setdefault(name, key) == key, f"doubled: {name}"
                self.copies[key] = self.places[name], name
            assert self.copies[key] == (place, name), f"{name} has strayed to {place}"
            assert key not in machine.erased, f"erased, yet shown: {name}"
        assert len({row["key"] for row in rows}) == len(rows), "a key is doubled"
        shown = list(map(name_of, with_text))
        left = map(self.copies.get, self.sources.values())
        gone = self.erased | {name for at, name in left if at == place}
        owed = {name for there, name in machine.wrote if there == place}
        owed |= set(names_in(machine.arrived(place, "notes", "turns")))
        assert not (lost := owed - set(shown) - gone), f"lost: {lost}"
        erased = self.erased_at(machine, place)
        assert not (back := erased & set(names_in(str((lines, rows))))), (
            f"erased, yet shown: {back}"
        )

        notes = {int(row["id"]): row for row in rows if row["kind"] == "note"}
        in_wake = {line["key"] for line in lines if line["kind"] == "note"}
        for row in notes.values():
            if row["text"] and "replaced_by" in row:
                assert row["key"] not in in_wake, f"{name_of(row)} is outdated"
            elif row["text"] and "todo" in row:
                assert row["key"] in in_wake, f"the wake lacks the todo {name_of(row)}"
        names = {key: name for key, (_, name) in self.copies.items()}
        summaries = [
            (line["id"].rpartition(":")[2].lstrip("g"), line["text"])
            for line in lines
            if line["kind"] == "summary"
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
            about = set(names_in(text))
            keys = [notes[at]["key"] for at in range(lo, last + 1) if at in notes]
            quoted = self.corrections_of(map(names.get, keys))
            is_faithful = about - gone <= set(beneath) | quoted
            is_whole = set(beneath) <= about | self.replaced | self.todos | gone
            assert is_faithful and is_whole, f"{place} {block} {text} is over {beneath}"

    def share_a_past(self):
        first = self.machines[0]
        for place in ("global", "shop"):
            for action in (self.import_, self.import_, self.note, self.nap):
                action(first, place)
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
                for memory in machine.at.values():
                    memo.nap(memory, every=True)
                news.update(
                    {name: machine.files[name] for name in self.note_writes(machine)}
                )
            if not news:
                return
        raise AssertionError("the folder never comes to rest")

    def with_sources(self, key):
        """A key, and those of the notes that it was moved from, the latest first."""
        return [key, *self.with_sources(self.sources.get(key))] if key else []

    def check_texts(self, rows):
        """Every copy of what was erased is gone. All else is where it was last put."""
        assert self.texts.keys() - self.erased <= self.originals.keys(), "one is lost"
        hidden = set(self.sources.values()) - (self.made_again & rows.keys())
        kept = {
            key: (place, self.texts[name])
            for key, (place, name) in self.copies.items()
            if name not in self.erased and key not in hidden
        }
        found = {key: (place_of(row), row["text"]) for key, row in rows.items()}
        assert found == kept, (
            f"the texts are not those acknowledged: {found.items() ^ kept.items()}"
        )

    def check_standing(self, rows):
        for key, row in rows.items():
            is_retired = bool(self.retired.intersection(self.with_sources(key)))
            assert ("replaced_by" in row) == is_retired or key in self.made_again, (
                f"wrongly replaced, or not: {row}"
            )
        current = set(map(name_of, rows.values())) - self.replaced
        pins = {name_of(row) for row in rows.values() if "pinned" in row}
        assert not (lost := self.pinned & current - self.unpinned - pins), (
            f"{lost} lost its pin"
        )
        todos = {name_of(row) for row in rows.values() if "todo" in row}
        still_open = self.todos & current - self.left_open
        assert still_open <= todos <= self.todos, f"the todos are {todos}"

    def check_the_end(self):
        first, *others = [
            self.check(machine, thorough=False) for machine in self.machines
        ]
        assert all(answers == first for answers in others), (
            "the same folder gives different answers"
        )
        rows = {row["key"]: row for row in first[1] if row["text"]}
        self.check_texts(rows)
        self.check_standing(rows)
        for place, titles in self.titles.items():
            project, *others = [machine.project(place) for machine in self.machines]
            assert all(other == project for other in others), (
                f"the facts differ: {project}, {others}"
            )
            assert project["name"] in (titles or [place])
            if place not in self.unlinked:
                assert bool(project["links"]) == (place in self.linked)
        assert not (problems := memo.doctor(self.machines[0].memory)["problems"]), (
            problems
        )
        for machine in self.machines if self.erased else ():
            for folder, _, files in os.walk(machine.home):
                for name, data in (
                    (name, Path(folder, name).read_bytes()) for name in files
                ):
                    left = [each for each in self.erased if each.encode() in data]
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
    history.counts["texts"] += len(history.texts)
    return history
