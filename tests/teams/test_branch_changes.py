"""A change that is made on a branch shows beside the old value, until it is settled."""

import json

import pytest
from support.branching import BOTH, NEW, OLD, QUESTION, let_days_pass, new_shop, said


@pytest.fixture
def shop(m):
    """On main, whose #0 was replaced by #1 on feat."""
    shop = new_shop(m)
    shop.correct_on("feat")
    return shop


def drop(shop, branch="feat"):
    shop.git("branch", "-D", branch)


# While the branch is open


def test_the_branch_has_the_new_value_and_the_others_have_both(shop):
    assert shop.wake() == BOTH
    old, new = shop.json("wake")["lines"]
    assert (old["changed_on"], new["branch"]) == ({"feat": "1"}, "feat")
    assert "replaced_by" not in old
    shop.git("checkout", "-b", "other")
    assert shop.wake() == BOTH
    shop.git("checkout", "feat")
    assert shop.wake() == NEW


@pytest.mark.parametrize("words", ["recall Port", "search port"])
def test_a_search_has_both(shop, words):
    assert set(BOTH) <= set(said(shop(*words.split())))


def test_a_fact_that_is_not_about_the_code_is_treated_alike(shop):
    shop("note", "Releases are on Friday")
    shop.git("checkout", "feat")
    shop("note", "Releases moved to Tuesday", "--replaces", 2)
    shop.git("checkout", "main")
    assert shop.wake()[2:] == [
        "#2 [replaced by #3 on branch feat] Releases are on Friday",
        "#3 [on branch feat] Releases moved to Tuesday",
    ]


@pytest.mark.parametrize("named", [0, 1])
def test_a_second_correction_leaves_the_old_value_on_main(shop, named):
    shop.git("checkout", "feat")
    shop("note", "Port 5655", "--replaces", named)
    assert shop.wake() == ["#2 Port 5655"]
    shop.git("checkout", "main")
    assert shop.wake() == [
        "#0 [replaced by #2 on branch feat] Port 5433",
        "#2 [on branch feat] Port 5655",
    ]
    shop.merge("--squash")
    assert shop.wake() == ["#2 Port 5655"]


def test_forgetting_the_correction_leaves_the_old_value_on_main(shop):
    shop.git("checkout", "feat")
    shop("forget", 1)
    assert "Port" not in shop("wake")
    shop.git("checkout", "main")
    assert shop.wake() == ["#0 [forgotten on branch feat] Port 5433"]


@pytest.mark.parametrize("end", ["merge", "keep", "undo"])
def test_what_a_branch_forgets_stays_on_main_until_the_verdict(m, end):
    shop = new_shop(m)
    shop.git("checkout", "-b", "feat")
    shop("forget", 0)
    shop.commit("work")
    assert "Port" not in shop("wake")
    shop.git("checkout", "main")
    assert shop.wake() == ["#0 [forgotten on branch feat] Port 5433"]
    assert shop.json("wake")["lines"][0]["changed_on"] == {"feat": ""}
    if end == "merge":
        shop.merge("--squash")
    drop(shop)
    if end != "merge":
        shop.answer(end)
    assert shop.wake() == (OLD if end == "undo" else [])


def test_both_values_of_a_pin_are_pinned(shop):
    shop("pin", 0)
    assert [line["text"] for line in shop.json("pin")["lines"]] == [
        "Port 5433",
        "Port 5544",
    ]
    shop.git("checkout", "feat")
    assert shop.wake() == ["#1 [pinned] Port 5544"]


def test_two_branches_each_have_their_own_value(shop):
    shop.correct_on("fix", "Port 6000")
    old = shop.json("wake")["lines"][0]
    assert old["changed_on"] == {"feat": "1", "fix": "2"}
    shop.git("checkout", "fix")
    assert "5433" not in shop("wake") and "[on branch fix]" not in shop("wake")
    assert "[on branch feat]" in shop("wake")


