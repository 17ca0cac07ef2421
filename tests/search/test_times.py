"""Things are ordered by when they happened, and a date means what it says."""

import datetime
import json
import re

import pytest
from support.branching import run_first

import memo

WORDS = ["alder", "birch", "cedar", "dogwood"]
# Each is in order of instant and on one day, but not in order as text.
CLOCKS = {
    "daylight saving ends": [
        "02:40+02:00",
        "02:50+02:00",
        "02:10+01:00",
        "02:20+01:00",
    ],
    "a flight west": ["18:00+09:00", "10:00Z", "16:45+05:30", "05:00-07:00"],
}
DAY = "2025-10-26"


@pytest.fixture(params=CLOCKS)
def notes(request):
    times = [f"{DAY}T{clock[:5]}:00{clock[5:]}" for clock in CLOCKS[request.param]]
    return [{"time": when, "text": word} for when, word in zip(times, WORDS)]


@pytest.fixture
def turns(notes):
    roles = ["user", "assistant"] * 2
    return [{**row, "session": "s1", "role": role} for row, role in zip(notes, roles)]


def load(m, rows):
    m("import", "-", stdin="".join(json.dumps(row) + "\n" for row in rows))


def shuffled(rows):
    return [rows[n] for n in (2, 0, 3, 1)]


def order(text):
    """The words in the order in which a text last has them."""
    return sorted((word for word in WORDS if word in text), key=text.rindex)


def found(m, word, *options):
    hits = m.json("search", word, *options)["hits"]
    return next(hit for hit in hits if hit["text"] == word)


def exported(m, kind):
    """The files of an export that have all of WORDS."""
    (folder := m.home / "exports").mkdir()
    m("export", "--format", kind, folder / "out")
    paths = [path for path in folder.rglob("*") if path.is_file()]
    texts = [path.read_text("utf-8") for path in paths]
    return [text for text in texts if len(order(text)) == len(WORDS)]


def test_an_import_numbers_notes_by_instant(m, notes):
    load(m, shuffled(notes))
    assert [line["text"] for line in m.json("wake")["lines"]] == WORDS
    load(m, notes)
    assert len(m.json("wake")["lines"]) == 4


def test_a_timeline_orders_notes_that_came_separately(m, notes):
    for row in shuffled(notes):
        load(m, [row])
    assert order(m("timeline", DAY)) == WORDS


def test_a_timelines_limit_keeps_the_latest(m, notes):
    load(m, notes)
    assert order(m("timeline", DAY, "--limit", 2)) == WORDS[2:]


def test_a_timeline_orders_conversations_among_notes(m, notes):
    for n in (0, 2):
        notes[n] |= {"session": f"s{n}", "role": "user"}
    load(m, shuffled(notes))
    assert order(m("timeline", DAY)) == WORDS


def test_a_timeline_opens_a_conversation_with_its_first_question(m, turns):
    load(m, shuffled(turns))
    assert order(m("timeline", DAY)) == ["alder"]


def test_notes_written_in_two_zones(m):
    m("note", "alder", env={"TZ": "JST-9"})
    m("note", "birch", env={"TZ": "PST8"})
    assert order(m("timeline", "2020-01-01..2099-01-01")) == ["alder", "birch"]


@pytest.mark.parametrize("together", [True, False], ids=["one import", "one by one"])
def test_an_answer_follows_its_question_in_zoom(m, turns, together):
    for rows in [shuffled(turns)] if together else [[row] for row in turns]:
        load(m, rows)
    hit = found(m, "birch")
    assert order(m("zoom", hit["id"], "--context", 1)) == WORDS[:3]
    assert order(m("zoom", hit["id"], "--context", 3)) == WORDS


def test_an_answer_follows_its_question_in_search(m, turns):
    load(m, shuffled(turns))
    for word, around in ("birch", ["alder", "cedar"]), ("cedar", ["birch", "dogwood"]):
        hit = found(m, word, "--context", 1)
        assert [line["text"] for line in hit["context"]] == around


@pytest.mark.parametrize("kind", ["jsonl", "html", "markdown"])
@pytest.mark.parametrize("what", ["notes", "turns"])
def test_an_export_is_in_order(m, notes, turns, what, kind):
    load(m, shuffled(notes if what == "notes" else turns))
    pages = exported(m, kind)
    assert pages and all(order(page) == WORDS for page in pages)


