"""When a nap is asked for, what the request holds, and what the reply to it says."""

import json
import re

import pytest
from support.napping import Agent, hooks_wake, name, names, sized, sources, span

import memo


def due_in_status(m, **options):
    return {log["name"]: log["due"] for log in m.json("status", **options)["logs"]}


def numbers(start, end):
    return [str(number) for number in range(start, end)]


# What is due


def test_nothing_is_due_while_every_wake_has_room_for_the_notes(m):
    m.fill(40)
    wake = m.json("wake")
    assert [line["kind"] for line in wake["lines"]] == ["note"] * 40
    assert wake["due"] == [] and m("nap") == "Nothing is due.\n"
    assert due_in_status(m) == {"global": 0} and m("status").endswith(": 40 notes\n")
    assert m.json("delegate", "sh -c 'cat >/dev/null; echo NONE'")["added"] == 0
    assert m.pay_naps() == 8


def test_a_nap_is_due_when_a_hook_lacks_room_though_the_command_has_it(m):
    m.fill(48, sized("note {}", 280))
    assert "[excerpt]" not in m("wake") and "[excerpt]" in hooks_wake(m)
    Agent(m.api()).pay(m.json("nap"))
    assert "[excerpt]" not in hooks_wake(m)


def test_every_asks_for_each_block_that_a_bare_nap_left(m):
    m.fill(256)
    agent = Agent(m.api())
    agent.pay(m.json("nap"))
    assert m("nap") == "Nothing is due.\n"
    rest = m.json("nap", "--every")
    assert not set(names(rest["due"])) & set(agent.written)
    assert len(rest["due"]) + rest["remaining"] == 63 - len(agent.written) > 0
    assert m.pay_naps() == 63 - len(agent.written)
    assert m("nap", "--every") == "Nothing is due.\n"


@pytest.mark.parametrize("count", [100, 496, 3000])
def test_import_status_and_nap_all_count_what_is_then_asked_for(m, count):
    text = "".join(f"2026-06-01 {sized(f'note {n}', 100)}\n" for n in range(count))
    said = int(re.search(r"(\d+) summaries due", m("import", "-", stdin=text))[1])
    assert due_in_status(m) == {"global": said}
    agent, reply = Agent(m.api()), m.json("nap")
    while reply["due"]:
        assert len(agent.written) + len(reply["due"]) + reply["remaining"] == said
        reply = agent.answer(reply["due"])
    assert len(agent.written) == said and due_in_status(m) == {"global": 0}


def test_delegate_writes_what_nap_would_ask_for(m):
    m.fill(200)
    due = due_in_status(m)["global"]
    assert m.json("delegate", "sh -c 'cat >/dev/null; echo Fine.'")["added"] == due
    assert m("nap") == "Nothing is due.\n" and "[excerpt]" not in m("wake")
    assert m.pay_naps() == 47 - due > 0


def test_a_dropped_summary_is_asked_for_again_only_if_a_wake_needs_it(m):
    m.fill(16)
    m.pay_naps()
    assert m("forget", "0-7") == "Forgot #0-7, #0-15.\n"
    m.fill(300, "more {}")
    m.pay_naps()
    assert m.json("forget", "0-7")["due"] == []  # its notes have room in the wake
    m("config", "WAKE_LINES=16")
    due = names(m.json("nap")["due"])
    assert "0-255" in due and "0-7" not in due


def test_two_logs_that_each_fit_are_asked_for_when_they_do_not_fit_together(m):
    shop = m.repository("shop")
    m.fill(32, sized("global {}", 200))
    assert m("nap") == "Nothing is due.\n"
    m.fill(32, sized("shop {}", 200), cwd=shop)
    reply = m.json("nap", cwd=shop)
    assert {id[0] == "g" for id in names(reply["due"])} == {True, False}
    assert sum(due_in_status(m, cwd=shop).values()) == len(reply["due"])
    Agent(m.api(shop)).pay(reply)
    assert "[excerpt]" not in hooks_wake(m, shop)


def test_a_project_is_never_asked_for_the_summaries_of_another(m):
    shop, blog = m.repository("shop"), m.repository("blog")
    m.fill(200, cwd=blog)
    m.fill(11, cwd=shop)
    assert m.json("note", "the twelfth", cwd=shop)["due"] == []
    assert m("nap", cwd=shop) == "Nothing is due.\n"
    assert all(id.startswith("blog:") for id in names(m.json("nap", "--all")["due"]))
    assert m.json("nap", "--project", "blog", cwd=shop)["due"]


# Blocks written straight from their notes


def test_a_block_is_written_from_its_notes_and_zoom_opens_it_to_them(m):
    m.fill(32, day="2026-06-01")
    m.fill(33, day="2026-07-09")
    m("config", "WAKE_LINES=2")
    (due,) = m.json("nap")["due"]
    assert name(due) == "0-63" and sources(due) == numbers(0, 64)
    m("nap", due["id"], "All of it.")
    assert m("wake").startswith("#0-63 2026-06-01..2026-07-09 All of it.\n#64 ")
    for depth in (1, 3):
        assert names(m.json("zoom", "0-63", "--depth", depth)["lines"]) == sources(due)


