"""A summary is read on every branch, and does not outlast the verdict on one."""

import pytest
from support.branching import new_shop, said, summarise

OPEN = "Port 5433, but 5544 on feat"


@pytest.fixture
def shop(m):
    m("config", "WAKE_LINES=4")
    return new_shop(m)


def fill(shop, count):
    shop.m.fill(count, f"one of {count}, number {{}}", cwd=shop.folder)


def first_line(shop):
    return next(line for line in shop.wake() if line.startswith("#0"))


def request(shop):
    return "\n".join(said(shop("nap", "--every")))


def end(shop, how):
    if how == "merge":
        shop.merge("--squash")
    else:
        shop("settle", how, 0)


@pytest.mark.parametrize("where", ["feat", "main"])
def test_a_request_shows_the_branch(shop, where):
    shop.correct_on("feat")
    fill(shop, 6)
    shop.git("checkout", where)
    asked = request(shop)
    assert "Port 5433 (On branch feat: Port 5544)" in asked
    assert "#1 [on branch feat] Port 5544" in asked
    assert "Where a line names a branch" in asked and "Now:" not in asked


def test_a_request_on_the_branch_shows_what_it_has_forgotten_and_noted(shop):
    shop.git("checkout", "-b", "feat")
    shop("forget", 0)
    shop("note", "Sessions are in Redis")
    fill(shop, 6)
    assert "#0 [forgotten on branch feat] Port 5433" in request(shop)
    assert "#1 [on branch feat] Sessions are in Redis" in request(shop)


def test_a_request_to_redo_an_older_summary_shows_the_branch(shop):
    fill(shop, 7)
    summarise(shop, "Port 5433")
    shop.git("checkout", "-b", "feat")
    fill(shop, 8)
    shop("note", "Port 5544", "--replaces", 0)
    assert "Port 5433 (On branch feat: Port 5544)" in request(shop)


def test_an_older_summary_has_the_change_beside_it(shop):
    fill(shop, 15)
    summarise(shop, "Port 5433")
    shop.correct_on("feat")
    assert first_line(shop).endswith(
        "[#0 is replaced by #16 on branch feat: Port 5544]"
    )
    shop.git("checkout", "feat")
    assert first_line(shop).endswith("by #16. No longer true: Port 5433]")
    shop.git("checkout", "main")
    shop.merge("--squash")
    assert first_line(shop).endswith("by #16. No longer true: Port 5433]")


def test_an_older_summary_says_what_a_branch_has_forgotten(shop):
    fill(shop, 15)
    summarise(shop, "Port 5433")
    shop.git("checkout", "-b", "feat")
    shop("forget", 0)
    shop.git("checkout", "main")
    assert "[#0 is no longer true on branch feat: Port 5433]" in first_line(shop)


@pytest.mark.parametrize("how", ["merge", "keep", "undo"])
def test_a_summary_of_an_open_change_is_asked_for_again(shop, how):
    shop.correct_on("feat")
    fill(shop, 14)
    summarise(shop, OPEN)
    assert first_line(shop).endswith(OPEN)
    end(shop, how)
    assert OPEN not in first_line(shop)
    shop.m.drop_caches()
    assert OPEN not in first_line(shop)
    asked = request(shop)
    assert "on branch" not in asked.lower()
    assert ("#0 Port 5433" in asked) == (how == "undo")
    assert ("#1 Port 5544" in asked) == (how != "undo")
    assert summarise(shop, "Settled") == ["0-7", "0-15"]
    assert first_line(shop).endswith("Settled")


def test_a_summary_of_a_branchs_own_note_is_asked_for_again(shop):
    shop.git("checkout", "-b", "feat")
    shop("note", "Sessions are in Redis")
    shop.commit("work")
    fill(shop, 6)
    summarise(shop, "Redis on feat")
    shop.git("checkout", "main")
    shop.merge("--squash")
    assert "#1 Sessions are in Redis" in request(shop)


def test_an_excerpt_calls_neither_value_true(shop):
    fill(shop, 14)
    shop.correct_on("feat")
    fill(shop, 48)
    lines = [line for line in shop.wake() if "[excerpt]" in line]
    assert lines[0].startswith("#0-")
    assert [line for line in lines if "Port" in line and "feat" not in line] == []


@pytest.fixture
def twice(shop):
    """The port was corrected on main in #8, and that on feat in #16."""
    fill(shop, 7)
    summarise(shop, "Port 5433")
    shop("note", "Port 5500", "--replaces", 0)
    shop.m.fill(7, "later {}", cwd=shop.folder)
    shop.correct_on("feat", replaces=8)
    return shop


def test_a_request_that_quotes_a_correction_shows_its_branch(twice):
    twice("forget", "0-7")
    (line,) = [line for line in said(twice("nap")) if line.strip().startswith("#0 ")]
    assert "Port 5500" in line and "feat" in line


def test_a_correction_beside_a_summary_shows_its_branch(twice):
    (line,) = [line for line in said(twice("zoom", "0-15")) if line.startswith("#0-7")]
    assert "Port 5500" in line and "feat" in line


@pytest.mark.parametrize("verdict", ["keep", "undo"])
def test_a_summary_that_quotes_an_open_change_is_asked_for_again(twice, verdict):
    twice("forget", "0-7")
    summarise(twice, "Port 5500, but 5544 on feat")
    twice("settle", verdict, 16)
    assert "on feat" not in twice("zoom", "0-15")


def test_a_quoted_note_that_is_forgotten_after_a_verdict_leaves_the_excerpts(twice):
    twice("settle", "undo", 16)
    twice("forget", "0-7")
    twice("nap", twice.json("nap")["due"][0]["id"], "Port 5500")
    twice("forget", 8)
    fill(twice, 15)
    line = said(twice("zoom", "0-31"))[0]
    assert line.startswith("#0-15 [excerpt]") and "5500" not in line


def test_what_a_verdict_leaves_of_the_summaries_does_not_depend_on_a_cache(shop):
    fill(shop, 127)
    summarise(shop, "Port 5433")
    shop.correct_on("feat")
    summarise(shop, OPEN)
    shop.m.drop_caches()
    assert OPEN in first_line(shop)
    shop.merge("--squash")
    wake = shop.wake()
    shop.m.drop_caches()
    assert shop.wake() == wake
