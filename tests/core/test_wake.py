"""`wake`: one call, within its budgets, that covers everything."""

import json
import random
import re

import pytest

import memo


def positions(lines, prefix=""):
    """Every position that some lines of one log stand for."""
    found = [re.fullmatch(prefix + r"(\d+)(?:-(\d+))?", line["id"]) for line in lines]
    return [
        at
        for match in found
        if match
        for at in range(int(match[1]), int(match[2] or match[1]) + 1)
    ]


def next_part(page):
    return page.partition("Not awake yet. Run: ")[2]


def ids(page):
    return re.findall(r"(?m)^#(\S+)", page)


def test_an_empty_memory_wakes(m):
    assert m("wake").endswith("You are awake.\n")


def test_pins_come_first_then_the_global_log_then_the_project(m):
    shop = m.repository("shop")
    m("note", "local", cwd=shop)
    m("note", "everywhere", "--global", cwd=shop)
    m("note", "a rule", "--pin", cwd=shop)
    assert ids(m("wake", cwd=shop)) == ["1", "g0", "0"]


def test_wake_never_waits_for_summaries(m):
    m.fill(2000)
    lines = m.json("wake")["lines"]
    assert positions(lines) == list(range(2000))
    assert {line["kind"] for line in lines} == {"excerpt", "note"}
    assert m("wake").startswith(f"#{lines[0]['id']} 2026-06-01 [excerpt] note 0")
    m.pay_naps()
    assert {line["kind"] for line in m.json("wake")["lines"]} == {"summary", "note"}


@pytest.mark.parametrize("seed", range(4))
def test_any_memory_fits_any_budget_and_keeps_its_newest_notes(m, seed):
    rng, shop = random.Random(seed), m.repository("shop")
    sizes = {"g": rng.randrange(1, 400), "": rng.randrange(1, 3000)}
    m.fill(sizes["g"], "{} " + rng.choice("x語") * rng.randrange(300))
    m.fill(sizes[""], "{} " + rng.choice("x語") * rng.randrange(300), cwd=shop)
    for room in (3000, rng.randrange(3000, 10_000), 10_000, 28_000):
        budget = rng.randrange(12, 97)
        memo.config(m.api(), [f"WAKE_LINES={budget}"])
        text = m("wake", "--bytes", room, cwd=shop)
        assert len(text.encode()) <= room and text.endswith("You are awake.\n")
        lines = [{"id": name} for name in ids(text)]
        assert len(lines) <= budget
        for prefix, size in sizes.items():
            assert positions(lines, prefix) == list(range(size))
            assert f"{prefix}{size - 1}" in ids(text) or budget < 40


@pytest.mark.parametrize("size", [64, 65, 1000, 1024])
@pytest.mark.parametrize("room", [600, 1500])
def test_a_tight_budget_still_reaches_the_newest_note(m, size, room):
    m.fill(size, "note {} " + "word " * 50)
    text = m("wake", "--bytes", room)
    assert len(text.encode()) <= room and f"note {size - 1} " in text


def test_with_default_settings_the_worst_wake_is_one_call(m):
    shop = m.repository("shop")
    for folder in (m.cwd, shop):
        m("note", "語" * 800, "--pin", cwd=folder)
        m.fill(500, "{} " + "🙂" * 270, cwd=folder)
    text = m("wake", cwd=shop)
    assert len(text.encode()) <= 28_000 and text.endswith("You are awake.\n")
    assert text.count("語" * 800) == 2 and {"g500", "500"} <= set(ids(text))


def test_a_larger_wake_is_paged_from_one_snapshot(m):
    m.fill(300, "note {} " + "word " * 50)
    m("config", "WAKE_LINES=300")
    pages = [m("wake")]
    while line := next_part(pages[-1]):
        m("note", f"written after part {len(pages)}")
        pages.append(m.shell(line).stdout)
    assert len(pages) > 2 and max(len(page.encode()) for page in pages) <= 28_000
    assert ids("".join(pages)) == [str(n) for n in range(300)]
    assert [page.endswith("You are awake.\n") for page in pages] == [False] * (
        len(pages) - 1
    ) + [True]


