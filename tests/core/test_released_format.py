"""A memory that memo 0.1.0 wrote opens whole. Never regenerate the sample.

Two writers made it. In the global log, 13 and 14 were adopted after a fork, and 20 is
still loose after another. The shop has two logs, which an alias joins. export.jsonl is
what the release exported from it.
"""

import pytest
from support.releases import Release, rows_of

RELEASE = Release("0.1.0")
SAMPLE = RELEASE.sample
BLANKED = ["zanzibar", "marzipan"]  # a note and a turn
NOT_YET_BLANKED = ["quokka", "tangerine"]  # the same, erased by the other writer
PINS = [
    "Never deploy on a Friday.",
    "Backups run at midnight.",
    "Alerts go to the pager.",
    "The shop indents with tabs.",
]


@pytest.fixture
def m(machine):
    return RELEASE.restore(machine("home", init=False))


@pytest.fixture
def shop(m):
    return m.repository("checkout", "git@example.com:team/shop.git")


def changed_texts(m):
    return [row["text"] for row in RELEASE.changed_rows(m("export"))]


def id_of(m, text):
    (hit,) = m.json("recall", text)["hits"]
    return hit["id"]


def pins(m, shop):
    lines = m.json("wake", cwd=shop)["lines"]
    return sorted(line["text"] for line in lines if line.get("pinned"))


def test_every_row_is_exported_as_the_release_exported_it(m):
    assert len(RELEASE.rows()) == 34
    assert changed_texts(m) == []
    assert changed_texts(m) == []  # now from the caches


def test_wake_obeys_the_marks(m, shop):
    assert pins(m, shop) == sorted(PINS)
    wake = m("wake", cwd=shop)
    assert "[until 2999-01-01] The old API is frozen." in wake
    assert "The build farm is down" not in wake
    assert "port 5434" in wake
    assert all("replaced" in line for line in wake.splitlines() if "5433" in line)
    assert "[derived] Orders are queued in Postgres." in wake


def test_a_short_wake_shows_the_summaries_that_were_not_forgotten(m):
    m("config", "WAKE_LINES=12")
    wake = m("wake")
    assert "Rules for deploys and reviews, and a checklist." in wake
    assert "Five crates shipped; backups and logs." in wake
    assert "A poor summary" not in wake
    assert m.json("nap", "--every")["due"] == []


def test_zoom_gives_each_writers_long_note_whole(m):
    long = [row for row in RELEASE.rows() if len(row["text"]) > 400]
    assert len(long) == 2
    for row in long:
        assert m.json("zoom", row["id"])["lines"][0]["text"] == row["text"]


def test_search_finds_a_turn(m, shop):
    hits = m.json("search", "broker", cwd=shop)["hits"]
    turns = [hit["text"] for hit in hits if hit["kind"] == "turn"]
    assert "Which broker should carry the orders?" in turns


def test_a_derived_note_leads_to_its_conversation(m, shop):
    (hit,) = m.json("recall", "Orders are queued", cwd=shop)["hits"]
    line = m("zoom", hit["id"], cwd=shop).partition("Its conversation: ")[2]
    assert "Postgres can carry them." in m.shell(line).stdout


def test_delegate_has_nothing_to_ask_about_the_conversations(m, shop):
    m.pay_naps(cwd=shop)
    asked = m.home / "asked"
    model = ["sh", "-c", 'cat >> "$0"; echo NONE', asked]
    assert m.json("delegate", *model, cwd=shop)["added"] == 0
    requests = asked.read_text("utf-8")  # only for the notes that are outdated
    assert requests.count("Use no tools.") == requests.count("has made untrue")
    assert m.json("delegate", "false", cwd=shop)["added"] == 0


def test_erased_text_shows_nowhere(m, shop):
    assert all(m.files_holding(word) for word in NOT_YET_BLANKED)
    m("export", "--format", "html", m.cwd / "memory.html")
    shown = (m.cwd / "memory.html").read_text(encoding="utf-8")
    for words in (
        ["wake"],
        ["wake", "--bytes", 1500],
        ["nap", "--every"],
        ["export"],
        ["recall", ".", "--all"],
        ["timeline", "--all"],
        ["zoom", "g6"],
        ["zoom", "g0-15"],
        ["zoom", "shop-42d3d2b0:1"],
        ["zoom", "shop-42d3d2b0:0-7"],
        ["search", "nothing needs doing", "--context", 5],
    ):
        shown += m(*words, cwd=shop)
    for word in BLANKED + NOT_YET_BLANKED:
        assert word not in shown
        assert m.json("search", word, "--all")["hits"] == []


def test_the_alias_joins_the_two_logs_of_the_shop(m, shop):
    texts = [hit["text"] for hit in m.json("recall", "The shop", cwd=shop)["hits"]]
    assert sorted(texts) == ["The shop indents with tabs.", "The shop opens at nine."]


def test_doctor_finds_no_damage(m):
    report = m("doctor")
    assert "Checked 3 logs: no damage." in report and "lost" not in report


def test_writing_keeps_the_rest(m, shop):
    m("note", "A new rule.")
    m("note", "The shop closes at five.", cwd=shop)
    assert id_of(m, "A new rule") == "21"
    assert changed_texts(m) == []

    m("note", "Pallet 0 was sent back.", "--replaces", id_of(m, "Pallet 0"))
    m("erase", id_of(m, "Pallet 1"), "--yes")
    m.drop_caches()
    assert changed_texts(m) == ["Pallet 1 arrived."]
    today = {row.get("text"): row for row in rows_of(m("export"))}
    correction = today["Pallet 0 was sent back."]
    assert today["Pallet 0 arrived."]["replaced_by"] == correction["key"]
    assert "Pallet 1 arrived." not in today
    assert pins(m, shop) == sorted(PINS)
    m("doctor")
    for path in (SAMPLE / "memory").glob("*/*.txt"):  # other writers' files
        copy = m.memory / path.relative_to(SAMPLE / "memory")
        assert copy.read_bytes() == path.read_bytes()
