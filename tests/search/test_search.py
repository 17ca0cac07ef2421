"""Turns, ranked search, the timeline and the Python API."""

import datetime
import json
import shutil
import sqlite3

import pytest
from support import SAMPLES
from support.reading import hit_texts

import memo

TODAY = datetime.datetime.now(datetime.timezone.utc).date()
NOTES = [
    "Ledgerly is deployed with a blue-green switch",
    "Ada is allergic to peanuts",
    "The team meets at the café in Łódź",
    "Backoff lives in retryPolicy",
    "Set max_pool_size before the load test",
    "Invoices are built by src/billing/pdf_writer.py",
    "我们决定使用数据库保存订单",
    "東京のサーバーは毎晩再起動します",
    "We bought a second monitor",
    "RSA moduli are 2048 bits",
    "Nobody ships on Friday",
    "Python is held at 3.11.12",
]


def add(m, *rows):
    """Import turns, and notes written as `date text`."""
    rows = [
        {"time": row[:10], "text": row[11:]} if isinstance(row, str) else row
        for row in rows
    ]
    m("import", "-", stdin="\n".join(map(json.dumps, rows)))


def talk(*said, session="s1", day="2026-06-01"):
    """A conversation in which the user and the assistant take turns."""
    return [
        {
            "session": session,
            "turn": str(n),
            "time": f"{day}T09:{n:02}:00Z",
            "agent": "codex",
        }
        | {"role": "assistant" if n % 2 else "user", "text": text}
        for n, text in enumerate(said)
    ]


def ago(days):
    return TODAY - datetime.timedelta(days)


@pytest.fixture
def notes(m):
    memory = m.api()
    add(m, *[f"2026-06-01 {text}" for text in NOTES])
    return memory


# Turns


def test_a_turn_is_stored_once_and_takes_no_note_position(m):
    for _ in range(2):
        add(m, *talk(*[f"remark {n}" for n in range(20)]))
    (log,) = m.json("status")["logs"]
    assert (log["turns"], log["notes"], log["due"]) == (20, 0, 0)


def test_a_hit_says_who_said_it_when_and_where(m):
    add(m, *talk("Good morning", "My guess is a deadlock"))
    hit = m.json("search", "deadlock", "--role", "assistant")["hits"][0]
    facts = [hit[key] for key in ("kind", "role", "agent", "session", "turn", "time")]
    assert facts == ["turn", "assistant", "codex", "s1", "1", "2026-06-01T09:01:00Z"]
    assert "2026-06-01 Mon [assistant, codex session s1] My guess is a deadlock" in m(
        "search", "deadlock"
    )


def test_the_only_turn_that_holds_the_word_comes_before_its_neighbours(m):
    add(m, *talk("Good morning", "My guess is a deadlock", "Thanks"))
    assert hit_texts(m.json("search", "deadlock"))[0] == "My guess is a deadlock"


def test_a_long_turn_is_an_excerpt_that_zoom_opens(m):
    text = "filler " * 150_000 + "the walrus is the culprit" + " filler" * 100_000
    add(m, *talk(text))
    (hit,) = m.json("search", "walrus")["hits"]
    assert "walrus" in hit["text"] and len(hit["text"]) < 500
    assert m.json("zoom", hit["id"])["lines"][0]["text"] == text


def test_a_turn_past_two_mebibytes_is_refused(m):
    assert "KiB" in m.fails(
        "import", "-", stdin=json.dumps(talk("x" * (2 << 20) + "x")[0])
    )


def test_context_adds_the_neighbours_in_the_same_conversation(m):
    add(
        m,
        *talk("one", "two", "walrus", "four", "five"),
        *talk("other", "talk", session="s2"),
    )
    hit = m.json("search", "walrus", "--context", 1)["hits"][0]
    assert [near["text"] for near in hit["context"]] == ["two", "four"]
    assert [
        line["text"] for line in m.json("zoom", hit["id"], "--context", 1)["lines"]
    ] == ["two", "walrus", "four"]


