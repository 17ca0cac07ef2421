"""What 512 notes cost an agent that pays the naps that replies ask for, and no more."""

import random

import pytest

import memo

HOOK_ROOM = 9700


def sized(start, length):
    return (start + " and so on" * 30)[:length].strip()


def pay(memory, reply):
    """The number of nap calls, and of summaries."""
    calls = summaries = 0
    while due := reply["due"]:
        reply = memo.nap(memory, [(d["id"], sized("about it", 250)) for d in due])
        calls, summaries = calls + 1, summaries + len(due)
    return calls, summaries


def assert_no_excerpts(memory, when):
    for room in (0, HOOK_ROOM):
        lines = memo.wake(memory, bytes_=room)["lines"]
        excerpts = [line["id"] for line in lines if line["kind"] == "excerpt"]
        assert not excerpts, f"{when}, in {room or 'any'} bytes"


@pytest.mark.parametrize("length", [40, 130, 280])
def test_naps_are_few_and_late_and_no_wake_has_an_excerpt(m, length):
    memory, naps = m.api(), []
    for n in range(1, 513):
        calls, _ = pay(memory, memo.note(memory, sized(f"note {n}", length)))
        naps += [n] * calls
        assert_no_excerpts(memory, f"after {n} notes")
    assert "[excerpt]" not in m("wake") + m("wake", "--bytes", HOOK_ROOM)
    summaries = 0
    for old in random.Random(0).sample(range(512), 40):
        reply = memo.note(memory, sized(f"not {old}", length), replaces=str(old))
        summaries += pay(memory, reply)[1]
        assert_no_excerpts(memory, f"after correcting {old}")
    print(f"\n{len(naps)} naps from note {naps[0]}; {summaries / 40} per correction")
    assert len(naps) <= 24 and naps[0] >= 24
    assert summaries <= 1.5 * 40


def test_a_wake_opens_blocks_that_have_no_summary_and_nap_still_offers_them(m):
    m.fill(40)
    wake = m.json("wake")
    assert [line["kind"] for line in wake["lines"]] == ["note"] * 40
    assert wake["due"] == [] and m.pay_naps() == 8
