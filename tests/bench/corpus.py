"""What the benchmarks store: seeded text, public question sets, and OptMem folders."""

import datetime
import itertools
import json
import random
import re
from collections import Counter

from bm25 import STOP_WORDS

FIRST_DAY, DAYS = datetime.date(2022, 1, 1), 3 * 365
VOCABULARY = 50_000
# In twenty notes of every log, for `recall` to find.
RARE = "the Zanzibar gateway listens on port 5434"


def read_sets(folder):
    """Each set's conversations, in memo's import shape, with questions and evidence."""
    files = (
        {
            name: sorted(folder.glob(f"{name.lower()}*.json"))
            for name in ("LoCoMo", "BEAM")
        }
        if folder
        else {}
    )
    return {
        name: json.loads(paths[0].read_bytes())
        for name, paths in files.items()
        if paths
    }


def day_of(position, count):
    return str(FIRST_DAY + datetime.timedelta(position * DAYS // count))


class Prose:
    """Lines whose words follow Zipf's law: first `common` words, then invented ones."""

    def __init__(self, common=(), syllables=None, space=" "):
        self.random, self.space = random.Random(1), space
        syllables = syllables or [
            a + b + c
            for a in "bcdfghjklmnprstvw"
            for b in "aeiou"
            for c in ("", "n", "r", "l")
        ]
        words = dict.fromkeys(common)
        while len(words) < VOCABULARY:
            words[
                "".join(self.random.choices(syllables, k=self.random.randint(2, 3)))
            ] = None
        self.words = list(words)
        self.weights = list(
            itertools.accumulate(1 / (rank + 2.7) for rank in range(len(words)))
        )

    def line(self, words=0):
        """About 150 bytes by default. One in four has a number, path or identifier."""
        drawn = self.random.choices(
            self.words, cum_weights=self.weights, k=words or self.random.randint(12, 36)
        )
        if (number := self.random.randrange(12_000)) < 3000:
            first, second = drawn[-2:]
            drawn[-2:] = [
                (f"{first} {number}", f"src/{first}/{second}.py", f"{first}_{second}")[
                    number % 3
                ]
            ]
        text = self.space.join(drawn)
        return text if words else text[:270].rstrip()

    def notes(self, count, words=0):
        return [
            {"time": day_of(at, count), "text": self.line(words)} for at in range(count)
        ]

    def turns(self, count):
        """Conversations of 50 turns: short prompts, and longer answers."""
        for at in range(count):
            role, words = (
                ("assistant", self.random.randint(20, 140)) if at % 2 else ("user", 0)
            )
            place = {
                "session": f"talk{at // 50}",
                "turn": str(at % 50),
                "time": day_of(at - at % 50, count),
            }
            yield {**place, "role": role, "text": self.line(words)}


def english(sets):
    """Prose in which the sets' words keep their ranks, so that common terms stay so."""
    texts = (
        item["text"]
        for talk in sets.get("LoCoMo", ())
        for item in talk["notes"] + talk["turns"]
    )
    counts = Counter(
        word for text in texts for word in re.findall("[a-z]{2,}", text.lower())
    )
    return Prose([word for word, _ in counts.most_common()] or sorted(STOP_WORDS))


def haystack(prose, sets, count):
    """The texts of a log, and questions about them.

    Each question has the sets of positions that hold its pieces of evidence. LoCoMo's
    notes are hidden in the log at their own dates, as far as they fit in a quarter of
    it. Without them, a question is five words of one note.
    """
    texts, taken, questions = [prose.line() for _ in range(count)], set(), []
    for at in range(count // 40, count, max(1, count // 20)):
        texts[at] = f"{prose.line(8)} {RARE}"
        taken.add(at)
    for talk in sets.get("LoCoMo", ()):
        if len(taken) + len(talk["notes"]) > count // 4:
            break
        holders = {}
        for note in talk["notes"]:
            at = (
                (datetime.date.fromisoformat(note["time"][:10]) - FIRST_DAY).days
                * count
                // DAYS
                % count
            )
            while at in taken:
                at = (at + 1) % count
            taken.add(at)
            texts[at] = (
                " ".join(note["text"].split()).encode()[:270].decode(errors="ignore")
            )
            for turn in note["evidence"]:
                holders.setdefault(turn, set()).add(at)
        for each in talk["questions"]:
            if evidence := [
                holders[turn] for turn in each["evidence"] if turn in holders
            ]:
                questions.append((each["question"], evidence))
    for at in () if questions else range(0, count, max(1, count // 200)):
        questions.append((" ".join(prose.random.sample(texts[at].split(), 5)), [{at}]))
    return texts, questions


def write_optmem(folder, texts):
    """A folder as OptMem keeps it, with every summary written."""
    (folder / "TREE").mkdir()
    with open(folder / "LOG.txt", "wb") as file:
        for at, text in enumerate(texts):
            file.write(
                f"#{at} {day_of(at, len(texts))} {text}".encode().ljust(319) + b"\n"
            )
    for size in (1 << level for level in range(1, len(texts).bit_length())):
        with open(folder / "TREE" / str(size), "wb") as file:
            for start in range(0, len(texts) - size + 1, size):
                file.write(
                    f"In short: {texts[start + size // 2]}".encode()[:280].ljust(287)
                    + b"\n"
                )
    return folder
