"""Putting notes and projects in order: project, move, pin, erase and nap."""

import json

import pytest
from support.folder_sync import sync
from support.projects import BLOG, SHOP, found, plain, run_offered, texts
from support.reading import everything

import memo


@pytest.fixture
def shop(m):
    folder = m.repository("shop", SHOP)
    m("note", "in shop", cwd=folder)
    return folder


@pytest.fixture
def blog(m):
    folder = m.repository("blog", BLOG)
    m("note", "in blog", cwd=folder)
    return folder


@pytest.fixture
def laptop(machine):
    """Another machine, with clones of both projects."""
    laptop = machine("laptop")
    laptop.shop = laptop.repository("src/shop", SHOP)
    laptop.blog = laptop.repository("src/blog", BLOG)
    return laptop


def talk(m, session, *said, **options):
    rows = [
        {"session": session, "turn": str(n), "role": "user", "text": text}
        for n, text in enumerate(said)
    ]
    m("import", "-", stdin="\n".join(map(json.dumps, rows)), **options)


def listed(m, **options):
    return {each["name"]: each for each in m.json("project", **options)["projects"]}


def settle(*machines):
    for _ in range(2):
        sync(*machines)
        for each in machines:
            each("wake")


# project


def test_the_list_has_names_places_counts_and_last_use(m, shop):
    url = "https://ada:" + "opensesame1@example.com/rival/blog.git"
    blog = m.repository("blog", url)
    m.fill(3, cwd=blog, day="2026-03-04")
    talk(m, "s", "hello", "goodbye", cwd=shop)
    projects = listed(m, cwd=shop)
    assert {
        name: (each["notes"], each["turns"], each["here"])
        for name, each in projects.items()
    } == {"global": (0, 0, False), "shop": (1, 2, True), "blog": (3, 0, False)}
    assert projects["blog"]["seen"] == ["example.com/rival/blog", str(blog)]
    assert projects["blog"]["last_used"].startswith("2026-03-04")
    assert str(blog) in m("project") and "2026-03-04" in m("project")
    assert m.files_holding("opensesame") == m.files_holding("ada:") == []


def test_a_link_reads_one_way_on_both_machines_until_unlink(m, shop, blog, laptop):
    m("project", "link", "shop", cwd=blog)
    m("note", "later", cwd=blog)
    sync(m, laptop)
    expected = {"shop:0": "in shop", "0": "in blog", "1": "later"}
    assert found(m, cwd=blog) == found(laptop, cwd=laptop.blog) == expected
    assert texts(m, shop) == {"in shop"}
    laptop("project", "unlink", "shop", cwd=laptop.blog)
    sync(m, laptop)
    assert texts(m, blog) == texts(laptop, laptop.blog) == {"in blog", "later"}
    m("project", "link", "shop", cwd=blog)
    assert found(m, cwd=blog) == expected


def test_a_link_is_not_passed_on(m, shop, blog):
    m("project", "link", "shop", cwd=blog)
    m("project", "link", "blog", cwd=plain(m, "third"))
    assert texts(m, m.home / "third") == {"in blog"}


def test_a_new_name_works_everywhere_and_old_ids_still_do(m, shop, laptop):
    m("project", "rename", "shop", "store")
    sync(m, laptop)
    for each, folder in ((m, shop), (laptop, laptop.shop)):
        assert set(listed(each)) == {"global", "store"}
        assert found(each, "--project", "store") == {"store:0": "in shop"}
        assert found(each, cwd=folder) == {"0": "in shop"}
        assert "in shop" in each("zoom", "shop:0")


def test_two_machines_that_rename_at_once_agree(m, shop, laptop):
    sync(m, laptop)
    m("project", "rename", "shop", "store")
    laptop("project", "rename", "shop", "market")
    sync(m, laptop)
    assert listed(m) == listed(laptop)
    assert len(listed(m).keys() & {"store", "market"}) == 1


def test_a_link_survives_an_old_copy_of_its_file(m, shop, blog, laptop):
    (path,) = m.memory.glob("projects/facts-*")
    older = path.read_bytes()
    m("project", "link", "shop", cwd=blog)
    path.write_bytes(older)
    assert "in shop" in m("wake", cwd=blog)
    sync(m, laptop)
    assert "in shop" in laptop("wake", cwd=laptop.blog)


def test_what_cannot_be_done_changes_nothing(m, shop, blog):
    before = m("export")
    for line in (
        "project link shpo",
        "project link shop",
        "project link global",
        "project unlink shop",
        "project rename shop blog",
        "project rename shop global",
        "project rename shop a:b",
        "project rename shop",
        "project erase global --yes",
        "project erase shpo --yes",
        "project frobnicate",
        "move 0 shpo",
        "move 0 shop",
        "move 0 7 global",
        "move global",
    ):
        m.fails(*line.split(), cwd=shop)
    m.fails("project", "link", "shop")
    m.fails("project", "ignore")
    assert m("export") == before


