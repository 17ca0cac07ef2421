"""Whether search finds the evidence, and the prompt hook speaks only when it should."""

import json
import re

import bm25
from corpus import read_sets
from harness import Home, percent, row, table

# Model-written prompts that no memory bears on.
CHORES = (
    "run the tests",
    "yes, go ahead",
    "fix the lint errors and commit",
    "why is this function so slow?",
    "rename this variable to something clearer",
    "undo that last change",
    "explain what this regex does",
    "add a docstring to the parser class",
    "bump the version and update the changelog",
    "thanks, that works",
    "rebase onto main and resolve the conflicts",
    "can you make the diff smaller?",
    "try again",
    "write a shell script that renames every file in this folder",
    "what does this stack trace mean?",
    "split this module in two",
    "remove the unused imports",
    "show me the last five commits",
    "convert the Makefile to CMake",
    "the borrow checker rejects this closure, please take a look",
)


def share(question, turns):
    evidence = set(question["evidence"])
    return len(evidence.intersection(turns)) / len(evidence)


def found_by_memo(home, talk):
    replies = (
        (question, home.json("search", "--", question["question"]))
        for question in talk["questions"]
    )
    shares = []
    for question, reply in replies:
        if reply.get("failed"):
            raise RuntimeError(f"A provider failed: {reply['failed']}")
        shares.append(share(question, [hit["turn"] for hit in reply["hits"]]))
    return shares


def found_by_bm25(talk):
    turns = talk["turns"]
    db = bm25.build(
        ":memory:", (f"{turn.get('speaker', '')} {turn['text']}" for turn in turns)
    )
    return [
        share(each, [turns[at]["turn"] for at in bm25.search(db, each["question"])])
        for each in talk["questions"]
    ]


def found_with_embeddings(bench, talk):
    home = Home(bench)
    options = (
        f"url={bench.options.embeddings}",
        f"model={bench.options.model}",
        "turns=on",
    )
    home.load(talk["turns"])
    home("provider", "add", "meaning", "embeddings", *options)
    home("provider", "push")
    return found_by_memo(home, talk)


def ranking(bench, sets):
    caption = (
        "Recall@10 in percent: the share of a question's evidence among ten hits, "
        "one memory to a conversation."
    )
    table(
        "Search quality",
        caption,
        "Set",
        "Questions",
        "FTS5 BM25, stemmed",
        "`search`",
        "With embeddings",
    )
    for name, talks in sets.items():
        baseline, plain, embedded = [], [], []
        for talk in talks:
            home = Home(bench)
            home.load(talk["turns"])
            baseline += found_by_bm25(talk)
            plain += found_by_memo(home, talk)
            embedded += (
                found_with_embeddings(bench, talk) if bench.options.embeddings else []
            )
        row(name, len(plain), percent(baseline), percent(plain), percent(embedded))


def injected(home, prompt):
    """The recalled lines, without their heading."""
    output = home.hook("UserPromptSubmit", prompt=prompt).output.strip()
    return (
        json.loads(output)["hookSpecificOutput"]["additionalContext"].splitlines()[1:]
        if output
        else []
    )


def holds_evidence(lines, question, items):
    """Whether a line ends in words of the evidence.

    A long turn is shown in part, so its start will not do.
    """
    wanted = [
        item
        for item in items
        if set(item.get("evidence") or [item.get("turn")]) & set(question["evidence"])
    ]
    ends = [re.sub(r" \[\+[\d,]+ chars\]$", "", line)[-35:-5] for line in lines]
    return any(end in " ".join(item["text"].split()) for end in ends for item in wanted)


def bare(notes):
    """Without their evidence, which `import` would join to the text."""
    return [{"time": note["time"], "text": note["text"]} for note in notes]


def spread(items, count):
    return items[:: max(1, len(items) // count)][:count]


def injection(bench, sets):
    table(
        "What the prompt hook injects",
        "Percent of prompts that got any memory. Related prompts are the "
        "conversation's own questions; unrelated ones are the other set's questions; "
        "chores are everyday requests such as `run the tests`.",
        *("Memory", "Related", "Of those, with evidence", "Unrelated", "Chores"),
    )
    for name, talks in sets.items():
        foreign = [
            each
            for other in sets
            if other != name
            for talk in sets[other]
            for each in talk["questions"]
        ]
        for kind in ("turns", "notes") if talks[0]["notes"] else ("turns",):
            related, right, unrelated, chores = [], [], [], []
            for talk in talks:
                home = Home(bench)
                home.load(talk[kind] if kind == "turns" else bare(talk[kind]))
                home("index")
                for question in spread(talk["questions"], 40):
                    lines = injected(home, question["question"])
                    related.append(bool(lines))
                    right += [holds_evidence(lines, question, talk[kind])] * bool(lines)
                unrelated += [
                    bool(injected(home, each["question"]))
                    for each in spread(foreign, 30)
                ]
                chores += [bool(injected(home, prompt)) for prompt in CHORES]
                home.check_hooks()
            row(f"{name}, {kind}", *map(percent, (related, right, unrelated, chores)))


def run(bench):
    print("\n## Quality")
    if not (sets := read_sets(bench.options.data)):
        print("\nSearch quality was not measured: it needs --data.")
        return
    ranking(bench, sets)
    injection(bench, sets)
