"""The word index after an erasure, and where it cannot be kept."""

import json
import random
import shutil

import pytest

import memo

SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]


def prose(rng):
    return " ".join("".join(rng.choices(SYLLABLES, k=2)) for _ in range(8))


def answers(m, questions):
    return [memo.search(m.api(), words, limit=30, context=2) for words in questions]


@pytest.mark.parametrize("seed", range(3))
def test_an_index_keeps_no_trace_of_what_is_erased(m, seed):
    rng = random.Random(seed)
    rows = [{"text": f"{prose(rng)} qx{n}q"} for n in range(300)]
    for n in range(300, 400):
        place = {"session": f"s{n // 10}", "turn": str(n), "role": "user"}
        place["time"] = f"2026-06-01T09:{n % 10:02}:00Z"
        rows.append({**place, "text": f"{prose(rng)} qx{n}q"})
    m("import", "-", stdin="\n".join(map(json.dumps, rows)))
    doomed = rng.sample(range(300), 3) + [300, 399, rng.randrange(301, 399)]
    ids = [memo.search(m.api(), f"qx{n}q")["hits"][0]["id"] for n in doomed]
    for name in ids:
        memo.erase(m.api(), [name], yes=True)
    assert [path for n in doomed for path in m.files_holding(f"x{n}q")] == []
    questions = [rows[n]["text"] for n in doomed + rng.sample(range(400), 10)]
    cleaned = answers(m, questions)
    m.drop_caches()
    assert cleaned == answers(m, questions)


def test_where_no_index_can_be_kept_search_finds_the_same_notes(m):
    rng = random.Random(1)
    facts = {
        "who is allergic to peanuts": "Ada has a peanut allergy",
        "what did we buy": "We bought a second monitor",
        "cafe lodz": "The team meets at the Café in Łódź",
        "сборка": "Сборку делает робот",
        "retry policy": f"{' '.join(prose(rng) for _ in range(20))} in retryPolicy",
    }
    lines = [f"2026-06-01 {prose(rng)}" for _ in range(memo.SCAN_LIMIT)]
    lines += [f"2026-05-01 {text}" for text in facts.values()]
    facts["what happened on 2026-03-04"] = "The office flooded"
    m("import", "-", stdin="\n".join([*lines, "2026-03-04 The office flooded"]))
    indexed = answers(m, facts)
    shutil.rmtree(m.state / "cache")
    (m.state / "cache").write_text("in the way")
    for question, fact in facts.items():
        assert m.json("search", question)["hits"][0]["text"][-15:] == fact[-15:]
    assert answers(m, facts) == indexed


def test_the_oldest_note_is_found_if_it_alone_holds_all_of_some_common_words(m):
    words = "amber birch cedar delta ember fjord grove".split()
    others = [words[: n % 7] + words[n % 7 + 1 :] for n in range(6000)]
    lines = [f"2026-06-01 {' '.join(some)} {n}" for n, some in enumerate(others)]
    m("import", "-", stdin="\n".join([f"2026-05-01 {' '.join(words)}", *lines]))
    assert m.json("search", *words)["hits"][0]["text"] == " ".join(words)