@pytest.mark.parametrize("source", ["export", "folder"])
def test_an_import_keeps_names_links_and_what_is_ignored(m, shop, blog, laptop, source):
    m("project", "link", "shop", cwd=blog)
    m("project", "rename", "shop", "store")
    secret = "https://example.com/acme/secret"
    m("project", "ignore", cwd=m.repository("secret", secret))
    for _ in range(2):
        laptop("import", "-" if source == "export" else m.memory, stdin=m("export"))
    assert listed(laptop) == listed(m)
    assert found(laptop, cwd=laptop.blog) == {"store:0": "in shop", "0": "in blog"}
    laptop.fails("note", "hush", cwd=laptop.repository("secret", secret))


def test_links_and_names_go_through_git(m, shop, blog, machine, tmp_path):
    m("project", "link", "shop", cwd=blog)
    m("project", "rename", "shop", "store")
    for words in (["init"], ["add", "-A"], ["commit", "-m", "memory"]):
        m.git(m.memory, *words)
    m.git(tmp_path, "-c", "core.autocrlf=true", "clone", m.memory, "cloned")
    other = machine("other", memory=tmp_path / "cloned")
    assert found(other, cwd=other.repository("b", BLOG))["store:0"] == "in shop"
    other("doctor")


def test_an_ignored_folder_takes_no_notes_until_off(m, shop, blog, laptop):
    m("project", "ignore", cwd=plain(m, "shop/src"))
    sync(m, laptop)
    for each, folder in ((m, shop), (m, shop / "src"), (laptop, laptop.shop)):
        each.fails("note", "hush", cwd=folder)
        each.fails("note", "hush", "--global", cwd=folder)
        error = each.fails("import", "-", stdin="hush", cwd=folder)
        assert "ignore this folder" in error
        assert "in shop" in each("wake", cwd=folder)
    assert m.files_holding("hush") == laptop.files_holding("hush") == []
    m("note", "elsewhere", cwd=blog)
    run_offered(m, m.fails("note", "hush", cwd=shop), shop)
    sync(m, laptop)
    m("note", "aloud", cwd=shop)
    laptop("note", "aloud too", cwd=laptop.shop)


def test_ignoring_a_plain_folder_covers_the_repositories_in_it(m):
    m("project", "ignore", cwd=plain(m, "private"))
    inner = m.repository("private/diary")
    m.fails("note", "hush", cwd=inner)
    assert str(m.home / "private") in m.fails("project", "ignore", "--off", cwd=inner)
    m("note", "aloud", cwd=plain(m, "private-not"))


def test_an_ignored_plain_folder_stays_ignored_when_it_moves(m):
    folder = plain(m, "private")
    m("note", "before", cwd=folder)
    m("project", "ignore", cwd=folder)
    folder = folder.rename(m.home / "renamed")
    if "before" in texts(m, folder):  # on a file system that lets memo follow it
        m.fails("note", "hush", cwd=folder)


def test_the_list_of_projects_says_that_this_folder_is_ignored(m, shop, blog):
    m("project", "ignore", cwd=shop)
    assert m("project", cwd=shop).endswith("This folder is ignored.\n")
    assert "ignored" not in m("project", cwd=blog)


# project erase


def test_erasing_a_project_previews_and_then_leaves_nothing(m, shop, blog, laptop):
    m.fill(7, "walrus {}", cwd=shop)
    m("nap", "shop:0-7", "walrus summary")
    m("note", "walrus at length " * 50, "--pin", cwd=shop)
    talk(m, "s", "walrus said", cwd=shop)
    m("search", "walrus", cwd=shop)
    sync(m, laptop)
    laptop("note", "walrus on the laptop", cwd=laptop.shop)
    sync(m, laptop)
    before = everything(m)
    preview = m("project", "erase", "shop")
    assert "walrus said" in preview and everything(m) == before
    run_offered(m, preview)
    settle(m, laptop)
    for each in (m, laptop):
        assert each.files_holding("walrus") == []
        assert everything(each) == ["in blog"]
        assert set(listed(each)) == {"global", "blog"}
        each("doctor")
    assert m.json("nap", "--every", cwd=shop)["due"] == []