def test_a_turn_is_scrubbed(m):
    secret = "ghp_" + "aB3d" * 9
    add(m, *talk(f"my walrus uses {secret}"))
    assert hit_texts(m.json("search", "walrus")) == ["my walrus uses [REDACTED]"]
    assert m.files_holding(secret) == []


def test_an_erased_turn_is_gone_and_does_not_come_back(m):
    turns = talk("the walrus sleeps")
    add(m, *turns)
    m("erase", m.json("search", "walrus")["hits"][0]["id"], "--yes")
    add(m, *turns)
    assert m.files_holding("walrus") == []
    assert (
        m.json("search", "walrus")["hits"] == m.json("timeline", "2026")["hits"] == []
    )


# Words


def test_search_finds_other_forms_of_a_word(notes):
    questions = {
        "How do we deploy ledgerly?": 0,
        "allergy": 1,
        "cafe": 2,
        "CAFÉ": 2,
        "retry policy": 3,
        "retry_policy": 3,
        "retrypolicy": 3,
        "maxPoolSize": 4,
        "pool": 4,
        "pdf_writer.py": 5,
        "billing": 5,
        "数据库": 6,
        "サーバー": 7,
        "what did we buy?": 8,
    }
    found = {
        question: hit_texts(memo.search(notes, question))[:1] for question in questions
    }
    assert found == {question: [NOTES[n]] for question, n in questions.items()}


@pytest.mark.parametrize("words", ["2048", "friday", "3.11.12"])
def test_a_word_that_looks_like_a_date_is_still_looked_for(notes, words):
    assert words in "".join(hit_texts(memo.search(notes, words))[:1]).lower()


def test_a_name_is_not_taken_for_a_month(m):
    add(
        m,
        f"{ago(7)} Sent the contract to Mary",
        f"{ago(7)} Sent the contract to Olga",
        "2026-03-05 Sent a contract",
    )
    assert (
        hit_texts(m.json("search", "Which contract was sent to Mary last week?"))[0]
        == "Sent the contract to Mary"
    )


def test_punctuation_is_never_syntax(notes):
    for shape in (
        '"{}',
        "{}*",
        "-{}",
        "NOT {}",
        "({} OR",
        "terms:{}",
        "^{}",
        "NEAR({})",
        "{}'; --",
        "{}\0\\",
    ):
        assert hit_texts(memo.search(notes, shape.format("peanuts"))) == [NOTES[1]], (
            shape
        )


def test_nothing_relevant_gives_no_hits(m, notes):
    m.fill(100, "Crate {} was weighed")
    for question in ("kubernetes", "what is it?", "?!"):
        assert hit_texts(memo.search(notes, question)) == [], question
    reply = m("search", "kubernetes")
    assert reply.startswith("No match.") and "synonyms" in reply


def test_a_hit_that_holds_little_of_the_question_is_marked_weak(m, notes):
    m.fill(100, "Crate {} was weighed")
    question = "Which violin concerto did the Prague orchestra team record?"
    assert [hit["weak"] for hit in m.json("search", question)["hits"]] == [True]
    reply = m("search", question)
    assert reply.startswith("No good match.") and "synonyms" in reply
    assert f"[weak] {NOTES[2]}" in reply
    reply = m("search", "Where does the team meet?")
    assert NOTES[2] in reply and "weak" not in reply and "synonyms" not in reply


def test_a_correction_outranks_what_it_replaced(m):
    m("note", "The queue runs on Redis")
    m("note", "The queue runs on NATS", "--replaces", 0)
    m("note", "Jobs go through Postgres now", "--replaces", 1)
    new, old = m.json("search", "redis")["hits"]
    assert (new["id"], old["id"], old["replaced_by"]) == ("2", "0", "2")


