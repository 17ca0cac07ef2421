"""What notes cost an agent that pays the naps that replies ask for, and no more."""

import random

import pytest
from support.napping import CHINESE, Agent, hooks_wake, sized

import memo

USUAL = 150  # characters in a note


def test_512_notes_take_at_most_110_summaries_and_15_calls(m):
    agent = Agent(m.api())
    agent.work(512, USUAL)
    assert len(agent.written) <= 110 and agent.calls <= 15
    assert len(set(agent.written)) == len(agent.written)
    assert len(agent.never_shown()) <= 3
    assert agent.excerpts == []


@pytest.mark.parametrize("length, calls, summaries", [(40, 5, 90), (280, 21, 115)])
def test_naps_are_few_and_no_wake_has_an_excerpt(m, length, calls, summaries):
    agent = Agent(m.api())
    agent.work(24, length)
    assert agent.calls == 0
    for number in range(24, 512):
        agent.note(f"note {number}", length)
        agent.wake()
    assert agent.calls <= calls and len(agent.written) <= summaries
    assert len(agent.never_shown()) <= 0.05 * len(agent.written)
    assert "[excerpt]" not in m("wake") + hooks_wake(m)
    before = len(agent.written)
    for old in random.Random(0).sample(range(512), 40):
        agent.note(f"not {old}", length, replaces=str(old))
        agent.wake()
    assert len(agent.written) - before <= 1.5 * 40
    assert agent.excerpts == []


def test_corrections_cost_no_more_than_they_did_in_0_2(m):
    agent = Agent(m.api())
    agent.work(512, USUAL, correcting=0.15)
    assert agent.excerpts == []
    assert agent.calls <= 19 and len(agent.written) <= 171


@pytest.mark.parametrize("length", [40, USUAL, 280])
def test_an_import_of_496_notes_takes_at_most_45_summaries(m, length):
    m.fill(496, sized("note {}", length))
    agent = Agent(m.api())
    agent.pay(memo.nap(agent.memory))
    assert m("nap") == "Nothing is due.\n"
    assert 0 < len(agent.written) <= 45 and agent.calls <= 7
    assert "[excerpt]" not in m("wake") + hooks_wake(m)
    imported = set(agent.written)
    agent.wake()
    assert len(imported & agent.shown) >= 2 / 3 * len(imported)
    agent.work(128, length)  # the rest are about to be shown
    assert len(imported - agent.shown) <= 0.15 * len(imported)
    assert agent.excerpts == []


@pytest.mark.parametrize("length", [30, 280])
def test_chinese_notes_are_measured_in_bytes(m, length):
    agent = Agent(m.api(), CHINESE)
    agent.work(256, length)
    assert agent.excerpts == [] and "[excerpt]" not in hooks_wake(m)
    assert len(set(agent.written)) == len(agent.written)
    assert agent.calls <= 256 / 8


def test_a_global_and_a_project_log_share_one_wake(m):
    shop = m.repository("shop")
    agent, chance = Agent(m.api(shop)), random.Random(1)
    for number in range(400):
        agent.note(f"note {number}", USUAL, global_=chance.random() < 0.3)
        agent.wake()
    assert agent.excerpts == [] and "[excerpt]" not in hooks_wake(m, shop)
    assert {"0-7", "g0-7"} <= set(agent.written)
    assert len(set(agent.written)) == len(agent.written)
    assert len(agent.never_shown()) <= 0.1 * len(agent.written)
    assert agent.calls <= 15
    assert "[excerpt]" not in m("wake") + hooks_wake(m)  # the global log alone


def test_pins_and_todos_leave_less_room_and_still_no_excerpt(m):
    agent = Agent(m.api())
    for number in range(8):
        agent.note(f"rule {number}", 250, pin=True)
        agent.note(f"task {number}", 250, todo=True)
    agent.work(256, USUAL)
    assert agent.excerpts == []
    assert len(agent.never_shown()) <= 0.1 * len(agent.written)