def test_erasing_a_project_leaves_what_another_machine_has_not_synced(m, shop, laptop):
    laptop("note", "walrus unsynced", cwd=laptop.shop)
    talk(laptop, "s", "walrus said", cwd=laptop.shop)
    m("project", "erase", "shop", "--yes")
    settle(m, laptop)
    for each in (m, laptop):
        assert everything(each) == ["walrus said", "walrus unsynced"]
        assert each.files_holding("in shop") == []
        assert "2 items had not been synced" in each("project")


def test_erasing_again_takes_notes_that_arrived_afterwards(m, shop, laptop):
    """The machine that wrote them may never run memo again."""
    laptop("note", "walrus unsynced", cwd=laptop.shop)
    m("project", "erase", "shop", "--yes")
    sync(m, laptop)
    m("project", "erase", "shop", "--yes", "--all-files")
    assert "walrus" not in m("wake", cwd=shop)
    assert m.files_holding("walrus unsynced") == []


def test_an_erased_project_can_be_used_again(m, shop, laptop):
    m("project", "erase", "shop", "--yes")
    m("note", "afresh", cwd=shop)
    sync(m, laptop)
    laptop.fill(1, "of old", cwd=laptop.shop)
    settle(m, laptop)
    m.drop_caches()
    assert everything(m) == everything(laptop) == ["afresh", "of old"]


# move


def test_move_keeps_dates_pins_and_whole_texts_on_both_machines(m, shop, laptop):
    long = "walrus at length " * 50 + "ends"
    m.fill(8, "walrus {}", day="2026-03-04")
    m.pay_naps()
    m("pin", 2)
    m("note", long)
    m("move", "1-2", 8, "shop")
    sync(m, laptop)
    for each in (m, laptop):
        rows = map(json.loads, each("export", "--project", "shop").splitlines())
        _, one, two, three = [row for row in rows if row["kind"] == "note"]
        assert [row["text"] for row in (one, two, three)] == [
            "walrus 1",
            "walrus 2",
            long,
        ]
        assert one["time"][:10] == two["time"][:10] == "2026-03-04"
        assert ["pinned" in row for row in (one, two, three)] == [False, True, False]
        assert texts(each, each.home) == {f"walrus {n}" for n in (0, 3, 4, 5, 6, 7)}
        assert "about 0-7" not in each("export")
        assert "shop:2" in each("zoom", 2)
        assert found(each, "--all")["shop:2"] == "walrus 2"
        assert each("export").count("walrus 2") == 1


def test_a_note_can_be_moved_there_and_back_again(m, shop):
    m("move", "shop:0", "global")
    m("move", "g0", "shop")
    m("move", "shop:1", "global")
    assert found(m, "--all") == {"g1": "in shop"}
    assert "was moved to #g1." in m("zoom", "shop:1", cwd=shop)
    m("erase", "shop:1", "--yes", cwd=shop)
    assert found(m, "--all") == {} and m.files_holding("in shop") == []


def test_notes_can_be_moved_to_a_folder_that_has_no_log_yet(m):
    m("note", "discount")
    folder = plain(m, "acme")
    m("move", "g0", "acme", cwd=folder)
    assert (texts(m, plain(m, "acme/sub")), texts(m, m.home)) == ({"discount"}, set())


def test_move_keeps_an_expiry_and_revives_no_replaced_note(m, shop):
    m("note", "port 1")
    m("note", "port 2", "--replaces", 0)
    m("note", "shut today", "--expires", "1d")
    m.fails("move", 0, "shop")
    m("move", "0-2", "shop")
    hits = {hit["text"]: hit for hit in m.json("recall", ".", cwd=shop)["hits"]}
    assert hits["port 1"]["id"] == "g0" and "replaced_by" in hits["port 1"]
    assert hits["shut today"]["id"] == "2" and "expires" in hits["shut today"]


def test_two_machines_that_move_a_note_alike_make_one(m, shop, laptop):
    sync(m, laptop)
    for each in (m, laptop):
        each("move", "shop:0", "global")
    settle(m, laptop)
    assert found(m, "--all") == found(laptop, "--all") == {"g0": "in shop"}


@pytest.mark.parametrize("moves", [1, 2])
def test_a_moved_note_goes_if_another_machine_erased_it(m, shop, blog, laptop, moves):
    sync(m, laptop)
    m("move", "shop:0", "global")
    if moves == 2:
        m("move", "g0", "blog")
    laptop("erase", "shop:0", "--yes")
    settle(m, laptop)
    for each in (m, laptop):
        assert everything(each) == ["in blog"]
        assert each.files_holding("in shop") == []


def test_the_first_wake_after_that_sync_does_not_show_it(m, shop, laptop):
    sync(m, laptop)
    m("move", "shop:0", "global")
    laptop("erase", "shop:0", "--yes")
    sync(m, laptop)
    assert "in shop" not in m("wake")