def test_an_expired_note_leaves_search(m):
    add(
        m,
        {
            "time": "2026-06-01T09:00:00Z",
            "text": "The walrus visits",
            "expires": "2026-06-02T09:00:00Z",
        },
    )
    m("note", "The walrus is back", "--expires", "1d")
    assert hit_texts(m.json("search", "walrus")) == ["The walrus is back"]


def test_recall_falls_back_on_search_and_says_so(m, notes):
    output = m("recall", "deploy ledgerly")
    assert "ranked search" in output and NOTES[0] in output
    assert m.json("recall", "deploy ledgerly")["hits"] == []
    assert NOTES[0] not in m("recall", "^deploy.*ledgerly")


# Dates and filters


def test_a_date_in_the_question_picks_among_equals(m):
    days = {
        "in March 2024": "2024-03-14",
        "on 7 May 2025": "2025-05-07",
        "yesterday": ago(1),
        "in 2023": "2023-08-01",
    }
    add(m, *[f"{day} Released build {n}" for n, day in enumerate(days.values())])
    for when, day in days.items():
        assert memo.search(m.api(), f"What was released {when}?")["hits"][0]["time"][
            :10
        ] == str(day), when


def test_filters(m):
    add(
        m,
        "2026-05-01 walrus in spring",
        "2026-07-01 walrus in summer",
        *talk("walrus asked", "walrus answered"),
    )

    def found(*options):
        return sorted(
            text.split()[-1] for text in hit_texts(m.json("search", "walrus", *options))
        )

    assert found("--since", "2026-06-01") == ["answered", "asked", "summer"]
    assert found("--until", "2026-05") == ["spring"]
    assert found("--since", "June 2026", "--until", "June 2026", "--role", "user") == [
        "asked"
    ]
    assert found("--role", "note") == ["spring", "summer"]
    assert len(found("--limit", 3)) == 3


def test_a_filter_reaches_past_a_crowd_of_newer_hits(m):
    add(m, "2020-01-01 walrus of old")
    m.fill(2000, "walrus {}")
    assert hit_texts(m.json("search", "walrus", "--until", "2020")) == ["walrus of old"]


@pytest.mark.parametrize(
    "option",
    ["--since=soon", "--until=2026-02-30", "--role=boss", "--limit=0", "--project=x"],
)
def test_a_bad_filter_is_an_error(m, option):
    m.fails("search", "walrus", option)


def test_other_projects_are_searched_on_request(m):
    shop, blog = m.repository("shop"), m.repository("blog")
    m("note", "The walrus sells shells", cwd=shop)
    nothing = m("search", "walrus", cwd=blog)
    assert "not searched" in nothing and "sells" not in nothing
    assert "#shop:0" in m.shell(nothing.partition("include them: ")[2]).stdout
    assert hit_texts(m.json("search", "walrus", "--project", "shop", cwd=blog)) == [
        "The walrus sells shells"
    ]


@pytest.mark.parametrize(
    "when, days",
    [
        ("2024-02-29", ["2024-02-29"]),
        ("Feb 29th, 2024", ["2024-02-29"]),
        ("29.02.2024", ["2024-02-29"]),
        ("February 2024", ["2024-02-01", "2024-02-29"]),
        ("2024-02-29..2024-03", ["2024-02-29", "2024-03-01"]),
        ("from 2023-12-31 to 2024-02-01", ["2023-12-31", "2024-02-01"]),
        ("until 2024-02-01", ["2023-12-31", "2024-02-01"]),
        ("2023", ["2023-12-31"]),
        ("since March 2024", ["2024-03-01", ago(20), ago(1)]),
        ("yesterday", [ago(1)]),
        ("20 days ago", [ago(20)]),
        ("", [ago(1)]),
    ],
)
def test_timeline_lists_a_period_in_order(m, when, days):
    add(
        m,
        *[
            f"{day} news"
            for day in (
                ago(1),
                "2024-03-01",
                "2023-12-31",
                "2024-02-29",
                "2024-02-01",
                ago(20),
            )
        ],
    )
    assert [hit["time"][:10] for hit in memo.timeline(m.api(), when)["hits"]] == list(
        map(str, days)
    )