def test_the_next_part_of_a_projects_wake_runs_from_any_folder(m):
    shop = m.repository("shop")
    m.fill(7, cwd=shop)
    m("config", "PART_LINES=5")
    second = m.shell(next_part(m("wake", cwd=shop)), cwd=m.cwd).stdout
    assert re.findall(r"note \d", second) == ["note 4", "note 5", "note 6"]


def test_parts_as_optmem_spells_them(m):
    m.fill(7)
    m("config", "PART_LINES=5")
    assert ids(m("wake", 2, 6)) == ["4", "5"]
    assert "no part 9" in m.fails("wake", 9, 6)


def test_caches_change_no_answer(m):
    m.fill(300)
    m("note", "a correction", "--replaces", 5, "--pin")
    m.pay_naps()
    before = m("wake")
    m.drop_caches()
    assert m("wake") == before and m.pay_naps() == 0


def test_wake_is_current_when_no_state_can_be_kept(m, machine):
    m.fill(100)
    m.pay_naps()
    reader = machine("reader", memory=m.memory, init=False)
    (reader.home / ".memo").write_text("a file where the folder would be")
    assert reader("wake") == m("wake")


def test_config_sets_and_restores(m):
    defaults = m.json("config")["config"]
    assert (defaults["WAKE_LINES"], defaults["ENTRY_CHARS"], defaults["PROJECTS"]) == (
        96,
        280,
        "on",
    )
    m("config", "WAKE_LINES=300", "entry_chars=40")
    m("note", "x" * 50)
    assert len(m.json("wake")["lines"][0]["text"]) == 40
    m("config", "WAKE_LINES=", "ENTRY_CHARS=")
    assert m.json("config")["config"] == defaults


@pytest.mark.parametrize(
    "word",
    ["WAKE_LINES=0", "WAKE_LINES=many", "WAKE_LINES", "PROJECTS=maybe", "SIZE=3", "=3"],
)
def test_one_bad_setting_changes_none(m, word):
    m.fails("config", "ENTRY_CHARS=100", word)
    assert m.json("config")["config"]["ENTRY_CHARS"] == 280


def test_a_bad_line_in_the_config_file_is_reported_and_passed_over(m):
    m.fill(50)
    (m.memory / "config").write_bytes(
        b"\xef\xbb\xbfWAKE_LINES = 12 # few\r\nENTRY_CHARS = wide\r\n"
    )
    text = m("wake")
    assert "ENTRY_CHARS" in text and len(ids(text)) <= 12


@pytest.mark.parametrize("room", [400, 1000, 2000])
def test_a_small_channel_still_ends_with_the_newest_note(m, room):
    m.fill(1024, "note {} " + "with some more words " * 8)
    text = m("wake", "--bytes", room)
    assert len(text.encode()) <= room
    assert "#1023 2026-06-01 note 1023 " in text and text.startswith("#0-")


def test_a_wake_that_cannot_hold_the_pins_says_so_and_keeps_the_newest_note(m):
    for number in range(8):
        m("note", f"rule {number} " + "x" * 250, "--pin")
    m("note", "the newest")
    text = m("wake", "--bytes", 1000)
    assert (
        len(text.encode()) <= 1000
        and "did not fit" in text
        and "the newest" in text
        and "[pinned]" in text
    )


def test_a_part_counts_each_line_of_a_note(m):
    m("note", "Mend\nthe\ngate", "--todo")
    m.fill(6)
    m("config", "PART_LINES=5")
    assert m("wake").count("\n") == 5


def test_the_parts_of_a_wake_are_the_same_in_json(m):
    m.fill(60, "Fact {} about the shop and its many moving parts")
    m("config", "PART_CHARS=1000")
    first = m.json("wake")
    assert len(first["lines"]) == m("wake").count("\n") - 1 < 60
    second = m.shell(first["closing"][-1].partition("Run: ")[2]).stdout
    assert json.loads(second)["lines"][0]["id"] == str(len(first["lines"]))
