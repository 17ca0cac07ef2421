"""Choose the weights of search, and measure them on conversations that were left out.

Usage: weights.py FOLDER, where locomo*.json, beam*.json and coding-notes*.json are.

Each conversation or project is searched with weights that were fitted on all the
others. The fit makes the evidence as likely as it can be under a softmax of the scores,
with a penalty on large weights.
"""

import json
import math
import sys
import tempfile
from collections import namedtuple
from contextlib import ExitStack, contextmanager
from operator import mul
from pathlib import Path
from unittest import mock

from corpus import read_sets
from harness import percent, row, table

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import memo

NAMES = """IN_ITEM IN_CONTEXT IN_REPLY IN_CONVERSATION BY_USER BY_SPEAKER AT_DATE
    TELLS_WHEN HOLDS_NAME OPENS_TALK IS_QUESTION""".split()
# How much each set counts in the fit, and the hits among which its evidence is sought.
SAY = {"LoCoMo": 2.0, "BEAM": 1.0, "Coding notes": 0.5}
HITS = {"LoCoMo": 10, "BEAM": 10, "Coding notes": 5}
PENALTY = 0.001
STEPS = (0.5, 0.5, 0.5, 1, 1, 1)  # of Newton's method

Talk = namedtuple("Talk", "set index questions")
# For one question: a column of signals for each weight, and each candidate's share of
# the evidence.
Example = namedtuple("Example", "set columns shares")


@contextmanager
def imported(rows):
    """The word index of a throw-away memory that holds some notes or turns."""
    with tempfile.TemporaryDirectory(prefix="memo-bench-") as home:
        path = Path(home, "import.jsonl")
        path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
        memory = memo.Memory(f"{home}/memory", cwd=home, home=home)
        memo.init(memory)
        memo.import_(memory, str(path), global_=True)
        with memo.Call(memory) as call:
            index = memo.Words(call.open_logs()[0])
            index.catch_up()
            yield index


def unlinked(project):
    return [{"time": note["time"], "text": note["text"]} for note in project["notes"]]


def search(index, text):
    return memo.good_matches([index], memo.Question([index], text))


def share(question, match):
    is_note = match.id < memo.FIRST_TURN
    label = match.id if is_note else match.index.item(match.id).turn
    return (label in question["evidence"]) / len(set(question["evidence"]))


def recall(question, found, hits):
    return sum(share(question, match) for match in found[:hits])


def weighted(weights):
    return mock.patch.multiple(memo, **dict(zip(NAMES, weights)))


def example(talk, asked):
    """A signal is what a candidate scores when its weight is 1 and all others are 0."""
    question = memo.Question([talk.index], asked["question"])
    question.widen()
    question.is_look_up = False
    lists, related = memo.posting_lists(talk.index, question)
    chosen = memo.choose_candidates(talk.index, question, lists, related)
    columns = []
    with mock.patch.object(memo, "choose_candidates", lambda *_: chosen):
        for name in NAMES:
            with weighted([float(other == name) for other in NAMES]):
                found = list(memo.matches_in(talk.index, question))
            columns.append([match.score for match in found])
    return Example(talk.set, columns, [share(asked, match) for match in found])


def dot(first, second):
    return sum(map(mul, first, second))


def derivatives(example, weights):
    """Of one question's loss: for each weight, its curvatures and then its slope."""
    scores = [dot(signals, weights) for signals in zip(*example.columns)]
    best = max(scores)
    odds = [math.exp(score - best) for score in scores]
    evidence = sum(example.shares)
    scale = evidence / sum(odds)
    expected = [odd * scale for odd in odds]
    totals = [dot(column, expected) for column in example.columns]
    for column, total in zip(example.columns, totals):
        scaled = list(map(mul, column, expected))
        curvatures = [
            dot(scaled, other) - total * other_total / evidence if total else 0.0
            for other, other_total in zip(example.columns, totals)
        ]
        yield [*curvatures, total - dot(column, example.shares)]


def solve(rows):
    """Gauss-Jordan, for a positive definite matrix with one more column."""
    for at in range(len(rows)):
        pivot = [value / rows[at][at] for value in rows[at]]
        rows = [[a - each[at] * b for a, b in zip(each, pivot)] for each in rows]
        rows[at] = pivot
    return [each[-1] for each in rows]


def fit(examples):
    sizes = {name: sum(each.set == name for each in examples) for name in SAY}
    weights = [0.0] * len(NAMES)
    for step in STEPS:
        rows = [
            [*(PENALTY * (other == name) for other in NAMES), PENALTY * weight]
            for name, weight in zip(NAMES, weights)
        ]
        for each in examples:
            say = SAY[each.set] / sizes[each.set]
            for total, more in zip(rows, derivatives(each, weights)):
                total[:] = [a + say * b for a, b in zip(total, more)]
        weights = [a - step * b for a, b in zip(weights, solve(rows))]
    return weights


def report(talks):
    examples = [[example(talk, each) for each in talk.questions] for talk in talks]
    examples = [[each for each in some if any(each.shares)] for some in examples]
    recalls = {name: [] for name in SAY}
    for talk, left_out in zip(talks, examples):
        others = [each for some in examples if some is not left_out for each in some]
        with weighted(fit(others)):
            for each in talk.questions:
                found = search(talk.index, each["question"])
                recalls[talk.set].append(recall(each, found, HITS[talk.set]))
    caption = "In percent, each conversation with weights fitted on all the others."
    table("Held-out recall", caption, "Set", "Questions", "Hits", "Recall")
    for name, shares in recalls.items():
        row(name, len(shares), HITS[name], percent(shares))
    print("\nFitted on everything, for memo.py:\n")
    for name, weight in zip(NAMES, fit(sum(examples, []))):
        print(f"    {name} = {weight:.1f}")


def main(folder):
    projects = json.loads(min(folder.glob("coding-notes*.json")).read_bytes())
    with ExitStack() as stack:
        talks = []
        for name, sources in {**read_sets(folder), "Coding notes": projects}.items():
            for each in sources:
                rows = each.get("turns") or unlinked(each)
                index = stack.enter_context(imported(rows))
                talks.append(Talk(name, index, each["questions"]))
        report(talks)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