def test_a_note_leads_to_the_question_that_came_before_it(m, turns):
    load(m, [*turns, {"time": turns[3]["time"], "text": "Noted", "session": "s1"}])
    (name,) = re.findall(r"\bt[0-9a-f]{12}\b", m("zoom", 0))
    assert order(m("zoom", name)) == ["cedar"]


# Dates


@pytest.mark.parametrize(
    "when", ["Feb 30", "30 February 2026", "April 31", "Feb 29 2026", "2026-02-30"]
)
def test_a_day_that_does_not_exist_is_an_error(m, when):
    m.fill(1, day="2026-02-28")
    m.fails("timeline", when)
    m.fails("search", "note", "--since", when)


def test_the_last_day_of_a_month_exists(m):
    m.fill(1, "alder", day="2024-02-29")
    m.fill(1, "birch", day="2026-02-28")
    assert order(m("timeline", "Feb 29 2024")) == ["alder"]
    assert order(m("timeline", "28 February 2026")) == ["birch"]


def test_a_question_may_name_a_day_that_does_not_exist(m):
    m("note", "The date parser crashes on Feb 30")
    assert "date parser" in m("search", "why does the parser crash on Feb 30?")


@pytest.mark.parametrize("when", ["until May", "until may", "until June"])
def test_until_a_month(m, when):
    m.fill(1, "alder", day="2001-01-01")
    m.fill(1, "birch", day="2099-01-01")
    assert order(m("timeline", when)) == ["alder"]


def test_until_a_month_takes_in_its_last_day(m):
    m.fill(1, "alder", day="2025-05-31")
    m.fill(1, "birch", day="2025-06-01")
    assert order(m("timeline", "until May 2025")) == ["alder"]


def test_since_and_until_together_are_a_range(m):
    days = ["2026-04-30", "2026-05-01", "2026-06-01", "2026-06-02"]
    load(m, [{"time": day, "text": word} for day, word in zip(days, WORDS)])
    output = m("timeline", "since 2026-05-01 until 2026-06-01")
    assert order(output) == ["birch", "cedar"]


@pytest.mark.parametrize("text", ["monday..friday", "Monday to Friday"])
def test_a_range_of_weekdays_ends_after_it_starts(text):
    first, last = map(datetime.date.fromordinal, memo.period_of(text))
    assert (first.weekday(), (last - first).days) == (0, 4)
    assert 0 <= (datetime.date.today() - first).days < 7


def test_29_february_with_no_year_is_the_last_one():
    first, last = map(datetime.date.fromordinal, memo.period_of("29 February"))
    assert first == last and (first.month, first.day) == (2, 29)
    assert -29 < (datetime.date.today() - first).days < 4 * 366


def test_a_day_may_be_eight_digits(m):
    days = ["2026-01-06", "2026-06-01", "2026-06-02"]
    load(m, [{"time": day, "text": word} for day, word in zip(days, WORDS)])
    assert order(m("timeline", "20260601")) == ["birch"]
    m.fails("timeline", "20260230")


@pytest.mark.parametrize(
    "when, first, last",
    [
        ("this month", "2024-01-01", "2024-01-31"),
        ("last month", "2023-12-01", "2023-12-31"),
        ("13 months ago", "2022-12-01", "2022-12-31"),
        ("last year", "2023-01-01", "2023-12-31"),
        ("two years ago", "2022-01-01", "2022-12-31"),
    ],
)
def test_a_month_or_a_year_counted_from_today_is_the_calendars(m, when, first, last):
    first, last = map(datetime.date.fromisoformat, (first, last))
    day = datetime.timedelta(1)
    days = [first - day, first, last, last + day]
    load(m, [{"time": str(day), "text": word} for day, word in zip(days, WORDS)])
    now = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.timezone.utc).timestamp()
    run_first(
        m,
        f"time.time = lambda: {now}\n"
        f"time.localtime = lambda at=None, real=time.localtime: real(at or {now})",
    )
    assert order(m("timeline", when)) == ["birch", "cedar"]