def test_a_block_is_written_from_whatever_summaries_lie_inside_it(m):
    m.fill(65)
    m("nap", "0-15", "The first sixteen.", "40-47", "Eight more.")
    m("config", "WAKE_LINES=2")
    (due,) = m.json("nap")["due"]
    assert sources(due) == ["0-15", *numbers(16, 40), "40-47", *numbers(48, 64)]
    m("nap", due["id"], "All of it.")
    assert names(m.json("zoom", "0-63")["lines"]) == sources(due)


def test_a_block_of_more_than_64_lines_comes_after_its_halves(m):
    m.fill(129)
    m("config", "WAKE_LINES=2")
    assert "halves" in m.fails("nap", "0-127", "Too much at once.")
    due = m.json("nap")["due"]
    assert names(due) == ["0-63", "64-127", "0-127"]
    assert [len(item["lines"]) for item in due] == [64, 64, 2]
    assert all("(your summary of it, above)" in line for line in due[2]["lines"])


def test_erasing_a_note_destroys_a_summary_written_straight_from_it(m):
    m.fill(64)
    m("nap", "0-63", "Tells of a walrus.")
    m("erase", 37, "--yes")
    assert m.files_holding("walrus") == []


def test_forgetting_a_block_inside_one_written_from_notes_drops_that_one(m):
    m.fill(64)
    m("nap", "0-63", "Tells of a walrus.")
    assert m("forget", "8-15").startswith("Forgot #0-63.")


@pytest.mark.parametrize("format", ["jsonl", "html", "markdown"])
def test_an_export_has_a_summary_whose_halves_have_none(m, format):
    m.fill(64)
    m("nap", "0-63", "Tells of a walrus.")
    out = m.home / "out"
    m("export", out, "--format", format)
    text = "".join(p.read_text("utf-8") for p in [out, *out.rglob("*")] if p.is_file())
    assert "Tells of a walrus." in text and "note 37" in text


def test_such_a_summary_survives_an_export_and_an_import(m, machine):
    m.fill(65)
    m("nap", "0-63", "Tells of a walrus.")
    other = machine("other")
    other("import", "-", stdin=m("export"))
    other("config", "WAKE_LINES=2")
    assert other.json("wake")["lines"][0]["text"] == "Tells of a walrus."


# The request and the reply


def test_a_request_goes_oldest_first_with_each_id_beside_its_notes(m):
    m.fill(200)
    due, text = m.json("nap")["due"], m("nap")
    ends = [(span(item["id"])[1], -span(item["id"])[0]) for item in due]
    assert len(due) > 8 and ends == sorted(ends)
    for item in due:
        assert "\n  ".join([f"Block {item['id']}:", *item["lines"]]) in text
    command = text.partition("Then run: ")[2]
    assert re.findall(r"\d+-\d+@\w+", command) == [item["id"] for item in due]


def test_a_request_says_to_pin_a_rule_that_will_not_fit(m):
    m.fill(99)
    for text in (m("note", "the hundredth"), m("nap"), m("wake")):
        assert "If a standing rule will not fit, `note --pin` it." in text


def test_a_rule_can_be_pinned_in_the_middle_of_a_nap(m):
    m.fill(1, "Never push to main.")
    m.fill(99)
    due = m.json("nap")["due"]
    m("note", "--pin", "Never push to main.")
    assert Agent(m.api()).answer(due)["added"] == len(due)
    assert m.json("wake")["lines"][0]["text"] == "Never push to main."


def test_each_reply_says_whether_more_is_due(m):
    m.fill(496, sized("note {}", 150))
    agent, replies = Agent(m.api()), [m.json("nap")]
    while replies[-1]["due"]:
        replies.append(agent.answer(replies[-1]["due"]))
    *early, last_request, end = replies
    assert early and [reply["closing"] for reply in early] == [
        [f"After these, {reply['remaining']} more will be due."] for reply in early
    ]
    assert last_request["closing"] == ["After these, no more will be due."]
    assert end["closing"] == ["No more is due."] and end["remaining"] == 0


def test_what_a_reply_said_would_be_due_is_asked_for_after_a_part_is_paid(m):
    m.fill(100)
    due = m.json("nap")["due"]
    reply = Agent(m.api()).answer(due[:1])
    assert names(reply["due"]) == names(due[1:])


def test_a_summary_that_nobody_asked_for_starts_no_nap(m):
    m.fill(40)
    assert m("nap", "0-7", "Eight notes.") == "Saved #0-7.\nNo more is due.\n"


def test_every_is_an_argument_of_the_python_function_and_of_the_tool(m):
    m.fill(8)
    assert memo.nap(m.api())["due"] == []
    assert names(memo.nap(m.api(), every=True)["due"]) == ["0-7"]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": "nap", "arguments": {"every": True}}
    assert "Block 0-7@" in m("mcp", stdin=json.dumps(call) + "\n")
