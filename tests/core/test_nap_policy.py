"""What a bare `nap` asks for, against a slow and obvious model of the policy.

The notes are short, so a wake runs out of lines before it runs out of bytes, and a
hook's wake is the command's.
"""

import random

import pytest
from support.napping import name, sources, span

import memo

MOST_SOURCES = 64
WORN = 6  # corrections beside a summary
SPARE_LINES = 4  # for the notes that come before the next check


def id_of(block):
    start, end = block
    return f"{start}-{end - 1}" if end - start > 1 else str(start)


def halves(block):
    start, end = block
    step = 1 if end - start == 8 else (end - start) // 2
    return [(at, at + step) for at in range(start, end, step)]


def coarsest(count):
    spans, start = [], 0
    for size in (1024, 512, 256, 128, 64, 32, 16, 8, *[1] * 7):
        if start + size <= count:
            spans.append((start, start + size))
            start += size
    return spans


def cover(count, lines):
    """Open the block that is largest for its age, for as long as one fits."""
    spans = coarsest(count)
    while blocks := [
        (start, end)
        for start, end in spans
        if end - start > 1 and len(spans) + len(halves((start, end))) - 1 <= lines
    ]:
        block = max(blocks, key=lambda b: ((b[1] - b[0]) / (count - b[0]), b))
        spans = [each for each in spans if each != block] + halves(block)
    return spans


class Model:
    def __init__(self, lines):
        self.lines = lines
        self.count = 0
        self.retired = set()
        self.summaries = {}  # by block, the notes that were retired when it was written

    def opened(self, spans, also=()):
        """With each block that has no summary opened, down to what has one."""
        found = []
        for each in spans:
            if each[1] - each[0] == 1 or each in self.summaries or each in also:
                found.append(each)
            else:
                found += self.opened(halves(each), also)
        return found

    def lines_for(self, spans):
        return sum(end - start > 1 or start not in self.retired for start, end in spans)

    def behind(self, block):
        return len(self.retired.intersection(range(*block)) - self.summaries[block])

    def wanted(self, shown):
        """What must be asked for, and what else may, given the summaries shown."""
        fewest = self.lines_for(self.opened(coarsest(self.count - 1))) + 1
        is_worn = any(self.behind(block) >= WORN for block in shown)
        if fewest <= self.lines - SPARE_LINES and not is_worn:
            return set(), set()
        spans = cover(self.count, self.lines) + coarsest(self.count)
        must = self.missing(spans) | {b for b in shown if self.behind(b) >= WORN / 2}
        may = self.missing(coarsest(self.count - 1)) | set(filter(self.behind, shown))
        return must, may

    def missing(self, spans):
        return {b for b in spans if b[1] - b[0] > 1 and b not in self.summaries}


def check(model, memory):
    """Return the request, having compared it with the model's."""
    lines = memo.wake(memory)["lines"]
    must, may = model.wanted([span(x["id"]) for x in lines if x["kind"] == "summary"])
    wanted = must | may
    reply = memo.nap(memory)
    asked = [span(item["id"]) for item in reply["due"]]
    assert reply["remaining"] == 0 and must <= set(asked)
    assert memo.status(memory)["logs"][0]["due"] == len(asked)
    for start, end in set(asked) - wanted:  # a step to a block that is too large
        above = [b for b in wanted if b[0] <= start and end <= b[1]]
        assert any(
            model.lines_for(model.opened(halves(b))) > MOST_SOURCES for b in above
        )
    for at, (block, item) in enumerate(zip(asked, reply["due"])):
        given = [span(id) for id in sources(item)]
        assert [n for each in given for n in range(*each)] == list(range(*block))
        if all(model.behind(b) <= 8 for b in model.summaries):  # else it is opened
            above = [span(x.split()[0]) for x in item["lines"] if "above)" in x]
            assert set(above) <= set(asked[:at])
            expected = model.opened(halves(block), also=above)
            assert sources(item) == list(map(id_of, expected))
            assert model.lines_for(expected) <= MOST_SOURCES
    if not asked:
        assert "excerpt" not in [line["kind"] for line in lines]
    return reply["due"]


@pytest.mark.parametrize("seed, lines", [(1, 20), (2, 24), (3, 27), (4, 30), (5, 30)])
def test_what_is_asked_for_matches_the_model(m, seed, lines):
    chance, memory, model = random.Random(seed), m.api(), Model(lines)
    memo.config(memory, [f"WAKE_LINES={lines}"])
    actions = {"note": 6, "burst": 1, "retire": 6, "nap": 3, "forget": 1, "drop": 1}
    due, requests = [], 0
    for action in ["burst", *chance.choices(list(actions), actions.values(), k=120)]:
        if action in ("note", "burst"):
            for _ in range(1 if action == "note" else chance.randint(8, 40)):
                memo.note(memory, f"n{model.count}")
                model.count += 1
        elif action == "retire":
            at = chance.choice(sorted(set(range(model.count)) - model.retired))
            memo.forget(memory, str(at))
            model.retired.add(at)
        elif action == "nap" and due:
            paid = due[: chance.choice([1, 3, len(due), len(due)])]
            memo.nap(memory, [(item["id"], "of " + name(item)) for item in paid])
            model.summaries.update({span(d["id"]): set(model.retired) for d in paid})
        elif action == "forget" and model.summaries:
            start, end = chance.choice(sorted(model.summaries))
            memo.forget(memory, id_of((start, end)))
            for block in [b for b in model.summaries if b[0] <= start < end <= b[1]]:
                del model.summaries[block]
        elif action == "drop":
            m.drop_caches()
        due = check(model, memory)
        requests += bool(due)
    assert 10 < requests < 120