def test_a_global_note_is_corrected_at_once(shop):
    shop("note", "--global", "I use vim")
    shop.git("checkout", "feat")
    shop("note", "I use helix", "--replaces", "g0")
    shop.git("checkout", "main")
    assert shop.wake() == ["#g1 I use helix", *BOTH]


@pytest.mark.parametrize("days", [31, 400])
@pytest.mark.parametrize("is_dropped", [False, True])
def test_time_changes_nothing(m, shop, days, is_dropped):
    shop("note", "The walrus visits", "--expires", "30d")
    if is_dropped:
        drop(shop)
    let_days_pass(m, days)
    wake = shop.wake()
    assert wake[-2:] == BOTH and "walrus" not in str(wake)
    assert (QUESTION in wake[0]) == is_dropped


# When it is gone


@pytest.mark.parametrize(("verdict", "then"), [("keep", NEW), ("undo", OLD)])
def test_the_wake_asks_in_one_line_and_its_commands_work(shop, verdict, then):
    drop(shop)
    question, *notes = shop.wake()
    assert f"{QUESTION}: #1 on feat." in question and notes == BOTH
    assert then[0].partition(" ")[2] in shop.answer(verdict)
    assert shop.wake() == then
    shop.m.drop_caches()
    shop.git("checkout", "-b", "later")
    assert shop.wake() == then


def test_each_note_has_its_own_verdict_and_a_dead_end_stays(shop):
    shop("note", "Releases are on Friday")
    shop.git("checkout", "feat")
    shop("note", "Releases moved to Tuesday", "--replaces", 2)
    shop("note", "Dead end: Bun breaks Prisma")
    shop.git("checkout", "main")
    drop(shop)
    assert ": #3 #1 on feat." in shop.wake()[0]
    shop("settle", "keep", 3)
    assert ": #1 on feat." in shop.wake()[0]
    shop("settle", "undo", 1)
    assert shop.wake() == [
        *OLD,
        "#3 Releases moved to Tuesday",
        "#4 [on branch feat] Dead end: Bun breaks Prisma",
    ]


def test_a_branch_that_corrected_nothing_brings_no_question(m):
    shop = new_shop(m)
    shop.git("checkout", "-b", "bun")
    shop.commit("work")
    shop("note", "Dead end: Bun breaks Prisma")
    shop.git("checkout", "main")
    drop(shop, "bun")
    assert shop.wake() == [*OLD, "#1 [on branch bun] Dead end: Bun breaks Prisma"]


@pytest.mark.parametrize(
    ("verdict", "then"), [("keep", "#2 Port 5655"), ("undo", *OLD)]
)
def test_one_verdict_covers_a_line_of_corrections(shop, verdict, then):
    shop.git("checkout", "feat")
    shop("note", "Port 5655", "--replaces", 1)
    shop.git("checkout", "main")
    drop(shop)
    shop.answer(verdict)
    assert shop.wake() == [then]


def test_many_changes_are_asked_about_a_few_at_a_time(m, shop):
    m.fill(9, "old {}", cwd=shop.folder)
    shop.git("checkout", "feat")
    for n in range(9):
        shop("note", f"new {n}", "--replaces", n + 2)
    shop.git("checkout", "main")
    drop(shop)
    shop.answer("undo")
    shop.answer("undo")
    wake = shop("wake")
    assert QUESTION not in wake and "new" not in wake and wake.count(" old ") == 9


# settle


@pytest.mark.parametrize("id", [0, 1])
@pytest.mark.parametrize(("verdict", "then"), [("keep", NEW), ("undo", OLD)])
def test_an_open_branch_can_be_settled_by_either_id(shop, id, verdict, then):
    shop("settle", verdict, id)
    assert shop.wake() == then
    shop.git("checkout", "feat")
    assert shop.wake() == then


@pytest.mark.parametrize("words", ["keep", "maybe 1", "keep 1 99", "undo 0-7"])
def test_a_settle_that_is_refused_changes_nothing(m, shop, words):
    m.fails("settle", *words.split(), cwd=shop.folder)
    assert shop.wake() == BOTH


