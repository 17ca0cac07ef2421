"""A team's log in pull requests: nothing is lost, hidden from review or done twice."""

import pytest
from support.branching import Checkout, new_shop, said, summarise
from support.projects import offered

DEAD_END = "Dead end: Bun breaks Prisma"
LACKING = f"[team note, not in this checkout] {DEAD_END}"


def commit(shop):
    shop.git("add", "--all")
    shop.git("commit", "--allow-empty", "-m", "Work")


def files(shop, kind=""):
    return sorted(shop.folder.glob(f".memo/*/*-{kind}*"))


def lines_with(shop, text):
    return [line.partition(" ")[2] for line in shop.wake() if text in line]


@pytest.fixture
def ada(m):
    shop = new_shop(m)
    shop.git("config", "user.name", "Ada")
    shop("share")
    commit(shop)
    return shop


def join(m, other, name="Bob"):
    m.git(m.home, "clone", other.folder, "shop")
    shop = Checkout(m, m.home / "shop")
    shop.git("config", "user.name", name)
    return shop


# The author's own copy


@pytest.mark.parametrize("way", ["note", "move"])
@pytest.mark.parametrize("loss", ["drop", "clean"])
def test_the_author_keeps_a_note_that_git_takes_away(ada, way, loss):
    ada.git("checkout", "-b", "bun")
    if way == "note":
        ada("note", "--team", DEAD_END)
    else:
        ada("note", DEAD_END)
        ada("move", 1, "team")
    assert lines_with(ada, "Bun") == [f"[by Ada] {DEAD_END}"]
    if loss == "drop":
        commit(ada)
        ada.git("checkout", "main")
        ada.git("branch", "-D", "bun")
    else:
        ada.git("clean", "-fd")
    for words in ("wake", "search prisma", "recall Bun"):
        assert ada(*words.split()).count(LACKING) == 1
    ada.m.drop_caches()
    assert LACKING in ada("wake") and files(ada) == []


def test_it_is_shown_once_whether_or_not_the_checkout_has_it(ada):
    ada.git("checkout", "-b", "bun")
    ada("note", "--team", DEAD_END)
    commit(ada)
    ada.git("checkout", "main")
    assert lines_with(ada, "Bun") == [f"[on branch bun] {LACKING}"]
    ada.merge("--squash", "bun")
    for words in ("wake", "search prisma", "recall Bun"):
        reply = ada(*words.split())
        assert reply.count(DEAD_END) == 1 and LACKING not in reply


@pytest.fixture
def lost(ada):
    """A team note, #1, whose file is gone."""
    ada("note", "--team", DEAD_END)
    ada.git("clean", "-fd")
    return ada


def test_a_lost_note_can_be_shared_again(lost):
    lost("move", 1, "team")
    assert lines_with(lost, "Bun") == [f"[by Ada] {DEAD_END}"]


@pytest.mark.parametrize("words", ["forget 1", "erase 1 --yes", "note Ok --replaces 1"])
def test_a_lost_note_can_be_retired(lost, words):
    lost(*words.split())
    assert lines_with(lost, "Bun") == []


def test_a_lost_note_is_in_the_wake_of_a_long_log(m, lost):
    m.fill(300, cwd=lost.folder)
    assert lines_with(lost, "Bun") == [LACKING]


def test_a_lost_note_is_not_in_another_project(m, lost):
    assert "Bun" not in m("wake", cwd=m.repository("blog"))


def test_what_the_team_has_retired_does_not_come_back_on_an_older_checkout(ada):
    ada.git("branch", "older")
    ada("note", "--team", DEAD_END)
    ada("forget", "team:0")
    commit(ada)
    ada.git("checkout", "older")
    assert lines_with(ada, "Bun") == []


def test_erasure_takes_the_authors_copy_too(m, ada):
    ada("note", "--team", DEAD_END)
    assert m.files_holding("Prisma")
    ada("erase", "team:0", "--yes")
    ada.git("clean", "-fd")
    assert "Prisma" not in ada("wake") and m.files_holding("Prisma") == []


def test_a_wake_counts_the_lost_notes_that_it_has_no_room_for(ada):
    for n in range(14):
        ada("note", "--team", f"Finding {n}:" + " and so on" * 20)
    ada.git("clean", "-fd")
    ada("config", "WAKE_LINES=2")
    reply = ada("wake")
    assert "Finding 13:" in reply and "Finding 1:" not in reply
    assert "This checkout lacks 14 of your team notes." in reply
    listing = ada.m.shell(offered(ada.m, reply)[0], cwd=ada.folder).stdout
    assert listing.count("[team note, not in this checkout] Finding") == 14


