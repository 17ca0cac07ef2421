"""The tree: its geometry, naps, `forget` and `zoom`."""

import random

import pytest
from support.napping import names, span

import memo


def blocks(count):
    """Every block of a log, the slow way."""
    sizes = [8 << level for level in range(25)]
    return {
        (lo, lo + size) for size in sizes for lo in range(0, count - size + 1, size)
    }


def assert_covers(spans, lo, hi):
    assert [at for a, b in spans for at in range(a, b)] == list(range(lo, hi))


def pay(memory, due):
    return memo.nap(
        memory, [(item["id"], "about " + name) for item, name in zip(due, names(due))]
    )


def test_tile_takes_the_fewest_blocks_and_notes():
    for hi in range(100):
        fewest, known = {hi: 0}, blocks(hi)
        for lo in reversed(range(hi)):
            fewest[lo] = 1 + min(
                fewest[end] for end in [lo + 1, *(b for a, b in known if a == lo)]
            )
            spans = memo.tile(lo, hi)
            assert_covers(spans, lo, hi)
            assert len(spans) == fewest[lo] and all(
                b - a == 1 or (a, b) in known for a, b in spans
            )


def test_cover_is_whole_within_budget_and_finer_towards_the_present():
    rng = random.Random(1)
    for _ in range(400):
        sizes = [
            rng.randrange(2 ** rng.randrange(1, 13)) for _ in range(rng.randint(1, 2))
        ]
        budget = rng.randint(40, 200)
        covers = memo.cover(sizes, budget)
        assert min(sum(sizes), budget - 6) <= sum(map(len, covers)) <= budget
        for size, spans in zip(sizes, covers):
            assert_covers(spans, 0, size)
            assert {(a, b) for a, b in spans if b - a > 1} <= blocks(size)
            widths = [b - a for a, b in spans]
            assert widths == sorted(widths, reverse=True), (sizes, budget)
            assert widths[-8:] == [1] * min(size, 8), (sizes, budget)


def test_cover_keeps_to_any_budget():
    for budget in range(2, 24):
        for size in range(0, 300, 7):
            covers = memo.cover([size, 45], budget)
            assert sum(map(len, covers)) <= budget
            assert_covers(covers[0], 0, size)
            assert_covers(covers[1], 0, 45)


def test_512_notes_cost_few_naps_and_each_summary_is_written_once(m):
    memory, calls, written = m.api(), 0, []
    for n in range(512):
        if due := memo.note(memory, f"note {n}")["due"]:
            assert pay(memory, due)["due"] == []
            calls, written = calls + 1, written + names(due)
    assert 0 < calls <= 15
    while due := memo.nap(memory, every=True)["due"]:
        pay(memory, due)
        written += names(due)
    assert sorted(map(span, written)) == sorted(blocks(512))
    memo.forget(memory, "0-7")
    assert names(memo.nap(memory, every=True)["due"]) == [
        "0-7",
        "0-15",
        "0-31",
        "0-63",
        "0-127",
        "0-255",
        "0-511",
    ]
    assert m.pay_naps() == 7


@pytest.mark.parametrize("seed", range(3))
def test_what_every_asks_for_matches_a_model(m, seed):
    rng, memory, count, fresh = random.Random(seed), m.api(), 0, set()
    replaced, earlier = set(), {}  # by note, those that it stands for
    for _ in range(120):
        action, at = (
            rng.choice(["note"] * 4 + ["nap", "forget", "replace", "drop"]),
            rng.randrange(count or 1),
        )
        if action == "note":
            memo.note(memory, f"note {count}")
            count += 1
        elif action == "replace" and count and at not in replaced:
            memo.note(memory, f"note {count}", replaces=str(at))
            earlier[count] = [at, *earlier.get(at, [])]
            for old in earlier[count]:  # their summaries may quote the replaced note
                fresh = {(a, b) for a, b in fresh if not a <= old < b}
            count += 1
            replaced.add(at)
        elif action == "forget" and fresh:
            lo, hi = rng.choice(sorted(fresh))
            memo.forget(memory, f"{lo}-{hi - 1}")
            fresh = {(a, b) for a, b in fresh if not a <= lo < hi <= b}
        elif action == "nap":
            due = memo.nap(memory, every=True)["due"][: rng.randint(1, 4)]
            pay(memory, due)
            fresh |= set(map(span, names(due)))
        elif action == "drop":
            m.drop_caches()
        due = memo.nap(memory, every=True)["due"]
        assert set(map(span, names(due))) == blocks(count) - fresh


