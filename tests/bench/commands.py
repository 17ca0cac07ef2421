"""Every command on a log of each size, beside a bare Python, OptMem and plain FTS5."""

import json
import os
import shutil
import subprocess
import time
from functools import partial

import bm25
import interfaces
from corpus import english, haystack, read_sets, write_optmem
from harness import (
    HERE,
    Home,
    OptMem,
    Run,
    disk,
    mb,
    middle,
    ms,
    percent,
    race,
    ratio,
    row,
    table,
)
from naps import pay, pay_all

PATTERNS = (
    ("Literal", "zanzibar"),
    ("Mid-word", "nziba"),
    ("Alternation", "zanzibar|timbuktu|samarkand"),
    ("Literals and classes", r"listens on port \d+"),
    ("Absent literal", "timbuktu"),
    ("No literal", r"\b[x-z]\w{7}\s\w{7}\b"),
    ("Everything", "."),
)
COLUMNS = (
    "ms",
    "Peak MB",
    "Over a bare start",
    "OptMem ms",
    "OptMem peak MB",
    "Faster by",
)


def report(label, ours, bare, theirs=None):
    peer = (ms(theirs), theirs and mb(theirs.peak), ratio(theirs, ours))
    row(label, ms(ours), mb(ours.peak), ratio(ours, bare), *peer)


def compare(home, peer, *words, label="", **limits):
    jobs = (partial(home, *words), home.bench.bare, peer and partial(peer, *words))
    report(label or f"`{' '.join(words)}`", *race(*jobs, **limits))


def storage(home, folder, texts):
    """Fill the memory from OptMem's folder. Builds and returns the baseline's index."""
    table("Import and indexes", "One run each.", "Step", "ms", "Peak MB", "Disk MB")
    done = home("import", folder)
    row("`import` of an OptMem folder", ms(done), mb(done.peak), mb(disk(home.memory)))
    done = home("search", "zanzibar")
    row("A `search` at once, which waits for the index", ms(done), mb(done.peak), None)
    home("index")  # so that none is still being built in the background
    home.drop_caches()
    done = home("index")
    row(
        "`index`: every cache, from nothing",
        ms(done),
        mb(done.peak),
        mb(disk(home.cache)),
    )
    row("The spare", None, None, mb(disk(home.cache.parent) - disk(home.cache)))
    database, started = home.path / "bm25.db", time.perf_counter()
    bm25.build(database, texts).close()
    row(
        "A plain FTS5 index",
        ms(Run(time.perf_counter() - started)),
        None,
        mb(database.stat().st_size),
    )
    row("OptMem's folder", None, None, mb(disk(folder)))
    return database


def recall(home, peer):
    caption = (
        "The first four match 20 notes. OptMem prints at most 20 KB of its matches."
    )
    table("Recall", caption, "Pattern", *COLUMNS)
    for label, pattern in PATTERNS:
        compare(home, peer, "recall", pattern, label=f"{label}: `{pattern}`", seconds=1)
    compare(
        home,
        None,
        "recall",
        ".",
        "--limit",
        "100",
        label="Everything, with `--limit 100`",
    )


def search(home, database, questions):
    """One pass for recall and the median.

    The five slowest are timed again, so that noise is not the worst.
    """
    baseline = [home.bench.python, "-I", "-S", HERE / "bm25.py", database]
    engines = {
        "`search`": lambda question: home("search", "--json", "--", question),
        "FTS5 BM25 without stop words": lambda question: home.watch.run(
            [*baseline, question], {}, home.path
        ),
    }
    passes = zip(
        *[
            [engine(question) for engine in engines.values()]
            for question, _ in questions
        ]
    )
    caption = (
        f"{len(questions)} questions whose evidence is hidden in the log. "
        "Both are whole processes."
    )
    table("Search", caption, "", "Median ms", "Worst ms", "Peak MB", "Recall@10")
    for (label, engine), runs, read in zip(
        engines.items(), passes, (hit_positions, row_positions)
    ):
        slowest = sorted(zip(runs, (question for question, _ in questions)))[-5:]
        worst = max(
            race(
                *[partial(engine, question) for _, question in slowest],
                rounds=3,
                seconds=5,
            )
        )
        shares = [
            sum(not holders.isdisjoint(read(run.output)) for holders in evidence)
            / len(evidence)
            for run, (_, evidence) in zip(runs, questions)
        ]
        row(label, ms(middle(runs)), ms(worst), mb(middle(runs).peak), percent(shares))


def hit_positions(output):
    return [int(hit["id"]) for hit in json.loads(output)["hits"]]


def row_positions(output):
    return list(map(int, output.split()))


def notes_and_naps(home, peer, prose):
    """Both programs take the same notes, and pay each nap when it is asked for."""
    programs, bares = [home, peer] if peer else [home], []
    notes, naps = [[] for _ in programs], [[] for _ in programs]
    for note in prose.notes(128):
        bares.append(home.bench.bare())
        for program, noted, napped in zip(programs, notes, naps):
            noted.append(program("note", note["text"]))
            napped += [run for run, _ in pay(program, noted[-1])]
    for label, (ours, *theirs) in (("`note`", notes), ("`nap ID TEXT`", naps)):
        report(label, middle(ours), middle(bares), *map(middle, theirs))