def test_last_week_runs_from_monday_to_sunday(m):
    add(m, *[f"{ago(days)} news" for days in range(16)])
    days = [hit["time"][:10] for hit in m.json("timeline", "last", "week")["hits"]]
    assert days == [str(ago(TODAY.weekday() + 7 - n)) for n in range(7)]


def test_timeline_shows_a_conversation_by_its_opening(m):
    add(m, *talk("Why is the build slow?", "The cache is cold", "Thanks"))
    (hit,) = m.json("timeline", "2026-06-01")["hits"]
    assert (hit["text"], hit["turns"]) == ("Why is the build slow?", 3)


def test_timeline_says_what_it_left_out(m):
    m.fill(2100)
    assert "200 of 2,100" in m("timeline", "2026-06")
    assert len(m.json("timeline", "2026-06", "--limit", 0)["hits"]) == 2100


def test_timeline_refuses_what_is_no_date(m):
    for when in ("whenever", "2026-13-01", "03/04/2026"):
        with pytest.raises(memo.MemoError):
            memo.timeline(m.api(), when)


# The cache


def answers(m):
    questions = ("walrus", "walrus crate 7", "who fed the walrus in June 2026?")
    found = [
        memo.search(m.api(), question, context=1, limit=30) for question in questions
    ]
    return [*found, memo.timeline(m.api(), "2026")]


def test_deleting_the_cache_changes_no_answer(m):
    steps = [
        lambda: m.fill(30, "walrus crate {}"),
        lambda: add(
            m,
            *talk("Who fed the walrus?", "Ada did", "And the crate?", "It is empty")[
                2:
            ],
        ),
        lambda: add(m, *talk("Who fed the walrus?", "Ada did")),
        lambda: m("note", "crate 7 is for the seal", "--replaces", 7),
        lambda: m("erase", 3, "--yes"),
    ]
    for step in steps:
        step()
        caught_up = answers(m)
        m.drop_caches()
        assert answers(m) == caught_up


def test_search_follows_notes_that_a_sync_renumbered(machine):
    desk, laptop = machine("desk"), machine("laptop")
    desk.fill(3, "walrus crate {}")
    laptop.fill(1100, "seal pup {}", day="2025-01-01")
    add(desk, *talk("Who fed the walrus?"))
    add(laptop, *talk("Who fed the walrus?", "Ada fed the walrus"))
    answers(desk)
    shutil.copytree(laptop.memory, desk.memory, dirs_exist_ok=True)
    assert desk.json("search", "crate 2")["hits"][0]["id"] == "1102"
    caught_up = answers(desk)
    desk.drop_caches()
    assert answers(desk) == caught_up


@pytest.mark.parametrize("kept", [0, 100, 5000])
def test_a_damaged_cache_is_rebuilt(m, kept):
    m.fill(30, "walrus crate {}")
    before = answers(m)
    for path in filter(lambda path: path.is_file(), (m.state / "cache").rglob("*")):
        path.write_bytes(path.read_bytes()[:kept].ljust(path.stat().st_size, b"?"))
    assert answers(m) == before


def test_search_is_current_where_no_cache_can_be_written(m):
    m.fill(3, "walrus crate {}")
    m.drop_caches()
    (m.state / "cache").write_text("in the way")
    assert len(m.json("search", "walrus")["hits"]) == 3


def test_without_fts5_search_says_so_and_the_rest_works(m, monkeypatch):
    class Plain(sqlite3.Connection):
        def executescript(self, script):
            return super().executescript(script.replace("fts5", "absent"))

    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3,
        "connect",
        lambda *args, **options: connect(*args, **options, factory=Plain),
    )
    memory = m.api()
    memo.note(memory, "The walrus sleeps")
    with pytest.raises(memo.MemoError, match="FTS5"):
        memo.search(memory, "walrus")
    assert (
        hit_texts(memo.recall(memory, "walrus"))
        == hit_texts(memo.timeline(memory))
        == ["The walrus sleeps"]
    )
    assert hit_texts(memo.recall(memory, "seal")) == []
    assert not memo.doctor(memory)["problems"]


