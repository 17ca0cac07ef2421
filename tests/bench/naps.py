"""What the tree costs the agent: the calls and summaries that its requests take."""

import re

from corpus import Prose, write_optmem
from harness import Home, OptMem, row, table

NOTES = 512


def asked_for(output):
    """The ids in the nap command that a reply ends with. Both programs print one."""
    return re.findall(r""" (\d+-\d+(?:@\w+)?) ["']<""", output)


def pay(program, reply):
    """Answer a reply's request and any that follow.

    Returns each call's run, with the number of its summaries.
    """
    calls = []
    while ids := asked_for(reply.output):
        reply = program(
            "nap",
            *[
                word
                for each in ids
                for word in (each, f"What came of {each.partition('@')[0]}.")
            ],
        )
        calls.append((reply, len(ids)))
    return calls


def costs(program):
    calls = [
        call
        for note in Prose().notes(NOTES)
        for call in pay(program, program("note", note["text"]))
    ]
    program("forget", "0-7")
    redone = pay(program, program("nap"))
    return [
        figure
        for each in (calls, redone)
        for figure in (len(each), sum(count for _, count in each))
    ]


def run(bench):
    print("\n## Naps", flush=True)
    ours = costs(Home(bench))
    theirs = (
        costs(OptMem(bench, write_optmem(bench.folder(), [])))
        if bench.options.optmem
        else [None] * 4
    )
    table(
        "The agent's work",
        f"{NOTES} notes written one by one, each nap paid when asked for.",
        "",
        "memo",
        "OptMem",
    )
    labels = (
        "Nap calls",
        "Summaries written",
        "Nap calls after `forget 0-7`",
        "Summaries redone after `forget 0-7`",
    )
    for cells in zip(labels, ours, theirs):
        row(*cells)