def test_a_second_verdict_changes_nothing(shop):
    shop("settle", "keep", 1)
    assert "nothing to settle" in shop("settle", "undo", 1)
    assert shop.wake() == NEW


@pytest.mark.parametrize(("verdict", "lost"), [("keep", 0), ("undo", 1)])
def test_a_verdict_destroys_nothing(shop, verdict, lost):
    shop("settle", verdict, 1)
    shop("restore", lost)
    assert shop.wake() == OLD + NEW


@pytest.mark.parametrize("verdict", ["keep", "undo"])
def test_a_verdict_is_not_for_what_the_branch_changes_later(shop, verdict):
    shop("settle", verdict, 1)
    shop("restore", 0)
    shop.git("checkout", "feat")
    shop("note", "Port 5655", "--replaces", 0)
    shop.git("checkout", "main")
    assert "#0 [replaced by #2 on branch feat] Port 5433" in shop.wake()


def test_main_can_correct_what_a_dropped_branch_had_changed(shop):
    drop(shop)
    shop("note", "Port 7000", "--replaces", 0)
    shop.answer("undo")
    assert shop.wake() == ["#2 Port 7000"]


def test_main_can_correct_the_value_of_a_branch_that_it_has_merged_by_hand(shop):
    drop(shop)
    shop("note", "Port 7000", "--replaces", 1)
    shop.answer("keep")
    assert shop.wake() == ["#2 Port 7000"]


@pytest.mark.parametrize(("verdict", "then"), [("keep", NEW), ("undo", OLD)])
def test_an_agent_settles_with_a_tool(shop, verdict, then):
    def use(name, **arguments):
        params = {"name": name, "arguments": arguments}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        result = json.loads(shop("mcp", stdin=json.dumps(call) + "\n"))["result"]
        assert not result["isError"], result
        return result["content"][0]["text"]

    drop(shop)
    offers = use("wake").split("the settle tool with ")[1:]
    keep, undo = (json.JSONDecoder().raw_decode(offer)[0] for offer in offers)
    use("settle", **{"keep": keep, "undo": undo}[verdict])
    assert said(use("wake")) == then


@pytest.mark.parametrize("verdict, left", [("keep", ["#2 Use Bun"]), ("undo", [])])
def test_a_branchs_note_that_corrects_nothing_can_be_settled(shop, verdict, left):
    shop.git("checkout", "feat")
    shop("note", "Use Bun")
    shop.git("checkout", "main")
    assert shop.wake() == [*BOTH, "#2 [on branch feat] Use Bun"]
    reply = shop("settle", verdict, 2)
    assert reply.startswith("Now holds on every" if left else "Forgotten on every")
    assert shop.wake() == [*BOTH, *left]
    shop.git("checkout", "feat")
    assert shop.wake() == [*NEW, *left]
    shop("restore", 2)
    assert "Use Bun" in shop("wake")


def test_main_vouches_for_a_branchs_note_by_naming_it_as_a_correction(m):
    shop = new_shop(m)
    shop.git("checkout", "-b", "feat")
    shop.commit("work")
    shop("note", "Port 5544")
    shop.git("checkout", "main")
    assert shop.wake() == [*OLD, BOTH[1]]
    shop("forget", 0, "--replaced-by", 1)
    assert shop.wake() == NEW


@pytest.mark.parametrize("first", ["wake", "export", "sync"])
def test_one_command_records_all_that_a_merge_has_settled(shop, m, first):
    shop.git("checkout", "feat")
    shop("note", "Finish the migration", "--todo")
    shop.commit("migration")
    shop("forget", 2)
    shop.git("checkout", "main")
    shop.merge("--squash")
    drop(shop)
    m.git(m.home, "init", "--bare", "remote.git")
    shop(first, *([m.home / "remote.git"] if first == "sync" else []))
    assert said(m("wake", "--project", "shop")) == ["#shop:1 Port 5544"]