def test_a_moved_note_is_not_current_if_another_machine_replaced_it(m, shop, laptop):
    sync(m, laptop)
    m("move", "shop:0", "global")
    laptop("note", "not any more", "--replaces", "shop:0")
    settle(m, laptop)
    hits = m.json("recall", ".", "--all")["hits"]
    current = [hit for hit in hits if not {"replaced_by", "forgotten"} & hit.keys()]
    assert [hit["text"] for hit in current] == ["not any more"]


@pytest.mark.parametrize("kind", ["pin", "replace"])
def test_a_move_that_crashed_half_way_is_completed_by_another(
    m, shop, monkeypatch, kind
):
    class Killed(BaseException):
        pass

    def die_before(log, marks, mark=memo.Log.mark):
        if any(each.kind == kind for each in marks):
            raise Killed
        return mark(log, marks)

    m("pin", "shop:0")
    monkeypatch.setattr(memo.Log, "mark", die_before)
    with pytest.raises(Killed):
        memo.move(m.api(), ["shop:0"], "global")
    assert found(m, "--all") == {"g0": "in shop", "shop:0": "in shop"}
    m("move", "shop:0", "global")
    assert found(m, "--all") == {"g0": "in shop"}
    assert [line["id"] for line in m.json("pin", "--all")["lines"]] == ["g0"]
    m("doctor")


# pin, erase and nap


def test_pin_with_no_id_lists_the_pins(m, shop, blog):
    def pins(*words):
        return {line["id"] for line in m.json("pin", *words, cwd=shop)["lines"]}

    assert pins() == set()
    m("note", "everywhere", "--pin")
    m("note", "not pinned", cwd=shop)
    m("pin", "shop:0")
    m("pin", "blog:0")
    assert pins() == {"g0", "0"}
    assert pins("--all") == {"g0", "shop:0", "blog:0"}


@pytest.mark.parametrize("first, last", [(8, 15), (3, 10)])
def test_erase_takes_a_block_or_a_range(m, laptop, first, last):
    m.fill(18, "walrus {}.")
    preview = m("erase", f"{first}-{last}")
    assert f"walrus {last}." in preview and len(found(m)) == 18
    run_offered(m, preview)
    sync(m, laptop)
    kept = {str(n) for n in range(18) if not first <= n <= last}
    assert set(found(m)) == set(found(laptop)) == kept
    assert m.files_holding(f"walrus {first}.") == []


def test_a_range_that_a_sync_has_renumbered_is_not_erased(m, laptop):
    m.fill(3, "mine {}")
    m("wake")
    laptop.fill(5, "theirs {}")
    sync(m, laptop)
    run_offered(m, m.fails("erase", "0-2", "--yes"))
    assert everything(m) == [f"theirs {n}" for n in range(5)]


def test_a_fully_erased_block_asks_for_no_nap_and_is_not_counted(m):
    m.fill(16)
    m.pay_naps()
    m("erase", "0-7", "--yes")
    assert [due["id"].partition("@")[0] for due in m.json("nap", "--every")["due"]] == [
        "0-15"
    ]
    assert m.pay_naps() == 1
    m("erase", "8-15", "--yes")
    for _ in range(2):
        (log,) = m.json("status")["logs"]
        assert (log["notes"], log["due"]) == (0, 0)
        assert m.json("nap", "--every")["due"] == m.json("wake")["lines"] == []
        m.drop_caches()


def test_erase_takes_a_whole_conversation(m):
    talk(m, "s1", "walrus one", "walrus two", "walrus three")
    talk(m, "s2", "heron")
    turn = m.json("search", "two")["hits"][0]["id"]
    preview = m("erase", turn, "--conversation")
    assert "walrus three" in preview and len(everything(m)) == 4
    run_offered(m, preview)
    assert everything(m) == ["heron"] and m.files_holding("walrus") == []
    assert m.json("status")["logs"][0]["turns"] == 1


def test_one_command_overwrites_a_summary_on_both_machines(m, laptop):
    m.fill(16)
    m.pay_naps()
    sync(m, laptop)
    assert "about 8-15" in laptop("nap", "8-15", "better")
    sync(m, laptop)
    for each in (m, laptop):
        export = each("export")
        assert "better" in export and "about 8-15" not in export
        (due,) = each.json("nap", "--every")["due"]
        assert due["id"].startswith("0-15@") and "better" in str(due["lines"])


@pytest.mark.parametrize(
    "word, command",
    [("list", "recall"), ("edit", "--replaces"), ("delete", "erase"), ("rm", "erase")],
)
def test_a_word_that_is_no_command_names_the_one_that_does_the_job(m, word, command):
    error = m.fails(word, 3)
    assert command in error and "delegate" not in error
