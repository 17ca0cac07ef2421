"""Two corrections of one note are both shown, and marked, until one is retired."""

import pytest
from support.branching import new_shop, said, session, sync

RIVALS = [
    "#1 [conflicts with #2] The limit is 200",
    "#2 [conflicts with #1] The limit is 500",
]


def correct(m, limit, name, id=0):
    return m("note", f"The limit is {limit}", "--replaces", id, env=session(name))


@pytest.fixture
def woken(m):
    """Two conversations that know one note."""
    m("note", "The limit is 100")
    for name in ("ada", "bob"):
        m("wake", env=session(name))
    return m


@pytest.fixture
def rivals(woken):
    correct(woken, 200, "ada")
    correct(woken, 500, "bob")
    return woken


def test_a_correction_that_has_not_seen_another_conflicts_with_it(woken):
    assert "conflicts" not in correct(woken, 200, "ada")
    reply = correct(woken, 500, "bob")
    assert "conflicts with #1" in reply and "The limit is 200" in reply
    assert said(woken("wake")) == RIVALS
    assert [line["conflicts"] for line in woken.json("wake")["lines"]] == [["2"], ["1"]]


@pytest.mark.parametrize("words", ["recall limit", "search limit"])
def test_a_search_marks_both(rivals, words):
    rivals.drop_caches()
    assert set(RIVALS) <= set(said(rivals(*words.split())))


@pytest.mark.parametrize("second", ["ada", "bob"])
def test_one_that_has_seen_the_other_replaces_it(woken, second):
    correct(woken, 200, "ada")
    woken("wake", env=session("bob"))
    correct(woken, 500, second)
    assert said(woken("wake")) == ["#2 The limit is 500"]


@pytest.mark.parametrize(
    ("words", "left"),
    [
        ("forget 1", "#2 The limit is 500"),
        ("forget 2", "#1 The limit is 200"),
        ("forget 1 --replaced-by 2", "#2 The limit is 500"),
        ("erase 2 --yes", "#1 The limit is 200"),
        ("note 300 --replaces 1 --replaces 2", "#3 300"),
    ],
)
def test_the_tags_go_when_one_is_retired(rivals, words, left):
    rivals(*words.split())
    assert said(rivals("wake")) == [left]


def test_a_correction_of_one_rival_takes_its_place(rivals):
    correct(rivals, 250, "ada", id=1)
    assert said(rivals("wake")) == [
        "#2 [conflicts with #3] The limit is 500",
        "#3 [conflicts with #2] The limit is 250",
    ]


def test_both_rivals_of_a_pin_are_pinned(rivals):
    rivals("pin", 1)
    rivals("note", "--pin", "Rule")
    for name in ("ada", "bob"):
        rivals("wake", env=session(name))
    for name in ("ada", "bob"):
        rivals("note", f"Rule of {name}", "--replaces", 3, env=session(name))
    pins = [line["text"] for line in rivals.json("pin")["lines"]]
    assert pins == ["The limit is 200", "Rule of ada", "Rule of bob"]


def test_a_nap_is_shown_both(rivals):
    rivals.fill(5)
    asked = "\n".join(said(rivals("nap", "--every")))
    assert all(line in asked for line in RIVALS) and "or a conflict" in asked


def test_an_older_summary_has_both_beside_it(woken):
    woken.fill(15)
    woken.pay_naps()
    correct(woken, 200, "ada")
    correct(woken, 500, "bob")
    line = said(woken("zoom", "0-15"))[0]
    assert "#16, which conflicts with #17: The limit is 200]" in line
    assert "#17, which conflicts with #16: The limit is 500]" in line


def test_corrections_on_two_machines_conflict(m, machine):
    m("note", "The limit is 100")
    other = machine("other")
    sync(m.memory, other.memory)
    m("note", "The limit is 200", "--replaces", 0)
    other("note", "The limit is 500", "--replaces", 0)
    sync(m.memory, other.memory)
    assert m("wake") == other("wake")
    assert [line["conflicts"] for line in m.json("wake")["lines"]] == [["2"], ["1"]]


def test_corrections_on_two_branches_conflict_once_both_are_merged(m):
    shop = new_shop(m)
    shop.correct_on("one", "The limit is 200")
    shop.correct_on("two", "The limit is 500")
    for branch in ("one", "two"):
        shop.merge("--squash", branch)
    assert shop.wake() == RIVALS


def test_corrections_in_two_pull_requests_to_a_team_log_conflict(m):
    shop = new_shop(m)
    shop("share")
    shop("note", "--team", "The limit is 100")
    for branch, limit in ("main", 0), ("one", 200), ("two", 500):
        if limit:
            shop.git("checkout", "-b", branch, "main")
            shop("wake")
            shop("note", "--team", f"The limit is {limit}", "--replaces", "team:0")
        shop.git("add", "--all")
        shop.git("commit", "-m", "Work")
    shop.git("merge", "--no-edit", "one")
    rivals = [line.get("conflicts") for line in shop.json("wake")["lines"]]
    assert rivals == [["team:2"], ["team:1"], None]
