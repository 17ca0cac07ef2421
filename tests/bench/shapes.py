"""Memories other than one big log of English notes, and machines not at their best."""

import importlib
import os
import socket
import sys
import time
from functools import partial

import interfaces
from corpus import Prose, english, read_sets, write_optmem
from harness import (
    Home,
    OptMem,
    Stopwatch,
    disk,
    mb,
    ms,
    race,
    ratio,
    row,
    table,
    unshare,
)

COMMANDS = ("`wake`", "`note`", "`recall`", "`search`", "Prompt hook", "`status`")
SCRIPTS = {
    "Russian": ([a + b for a in "бвгдзклмнпрстх" for b in "аеиоуя"], " "),
    "Chinese": (list(map(chr, range(0x4E00, 0x4E00 + 3000))), ""),
}


class Shapes:
    """Builds each shape, by the Python API if it takes many calls, and prints a row."""

    def __init__(self, bench):
        sys.path.insert(0, str(bench.launcher.parent))
        self.bench, self.memo = bench, importlib.import_module("memo")
        self.prose = english(read_sets(bench.options.data))
        texts = [note["text"] for note in self.prose.notes(1000)]
        self.peer = (
            partial(OptMem(bench, write_optmem(bench.folder(), texts)), "wake")
            if bench.options.optmem
            else None
        )

    def scaled(self, count):
        return max(2, count * min(self.bench.options.sizes[-1], 100_000) // 100_000)

    def api(self, home, machine=None):
        """A home's memory, as that home or another machine's sees it."""
        return self.memo.Memory(
            str(home.memory), cwd=str(home.path), home=str(machine or home.path)
        )

    def settle(self, home):
        """Write every summary, and bring the caches up to date."""
        memory = self.api(home)
        while due := self.memo.nap(memory, every=True, all_=True)["due"]:
            self.memo.nap(
                memory, [(each["id"], self.prose.line()) for each in due], all_=True
            )
        home("index", "--all")

    def filled(self, count, prose=None):
        home, texts = (
            Home(self.bench),
            [note["text"] for note in (prose or self.prose).notes(count)],
        )
        texts = [text.encode()[:260].decode(errors="ignore").rstrip() for text in texts]
        home("import", write_optmem(home.path, texts))
        home("index")
        return home

    def jobs(self, home, prose=None, scope=(), writes=True):
        prose = prose or self.prose
        question = prose.space.join(prose.words[rank] for rank in (60, 200, 900, 4000))
        return [
            partial(home, "wake"),
            (lambda: home("note", prose.line())) if writes else None,
            partial(
                home,
                "recall",
                *scope,
                max(prose.words[300:320], key=len),
                "--limit",
                "20",
            ),
            partial(home, "search", *scope, question),
            partial(home.hook, "UserPromptSubmit", prompt=question),
            partial(home, "status"),
        ]

    def measure(self, label, home, jobs=None, rounds=9):
        size = disk(home.memory)
        os.sync()
        *runs, bare, peer = race(
            *(jobs or self.jobs(home)), self.bench.bare, self.peer, rounds=rounds
        )
        peak = max(run.peak for run in runs if run)
        row(
            label,
            *map(ms, runs),
            mb(peak),
            mb(size),
            ratio(runs[0], bare),
            ratio(peer, runs[0]),
        )

    def plain(self):
        count = self.scaled(100_000)
        home = self.filled(count)
        self.measure(f"{count:,} notes, for comparison", home)
        home("index")
        self.read_only("The same, in a read-only home", home)

        def cold(job):
            home.drop_caches()
            done = job()
            home(
                "index"
            )  # waits for any rebuilding that the job left in the background
            return done

        self.measure(
            "The same, caches deleted (one run)",
            home,
            [partial(cold, job) for job in self.jobs(home)],
            1,
        )
        home.drop_caches()
        self.read_only("The same, read-only and no caches (one run)", home, 1)

    def read_only(self, label, home, rounds=9):
        """A mount of its own, since permissions do not bind root."""
        mount = [
            *unshare("--mount"),
            "/bin/sh",
            "-c",
            'mount --bind -o ro "$0" "$0" && exec "$@"',
            home.path,
        ]
        home.watch = Stopwatch(self.bench.python, self.bench.work, mount)
        try:
            self.measure(label, home, self.jobs(home, writes=False), rounds)
        finally:
            home.watch.close()
            home.watch = self.bench.watch

    def projects(self):
        home, count = Home(self.bench), self.scaled(200)
        for number in range(count):
            home.env["MEMO_PROJECT"] = f"app{number}"
            home.load(self.prose.notes(100))
        self.settle(home)
        self.measure(f"{count} projects of 100 notes", home)
        self.measure(
            "The same, reading with `--all`", home, self.jobs(home, scope=["--all"])
        )

    def writers(self):
        for count in (self.scaled(50), self.scaled(500)):
            home = Home(self.bench)
            for _ in range(count):
                memory = self.api(home, self.bench.folder())
                for _ in range(4):
                    due = self.memo.note(memory, self.prose.line()).get("due")
                    if due:
                        self.memo.nap(
                            memory, [(each["id"], self.prose.line()) for each in due]
                        )
            self.settle(home)
            self.measure(f"{count} writers of 4 notes", home)

    def handoffs(self):
        home, done = Home(self.bench), 0
        machines = [self.api(home), self.api(home, self.bench.folder())]
        for count in (self.scaled(500), self.scaled(5000)):
            for number in range(done, count):
                self.memo.note(machines[number % 2], self.prose.line())
            self.settle(home)
            self.measure(f"{count:,} handoffs of one note", home)
            done = count

    def texts(self):
        for name, (syllables, space) in SCRIPTS.items():
            prose, count = Prose((), syllables, space), self.scaled(20_000)
            home = self.filled(count, prose)
            self.measure(
                f"{count:,} notes in {name} script", home, self.jobs(home, prose)
            )
        home, count = Home(self.bench), self.scaled(2000)
        home.load(self.prose.notes(count, 1500))
        self.settle(home)
        self.measure(f"{count:,} notes of 1,500 words", home)

    def corrections(self):
        count = self.scaled(3000)
        home = self.filled(4 * count)
        memory = self.api(home)
        for number in range(count):
            self.memo.note(memory, self.prose.line(), replaces=str(4 * number))
        label = f"{count:,} corrections to {4 * count:,} notes"
        home("index")
        self.measure(f"{label}, naps unpaid", home)
        self.settle(home)
        self.measure("The same, naps paid", home)

    def turns(self):
        home, count = self.filled(1000), self.scaled(100_000)
        done = home.load(self.prose.turns(count))
        home("index")
        self.measure(
            f"{count:,} turns (imported in {done.seconds:.1f} s, {mb(done.peak)} MB)",
            home,
        )
        interfaces.hooks(
            home,
            self.prose,
            [self.prose.line(10) for _ in range(50)],
            f"Hooks at {count:,} turns",
        )

    def providers_down(self):
        usual, home = self.filled(1000), self.filled(1000)
        ports = {kind: socket.socket() for kind in ("mem0", "memos", "openviking")}
        for kind, port in ports.items():
            port.bind(("127.0.0.1", 0))
            if kind != "mem0":
                port.listen(1000)
            home(
                "provider",
                "add",
                kind,
                kind,
                f"url=http://127.0.0.1:{port.getsockname()[1]}",
            )
        caption = (
            "One refuses connections; two accept them and never answer. 1,000 notes."
        )
        table(
            "Three providers down",
            caption,
            "Command",
            "No providers, ms",
            "Three down, ms",
            "Ratio",
        )
        for label, *jobs in zip(COMMANDS, self.jobs(usual), self.jobs(home)):
            before, after = race(*jobs)
            row(label, ms(before), ms(after), ratio(after, before))
        for kind in ports:
            home("provider", "remove", kind)
        for port in ports.values():
            port.close()
        time.sleep(1)  # for the deliveries that were hanging to end


def run(bench):
    print("\n## Other shapes", flush=True)
    shapes = Shapes(bench)
    caption = "Whole process, median ms. OptMem's `wake` is on 1,000 plain notes."
    columns = (
        "Peak MB",
        "Folder MB",
        "`wake` over a bare start",
        "`wake` faster than OptMem by",
    )
    table("Shapes of memory", caption, "Shape", *COMMANDS, *columns)
    shapes.plain()
    shapes.projects()
    shapes.writers()
    shapes.handoffs()
    shapes.texts()
    shapes.corrections()
    shapes.turns()
    shapes.providers_down()
