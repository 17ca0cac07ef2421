"""What the tree costs the agent: the calls and summaries that its requests take."""

import json
import random
import re

from corpus import Prose, write_optmem
from harness import Home, OptMem, row, table

NOTES = 512
CORRECTING = 0.15  # the share of notes that replace an earlier one
SUMMARY_CHARS = 280
WAKE_EVERY = 5  # notes; out of step with the blocks


def asked_for(output):
    """The ids in the nap command that a reply ends with. Both programs print one."""
    return re.findall(r""" (\d+-\d+(?:@\w+)?) ["']<""", output)


def summary_of(block):
    """As long as it may be, since that is what fills a wake."""
    return (f"What came of {block.partition('@')[0]}. " * 20)[: SUMMARY_CHARS - 1] + "."


def pay(program, reply):
    """Answer a reply's request and any that follow.

    Returns each call's run, with the number of its summaries.
    """
    calls = []
    while ids := asked_for(reply.output):
        reply = program(
            "nap", *[word for each in ids for word in (each, summary_of(each))]
        )
        calls.append((reply, len(ids)))
    return calls


def excerpts(home):
    """In the command's wake, and in the hook's."""
    lines = home.json("wake")["lines"]
    hook = json.loads(home.hook("SessionStart", source="startup").output)
    return (
        sum(line["kind"] == "excerpt" for line in lines),
        hook["hookSpecificOutput"]["additionalContext"].count("[excerpt]"),
    )


class Trial:
    """Writes the notes one by one, and pays what the replies ask for."""

    def __init__(self, program, correcting=0):
        self.calls = self.summaries = self.corrections = 0
        self.first = None
        chance, current, wakes = random.Random(1), [], []
        for at, note in enumerate(Prose().notes(NOTES)):
            options = []
            if current and chance.random() < correcting:
                options = ["--replaces", current.pop(chance.randrange(len(current)))]
                self.corrections += 1
            current.append(at)
            calls = pay(program, program("note", note["text"], *options))
            self.calls += len(calls)
            self.summaries += sum(count for _, count in calls)
            if calls and not self.first:
                self.first = at + 1
            if isinstance(program, Home) and (NOTES - 1 - at) % WAKE_EVERY == 0:
                wakes.append(excerpts(program))
        self.excerpts = [max(each) for each in zip(*wakes)] or [None, None]

    def figures(self):
        return self.calls, self.first, self.summaries, *self.excerpts


def pay_all(program):
    """A reply asks only for what a wake needs, and `nap` alone for the rest."""
    calls = []
    while more := pay(program, program("nap")):
        calls += more
    return calls


def costs(program):
    trial = Trial(program)
    pay_all(program)
    program("forget", "0-7")
    redone = pay_all(program)
    return trial, [len(redone), sum(count for _, count in redone)]


def run(bench):
    print("\n## Naps", flush=True)
    plain, redone = costs(Home(bench))
    corrected = Trial(Home(bench), CORRECTING)
    extra = (corrected.summaries - plain.summaries) / corrected.corrections
    columns = [
        [*plain.figures(), None, *redone],
        [*corrected.figures(), f"{extra:.1f}", None, None],
        [None] * 8,
    ]
    if bench.options.optmem:
        peer, redone = costs(OptMem(bench, write_optmem(bench.folder(), [])))
        columns[2] = [*peer.figures(), None, *redone]
    table(
        "The agent's work",
        f"{NOTES} notes written one by one, each nap paid when asked for with "
        f"summaries of {SUMMARY_CHARS} characters. A correction replaces a random "
        f"earlier note. Excerpts: the most in a wake, every {WAKE_EVERY} notes.",
        "",
        "memo",
        f"memo, {CORRECTING:.0%} corrections",
        "OptMem",
    )
    labels = (
        "Nap calls",
        "First nap, at note",
        "Summaries written",
        "Excerpts in the command's wake",
        "Excerpts in the hook's wake",
        "Summaries that one correction adds",
        "Nap calls after `forget 0-7`",
        "Summaries redone after `forget 0-7`",
    )
    for cells in zip(labels, *columns):
        row(*cells)