# The Python API


def test_the_api_answers_as_the_command_does_and_prints_nothing(m, capfd):
    memory = m.api()
    assert memo.note(memory, "The walrus sleeps", pin=True)["id"] == "0"
    assert [
        memo.keep(memory, talk("Where is the walrus?"))["added"] for _ in range(2)
    ] == [1, 0]
    for name, *words in (
        ["search", "walrus"],
        ["recall", "w.lrus"],
        ["timeline", "2026"],
        ["zoom", "0"],
        ["status"],
    ):
        assert getattr(memo, name)(memory, *words) == m.json(name, *words)
    assert capfd.readouterr() == ("", "")


def test_the_api_raises_and_prints_nothing(m, capfd):
    memory = m.api()
    for function, *arguments in [
        (memo.note, memory, ""),
        (memo.zoom, memory, "7"),
        (memo.recall, memory, "("),
        (memo.search, memory, " "),
        (memo.keep, memory, [{"role": "user", "text": "no session"}]),
        (memo.keep, memory, [{"session": "s", "role": "user"}]),
        (memo.wake, memo.Memory(str(m.home / "mistyped"), home=str(m.home))),
    ]:
        with pytest.raises(memo.MemoError):
            function(*arguments)
    assert capfd.readouterr() == ("", "")


def test_a_long_lived_memory_sees_what_others_write(m):
    memory = m.api()
    assert hit_texts(memo.search(memory, "walrus")) == []
    m("note", "The walrus sleeps")
    assert hit_texts(memo.search(memory, "walrus")) == ["The walrus sleeps"]


def test_the_api_is_documented():
    assert [name for name in memo.__all__ if not getattr(memo, name).__doc__] == []


@pytest.mark.parametrize(
    "question",
    ["What did we do on 2026-06-03?", "2026-06-03", "What did we do on 3 June 2026?"],
)
def test_a_question_that_is_only_a_date_finds_that_day(m, question):
    m("import", SAMPLES / "notes.txt")
    assert m.json("search", question)["hits"][0]["time"].startswith("2026-06-03")


# Finding more


@pytest.mark.parametrize(
    "word, text",
    [
        ("auth", "Authentication goes through Keycloak"),
        ("Datenbank", "Die Datenbanken laufen in Frankfurt"),
        ("сборка", "Время сборки выросло вдвое"),
    ],
)
def test_a_word_is_found_by_its_beginning(m, notes, word, text):
    m("note", text)
    m.fill(100, "Crate {} was weighed")
    (hit,) = m.json("search", word)["hits"]
    assert hit["text"] == text and "weak" not in hit


def test_the_word_itself_outranks_one_that_begins_with_it(m):
    add(m, "2026-06-01 The auth service is slow", "2026-06-02 The author is away")
    assert hit_texts(m.json("search", "auth"))[0] == "The auth service is slow"


@pytest.mark.parametrize("places", [(2, 3), (2, 4), (2, 6), (2, 6, 4), (6, 2, 4)])
def test_context_is_in_the_order_spoken_with_each_turn_once(m, places):
    said = [f"remark{n}" for n in range(9)]
    for rank, place in enumerate(places):
        said[place] = "filler " * 15 * rank + f"walrus {said[place]}"
    add(m, *talk(*said))
    words = "search", "walrus", "--context", 2, "--limit", len(places)
    hits = {text.split()[-1] for text in hit_texts(m.json(*words))}
    lines = [line for line in m(*words).splitlines() if "remark" in line]
    around = range(min(places) - 2, max(places) + 3)
    assert [line.split()[-1] for line in lines] == [f"remark{n}" for n in around]
    assert {line.split()[-1] for line in lines if line.startswith("> ")} == hits


