"""An agent that pays the naps that replies ask for, and keeps count."""

import json
import random

import memo

HOOK_ROOM = 9700  # bytes: what a hook leaves for the wake
ENGLISH = " and so on"
CHINESE = "数据库迁移必须先在预发环境演练"


def name(item):
    """The id of a request or a line, without its checksum."""
    return item["id"].partition("@")[0]


def names(items):
    return [name(item) for item in items]


def span(id):
    first, _, last = id.lstrip("#g").partition("@")[0].partition("-")
    return int(first), int(last or first) + 1


def sized(start, length, filler=ENGLISH):
    return (start + filler * length)[:length].strip()


def sources(item):
    """The ids of the lines that a request gives for a block."""
    return [line.split()[0][1:] for line in item["lines"]]


def hooks_wake(m, cwd=None):
    """What Claude Code is given at the start of a conversation."""
    event = {"hook_event_name": "SessionStart", "cwd": str(cwd or m.cwd)}
    output = m("hook", "claude", stdin=json.dumps({**event, "session_id": "s1"}))
    return json.loads(output)["hookSpecificOutput"]["additionalContext"]


class Agent:
    """Its summaries are as long as they may be, since that is what fills a wake."""

    def __init__(self, memory, filler=ENGLISH):
        self.memory, self.filler = memory, filler
        self.calls = 0
        self.written = []
        self.shown = set()
        self.excerpts = []

    def answer(self, due):
        self.calls += 1
        self.written += names(due)
        texts = [sized(f"about {name(item)}", 280, self.filler) for item in due]
        return memo.nap(self.memory, [(d["id"], t) for d, t in zip(due, texts)])

    def pay(self, reply):
        """Answer a request and those that follow. Return the last reply."""
        while reply["due"]:
            reply = self.answer(reply["due"])
        return reply

    def note(self, start, length, **options):
        text = sized(start, length, self.filler)
        reply = memo.note(self.memory, text, **options)
        self.pay(reply)
        return reply["id"]

    def wake(self):
        """Read the command's wake and a hook's."""
        for room in (0, HOOK_ROOM):
            lines = memo.wake(self.memory, bytes_=room)["lines"]
            self.shown.update(name(x) for x in lines if x["kind"] == "summary")
            self.excerpts += [name(x) for x in lines if x["kind"] == "excerpt"]

    def work(self, count, length, correcting=0, seed=1):
        """Write notes one by one and wake after each. Some replace an earlier one."""
        chance, current = random.Random(seed), []
        for number in range(count):
            options = {}
            if current and chance.random() < correcting:
                options["replaces"] = current.pop(chance.randrange(len(current)))
            current.append(self.note(f"note {number}", length, **options))
            self.wake()

    def never_shown(self):
        return sorted(set(self.written) - self.shown, key=span)