def test_a_block_is_asked_for_with_the_parents_that_it_completes(m):
    m.fill(15)
    m.pay_naps()
    m("config", "WAKE_LINES=8")
    reply = m.json("note", "the sixteenth")
    assert names(reply["due"]) == ["8-15", "0-15"] and reply["remaining"] == 0
    assert (
        len(reply["due"][0]["lines"]) == 8
        and "about 0-7" in reply["due"][1]["lines"][0]
    )


def test_a_backlog_is_asked_for_a_little_at_a_time(m):
    m.fill(1999)
    for reply in (m.json("note", "one more"), m.json("wake")):
        assert len(reply["due"]) == 1
        assert 1 + reply["remaining"] == m.json("status")["logs"][0]["due"] > 48
    assert pay(m.api(), reply["due"])["due"] == []
    assert len(m.json("nap")["due"]) > 20
    assert m.pay_naps() == len(blocks(2000)) - 1
    assert m("nap") == "Nothing is due.\n"


def test_forget_drops_only_what_lies_above_and_wake_goes_on(m):
    m.fill(128)
    m.pay_naps()
    assert "8-15" in m.fails("forget", "0-1")
    assert m("forget", "16-31").startswith("Forgot #16-31, #0-31, #0-63, #0-127.")
    assert [line["kind"] for line in m.json("zoom", "0-31")["lines"]] == [
        "summary",
        "excerpt",
    ]
    assert "no summary" in m.fails("forget", "16-31")
    assert m("wake").endswith("You are awake.\n")
    assert m.pay_naps() == 4


def test_a_summary_may_run_a_little_over(m):
    m.fill(8)
    assert "280" in m.fails("nap", "0-7", "x" * 600)
    m("nap", "0-7", "x" * 320)


@pytest.mark.parametrize(
    "words",
    [
        ("0-7", "<summary of 0-7>"),
        ("0-7", ""),
        ("1-8", "x"),
        ("128-135", "x"),
        ("0-127", "x"),
    ],
)
def test_a_bad_summary_is_refused(m, words):
    m.fill(128)
    m.fails("nap", *words)
    assert m.pay_naps() == len(blocks(128))


def test_good_summaries_are_saved_beside_a_bad_one(m):
    m.fill(16)
    assert "Saved #8-15." in m.fails("nap", "0-7", "", "8-15", "good")
    m("nap", "0-15", "the parent, given first", "0-7", "its half")
    assert m.pay_naps() == 0


def test_the_first_answer_to_a_request_stays(m):
    m.fill(16)
    block = m.json("nap", "--every")["due"][0]["id"]
    m("nap", "0-7", "first")
    assert "already" in m("nap", block, "second")
    assert m.json("zoom", "0-15")["lines"][0]["text"] == "first"


def test_a_summary_is_not_saved_against_notes_that_have_changed(m):
    m.fill(8)
    shown = m.json("nap", "--every")["due"][0]["id"]
    m("erase", 3, "--yes")
    for name in (shown, "0-7"):
        assert "changed" in m.fails("nap", name, "tells of note 3")


def test_a_summary_shows_its_span_of_dates(m):
    m.fill(4, day="2026-06-01")
    m.fill(12, day="2026-07-09")
    m.pay_naps()
    assert (
        m("zoom", "0-15")
        == "#0-7 2026-06-01..2026-07-09 about 0-7\n#8-15 2026-07-09 about 8-15\n"
    )


@pytest.mark.parametrize(
    "words, expected",
    [
        (["0-31"], "0-15 16-31"),
        (["#0-15"], "0-7 8-15"),
        (["0-31", "--depth", 2], "0-7 8-15 16-23 24-31"),
        (["8-15"], "8 9 10 11 12 13 14 15"),
        (["0-3"], "0 1 2 3"),
        (["6-16"], "6 7 8-15 16"),
        (["30-99"], "30 31"),
        (["5"], "5"),
        (["#g5"], "5"),
    ],
)
def test_zoom(m, words, expected):
    m.fill(32)
    assert names(m.json("zoom", *words)["lines"]) == expected.split()


@pytest.mark.parametrize(
    "name", ["", "x", "-1", "7-0", "1-2-3", "9" * 30, "²", "g", ":", "@", "0@", "t12"]
)
def test_a_bad_id_is_explained(m, name):
    assert m.fails("zoom", name)


def test_zoom_says_why_a_block_has_nothing_to_show(m):
    m.fill(9)
    m("erase", "0-7", "--yes")
    assert m("zoom", "0-7") == "These notes have expired, moved or were erased.\n"
