"""Naps at the limits: small replies, a huge backlog, and writers side by side."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Machine
from support.napping import CHINESE, ENGLISH, Agent, hooks_wake, names, sized

import memo

ROOMS = {"mcp": 19_000, "cline": 7_500}
CLINE = {"CLINE_CONNECTOR_CLI_LAUNCH": "1"}


def through(m, channel, command, text="", summaries=()):
    """The text of a command's reply."""
    if channel == "cline":
        words = [text] if text else [word for pair in summaries for word in pair]
        return m(command, *words, env=CLINE)
    arguments = {"text": text} if text else {}
    if summaries:
        arguments["summaries"] = [{"id": id, "text": line} for id, line in summaries]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": command, "arguments": arguments}
    result = json.loads(m("mcp", stdin=json.dumps(call) + "\n"))["result"]
    assert not result["isError"], result
    return result["content"][0]["text"]


def asked_for(text):
    return re.findall(r"(?m)^Block (\S+):$", text)


# Small replies


@pytest.mark.parametrize(
    "length, filler",
    [(150, ENGLISH), (280, ENGLISH), (100, CHINESE)],
    ids=["usual", "long", "chinese"],
)
@pytest.mark.parametrize("channel", ROOMS)
def test_an_import_is_paid_in_replies_that_fit(m, channel, length, filler):
    m.fill(255, sized("note {}", length, filler))
    replies = [through(m, channel, "wake"), through(m, channel, "note", "One more.")]
    written = []
    while ids := asked_for(replies[-1]) or asked_for(through(m, channel, "nap")):
        written += ids
        summaries = [(id, sized("about it", 280, filler)) for id in ids]
        replies.append(through(m, channel, "nap", summaries=summaries))
    replies.append(through(m, channel, "wake"))
    assert max(len(reply.encode()) for reply in replies) <= ROOMS[channel]
    assert 0 < len(set(written)) == len(written) <= 63
    assert "[excerpt]" not in replies[-1] + m("wake") + hooks_wake(m)


def test_clines_wake_has_no_excerpt_once_its_requests_are_paid(m):
    for day in range(1, 13):
        m.fill(20, sized(f"note {day}.{{}}", 150))
        reply = through(m, "cline", "wake")
        while ids := asked_for(reply):
            summaries = [(id, sized("about it", 280)) for id in ids]
            reply = through(m, "cline", "nap", summaries=summaries)
        assert "[excerpt]" not in through(m, "cline", "wake"), day


def test_a_reply_too_small_for_a_large_block_asks_for_a_smaller_one(m):
    m.fill(65, sized("note {}", 280))
    m("config", "WAKE_LINES=2")
    assert names(m.json("nap")["due"]) == ["0-63"]
    (id,) = asked_for(through(m, "cline", "nap"))
    assert id.startswith("48-63@")


def test_a_request_is_given_whole_however_small_the_reply(m):
    m.fill(100, sized("note {}", 280))
    m("config", "PART_CHARS=500")
    (due,) = m.json("nap")["due"]
    assert len(due["lines"]) == 8
    Agent(m.api()).pay({"due": [due]})
    assert m("nap") == "Nothing is due.\n"


# A huge backlog


@pytest.fixture(scope="module")
def huge(tmp_path_factory, launcher):
    m = Machine(tmp_path_factory.mktemp("huge"), launcher)
    m.fill(100_000, "note {} about the usual things", timeout=600)
    return m


def test_a_huge_backlog_does_not_draw_the_agent_in(huge):
    agent, requests = Agent(huge.api()), []
    for number in range(16):
        requests.append(memo.note(agent.memory, f"new {number}")["due"])
        if requests[-1]:
            reply = agent.answer(requests[-1])
            assert reply["due"] == [] and reply["remaining"] > 3000
            assert reply["closing"][0].endswith("summaries can wait for a later nap.")
    assert sorted(map(len, requests)) == [0] * 12 + [1] * 4
    wake = huge.json("wake")
    assert len(wake["due"]) == 1 and wake["closing"] == ["You are awake."]
    assert agent.answer(wake["due"])["due"] == []
    assert len(huge.json("nap")["due"]) > 10  # for whoever asks


@pytest.mark.parametrize("command", ["note", "wake", "status"])
def test_a_huge_backlog_slows_no_command(huge, m, command):
    def seconds(machine):
        """Of this process's own time, so that a busy machine does not count."""
        memory, rounds = machine.api(), []
        for round in range(3):
            started = time.process_time()
            for number in range(4):  # one note in four looks for a nap
                text = [f"timed {round} {number}"] * (command == "note")
                getattr(memo, command)(memory, *text)
            rounds.append(time.process_time() - started)
        return min(rounds)

    m.fill(1000, "note {} about the usual things")
    assert seconds(huge) < 5 * seconds(m)


# Writers side by side


def test_parallel_writers_write_each_summary_once_and_leave_no_excerpt(m):
    def write(writer):
        handed = []
        for number in range(20):
            due = m.json("note", sized(f"writer {writer} note {number}", 150))["due"]
            while due:
                handed += names(due)
                words = [word for item in due for word in (item["id"], "Condensed.")]
                due = m.json("nap", *words)["due"]
        return handed

    with ThreadPoolExecutor(8) as pool:
        handed = [id for ids in pool.map(write, range(8)) for id in ids]
    assert handed and len(handed) == len(set(handed))
    Agent(m.api()).pay(m.json("nap"))  # what came due while the last nap was out
    assert "[excerpt]" not in m("wake") + hooks_wake(m)
    m("doctor")


def test_a_request_goes_to_no_other_note_until_its_lease_ends(m, monkeypatch):
    m.fill(99)
    first = memo.note(m.api(), "the hundredth")["due"]
    assert first
    for number in range(4):
        assert memo.note(m.api(), f"meanwhile {number}")["due"] == []
    later = time.time() + 121
    monkeypatch.setattr(time, "time", lambda: later)
    again = [memo.note(m.api(), f"later {number}")["due"] for number in range(4)]
    assert set(names(first)) <= set(names(again[-1]))


def test_the_next_request_of_a_nap_goes_to_no_note_meanwhile(m):
    m.fill(495, sized("note {}", 150))
    first = m.json("note", "One more.")["due"]
    second = Agent(m.api()).answer(first)["due"]
    meanwhile = [m.json("note", f"meanwhile {n}")["due"] for n in range(4)][-1]
    assert second and not set(names(second)) & set(names(meanwhile))