def everyday(home, peer, prose, count):
    table(
        "Everyday commands",
        "Whole process, median of interleaved runs.",
        "Command",
        *COLUMNS,
    )
    for label, flags in (
        ("Bare start: `python -c pass`", ()),
        ("`python -I -S -c pass`", ("-I", "-S")),
    ):
        report(label, *race(partial(home.bench.bare, *flags), home.bench.bare))
    for words in (["wake"], ["zoom", "0-63"], ["nap"], ["config"]):
        compare(home, peer, *words)
    notes_and_naps(home, peer, prose)
    # Newest first, since OptMem's `forget` also drops every later summary.
    blocks = [f"{at}-{at + 7}" for at in range(count // 8 * 8 - 8, 0, -8)[:9]]

    def forget(program):
        return program and partial(
            lambda ids: program("forget", next(ids)), iter(blocks)
        )

    report(
        "`forget`",
        *race(forget(home), home.bench.bare, forget(peer), rounds=len(blocks)),
    )
    pay_all(home, "--every")
    pin, unpin, bare = race(
        partial(home, "pin", "12"), partial(home, "unpin", "12"), home.bench.bare
    )
    report("`pin`", pin, bare)
    report("`unpin`", unpin, bare)
    for words in (
        ["zoom", "12"],
        ["timeline", "2023-06-01"],
        ["status"],
        ["init"],
        ["prompt"],
        ["--help"],
    ):
        compare(home, None, *words, rounds=9)


def occasional(home, prose, count):
    def once(label, *words):
        done = home(*words)
        row(label, ms(done), mb(done.peak))

    caption = (
        "Whole process, one run each. "
        "The HTML and Markdown exports are timed up to 100,000 notes."
    )
    table("Occasional commands", caption, "Command", "ms", "Peak MB")
    once("`doctor`", "doctor")
    once("`export`", "export")
    for kind in ("html", "markdown") if count <= 100_000 else ():
        once(f"`export --format {kind}`", "export", "--format", kind, home.path / kind)
    done = home.load(prose.notes(100))
    row("`import` of 100 more notes", ms(done), mb(done.peak))
    once(
        "`delegate`, with `echo` as the model",
        "delegate",
        shutil.which("echo"),
        "What came of it.",
    )
    once("`setup codex`", "setup", "codex")
    once("`provider list`", "provider", "list")
    transcripts = home.path / ".claude" / "projects" / "past"
    transcripts.mkdir(parents=True)
    for number in range(500):
        interfaces.write_exchange(
            transcripts / f"{number // 25}.jsonl",
            f"past{number // 25}",
            prose,
            home.path,
        )
    once("`backfill` of 1,000 turns", "backfill", "claude")
    once("`erase --yes`", "erase", "100", "--yes")
    once("The first `search` after it", "search", "zanzibar gateway")
    once("The first `wake` after it", "wake")
    once("`forget` of a note", "forget", "101")
    once("`restore`", "restore", "101")
    once("`project`", "project")
    once("`completion bash`", "completion", "bash")


def syncing(home, prose):
    def once(label, machine, *words):
        done = machine(*words)
        row(label, ms(done), mb(done.peak))

    def hold_back():
        """Say that a sync is planned, so that none runs beside what is timed."""
        for state in home.path.glob(".memo/state/*/spare"):
            (state.parent / "next-sync").write_text(str(int(time.time()) + 60))

    caption = "With a remote in a folder. One run each, but for `note` and `wake`."
    table("Sync", caption, "Step", "ms", "Peak MB")
    remote, other = home.bench.folder(), Home(home.bench)
    subprocess.run(["git", "init", "--quiet", "--bare", remote], check=True)
    once("Connecting", home, "sync", remote)
    once("Connecting a new machine", other, "sync", remote)
    once("A sync with nothing new", home, "sync")
    hold_back()
    note, wake = race(lambda: home("note", prose.line()), partial(home, "wake"))
    row("`note`, with sync on", ms(note), mb(note.peak))
    row("`wake`, with sync on", ms(wake), mb(wake.peak))
    once("Sending those notes", home, "sync")
    once("Receiving them", other, "sync")
    hold_back()
    home("erase", "102", "--yes")
    once("The sync after an erasure", home, "sync")
    other.remove()
    shutil.rmtree(remote)


def run(bench):
    sets = read_sets(bench.options.data)
    for count in bench.options.sizes:
        print(f"\n## At {count:,} notes", flush=True)
        prose, home = english(sets), Home(bench)
        texts, questions = haystack(prose, sets, count)
        questions = questions[:: 1 + len(questions) // 250]
        folder = write_optmem(bench.folder(), texts)
        peer = OptMem(bench, folder) if bench.options.optmem else None
        database = storage(home, folder, texts)
        os.sync()  # or the first flush would pay for the import's pages
        recall(home, peer)
        search(home, database, questions)
        everyday(home, peer, prose, count)
        prompts = [question for question, _ in questions]
        interfaces.hooks(home, prose, prompts)
        interfaces.servers(home, prose, prompts, partial(pay_all, home, "--every"))
        occasional(home, prose, count)
        syncing(home, prose)
        home.remove()
        shutil.rmtree(folder)