# What a reviewer sees


@pytest.mark.parametrize(
    "words", ["forget team:0", "note New --team --replaces team:0", "pin team:0"]
)
def test_a_mark_quotes_its_note_until_that_is_erased(ada, words):
    ada("note", "--team", DEAD_END)
    commit(ada)
    ada(*words.split())
    commit(ada)
    assert f"+> {DEAD_END}" in ada.git("show")
    ada("erase", "team:0", "--yes")
    assert not any("Prisma" in path.read_text() for path in files(ada))
    assert "no damage" in ada("doctor")


def test_a_quotation_that_a_merge_brings_is_reported_and_removed(m, ada):
    ada("note", "--team", DEAD_END)
    commit(ada)
    ada.git("checkout", "-b", "side")
    ada("forget", "team:0")
    commit(ada)
    ada.git("checkout", "main")
    ada("erase", "team:0", "--yes")
    commit(ada)
    ada.git("merge", "--no-edit", "side")
    assert "Prisma" not in ada("wake")
    assert "may hold what was erased" in m.fails("doctor", cwd=ada.folder)
    ada("doctor", "--repair")
    assert not any("Prisma" in path.read_text() for path in files(ada))


def test_two_branches_that_erase_a_quoted_note_still_merge(ada):
    ada("note", "--team", DEAD_END)
    ada("forget", "team:0")
    commit(ada)
    ada.git("branch", "side")
    for branch in ("side", "main"):
        ada.git("checkout", branch)
        ada("erase", "team:0", "--yes")
        commit(ada)
    ada.git("merge", "--no-edit", "side")
    assert not any("Prisma" in path.read_text() for path in files(ada))


def test_a_hand_edit_of_an_old_file_in_a_large_log_is_seen_at_once(m, ada):
    m.fill(300, "Fact {}.", cwd=ada.folder)
    ada("move", "1-300", "team")
    for _ in range(2):
        assert "Fact 0." in ada("zoom", "team:0")
    (path,) = [path for path in files(ada) if "Fact 0." in path.read_text()]
    path.write_text(path.read_text().replace("Fact 0.", "Edit 0."))
    assert "Edit 0." in ada("zoom", "team:0")


# Who writes a summary


def tell(shop, count):
    for n in range(count):
        shop("note", "--team", f"{shop.git('config', 'user.name')} says {n}")
    commit(shop)


def due(shop, *options):
    items = shop.json("nap", "--every", *options)["due"]
    blocks = [item["id"].partition("@")[0] for item in items]
    return [block for block in blocks if block.startswith("team:")]


def test_on_a_branch_only_the_author_of_a_blocks_last_note_is_asked(ada, machine):
    tell(ada, 8)
    bob = join(machine("bob"), ada)
    assert due(bob) == ["team:0-7"]
    for shop in (ada, bob):
        shop.git("checkout", "-b", "work")
    assert (due(ada), due(bob)) == (["team:0-7"], [])
    assert "nap --project team" in said(bob("nap", "--every"))[0]
    assert due(bob, "--project", "team") == ["team:0-7"]


def test_a_block_that_main_lacks_waits_for_the_merge(ada):
    tell(ada, 7)
    ada.git("checkout", "-b", "work")
    assert ada.json("note", "--team", "The eighth")["due"] == []
    commit(ada)
    assert due(ada) == []
    ada.git("checkout", "main")
    ada.merge("--squash", "work")
    assert due(ada) == ["team:0-7"]


def test_parallel_branches_of_one_author_do_not_carry_the_same_summary(ada):
    tell(ada, 8)
    ada.git("checkout", "-b", "one")
    assert "team:0-7" in summarise(ada, "What Ada says")
    commit(ada)
    ada.git("checkout", "-b", "two", "main")
    assert due(ada) == [] and files(ada, "summary") == []
    ada.git("branch", "-D", "one")
    assert due(ada) == ["team:0-7"]


def test_a_branch_is_asked_for_no_summary_while_git_cannot_read_main(ada):
    tell(ada, 8)
    tree = ada.git("rev-parse", "main:.memo")
    ada.git("checkout", "-b", "work")
    path = ada.folder / ".git/objects" / tree[:2] / tree[2:]
    aside = path.rename(ada.m.home / "aside")
    assert due(ada) == []
    aside.rename(path)
    assert due(ada) == ["team:0-7"]