def test_greetings_and_thanks_take_no_places(m):
    said = "Hi there!", "Hello!", "Where is the walrus?", "At the dock", "Thanks a lot!"
    add(m, *talk(*said))
    assert set(hit_texts(m.json("search", "walrus"))) == set(said[2:4])
    assert hit_texts(m.json("search", "thanks"))[0] == said[4]


@pytest.mark.parametrize("words", [["invoice", "hosting"], ["$212"]])
def test_recall_falls_back_to_a_search(m, notes, words):
    m("note", "The hosting invoice came to $212")
    reply = m("recall", *words)
    assert "ranked search" in reply and "came to $212" in reply


def test_what_was_i_working_on_gives_the_open_todos_first(m):
    for text in ("Finish the login form", "Rotate the keys"):
        m("note", text, "--todo")
    m.fill(20)
    m("forget", 1)
    reply = m.json("search", "What was I working on?")
    assert hit_texts(reply) == [
        "Finish the login form",
        "note 19",
        "note 18",
        "note 17",
    ]
    assert "[todo] Finish the login form" in m("search", "What was I working on")


def test_words_said_twice_with_no_time_are_two_turns(m):
    said = [{"session": "s", "role": "user", "text": "yes"}] * 2
    assert [memo.keep(m.api(), said)["added"] for _ in range(2)] == [2, 0]
    assert (
        m.json("import", "-", stdin="\n".join(map(json.dumps, said * 2)))["added"] == 2
    )


@pytest.mark.parametrize(
    ("word", "typed"),
    [("płatności", "platnosci"), ("đăng", "dang"), ("Işık", "ışık"), ("Øl", "ol")],
)
def test_a_letter_with_a_stroke_is_found_without_it(m, word, typed):
    m("note", f"Zebra {word} zebra")
    assert word in m("search", typed)


@pytest.mark.parametrize("name", ["C++", "c++", "C#", "F#"])
def test_a_language_with_signs_in_its_name_is_told_from_the_others(m, name):
    notes = [f"The {each} part is slow" for each in ("C++", "F#", "C#", "C", "F")]
    add(m, *(f"2026-06-01 {note}" for note in notes))
    assert m.json("search", name)["hits"][0]["text"].lower().split()[1] == name.lower()


def test_the_speaker_that_a_question_names_comes_first(m):
    for name, food in [("Ada", "figs"), ("Bob", "plums")]:
        add(m, talk(f"I like to eat {food}", session=name)[0] | {"speaker": name})
    for name in ("Ada", "Bob"):
        hits = m.json("search", f"what does {name} like to eat?")["hits"]
        assert hits[0]["speaker"] == name


def test_a_note_about_a_speaker_counts_as_theirs(m):
    add(m, talk("Good morning")[0] | {"speaker": "Ada"})
    add(m, "2026-06-01 Cook says Ada eats figs", "2026-06-02 Cook says Bob eats plums")
    hits = hit_texts(m.json("search", "what does Ada eat?"))
    assert hits == ["Cook says Ada eats figs", "Cook says Bob eats plums"]


def test_a_question_that_asks_when_prefers_a_word_of_time(m):
    dated, plain = "we moved the server yesterday", "we moved the server upstairs"
    add(m, f"2026-06-01 {dated}", f"2026-06-02 {plain}")
    assert hit_texts(m.json("search", "why did we move the server?"))[0] == plain
    assert hit_texts(m.json("search", "when did we move the server?"))[0] == dated


def test_two_conversations_that_the_index_would_number_alike_stay_apart(m):
    seen = {}
    for second in map(str, range(1 << 17)):
        if (first := seen.setdefault(memo.checksum(second)[:4], second)) != second:
            break
    add(m, *talk("Where is the walrus?", "On the ice.", session=first))
    add(m, *talk("Where is the camel?", "In the sand.", session=second))
    for word, answer in [("walrus", "On the ice."), ("camel", "In the sand.")]:
        assert hit_texts(m.json("search", word)) == [f"Where is the {word}?", answer]
