"""One log for each project, one global, and the ids that reach them."""

import pytest

SHOP = "https://example.com/acme/shop.git"


def found(m, *words, **options):
    return {
        hit["id"]: hit["text"]
        for hit in m.json("recall", ".", *words, **options)["hits"]
    }


@pytest.fixture
def shop(m):
    """A repository with one note, beside one global note."""
    folder = m.repository("shop", SHOP)
    assert m("note", "in shop", cwd=folder) == "Saved as #0.\n"
    assert m("note", "everywhere", "--global", cwd=folder) == "Saved as #g0.\n"
    return folder


def test_reading_sees_the_global_log_and_this_project(m, shop):
    blog = m.repository("blog")
    m("note", "in blog", cwd=blog)
    assert found(m) == {"0": "everywhere"}
    assert found(m, cwd=blog) == {"g0": "everywhere", "0": "in blog"}
    assert found(m, "--project", "shop", cwd=blog) == {
        "g0": "everywhere",
        "shop:0": "in shop",
    }
    assert found(m, "--all", cwd=blog) == {
        "g0": "everywhere",
        "blog:0": "in blog",
        "shop:0": "in shop",
    }
    assert "in shop" not in m("wake", cwd=blog) and "in shop" in m(
        "wake", "--all", cwd=blog
    )


@pytest.mark.parametrize("command", ["recall", "search"])
def test_finding_nothing_says_how_to_look_in_other_projects(m, shop, command):
    reply = m(command, "shop")
    assert "not searched" in reply
    assert "in shop" in m.shell(reply[reply.index(m.launcher) :].splitlines()[0]).stdout


@pytest.mark.parametrize(
    "origin",
    [
        "git@example.com:acme/shop.git",
        "ssh://git@example.com:2222/acme/shop",
        "https://Example.com/Acme/Shop/",
        "https://ada:" + "opensesame1@example.com/acme/shop.git",
    ],
)
def test_every_spelling_of_the_origin_is_one_project(m, shop, origin):
    assert (
        m("note", "from a clone", cwd=m.repository("clone", origin)) == "Saved as #1.\n"
    )
    assert m.files_holding("opensesame") == []


def test_subfolders_links_and_worktrees_are_the_project_without_git(m, shop):
    (shop / "src").mkdir()
    (m.home / "link").symlink_to(shop / "src")
    m.git(shop, "commit", "--allow-empty", "-m", "start")
    m.git(shop, "worktree", "add", m.home / "tree")
    for folder in (shop / "src", m.home / "link", m.home / "tree"):
        assert found(m, cwd=folder, env={"PATH": ""})["0"] == "in shop"


def test_another_machine_finds_the_project(m, shop, machine):
    laptop = machine("laptop", memory=m.memory)
    assert found(laptop, cwd=laptop.repository("elsewhere", SHOP))["0"] == "in shop"


def test_a_repository_keeps_its_notes_when_it_gains_a_remote(m):
    folder = m.repository("draft")
    m("note", "before", cwd=folder)
    m.git(folder, "remote", "add", "origin", SHOP)
    m("note", "after", cwd=folder)
    assert (
        found(m, cwd=folder)
        == found(m, cwd=m.repository("clone", SHOP))
        == {"0": "before", "1": "after"}
    )


@pytest.mark.parametrize("origin", [None, "https://example.com/rival/shop.git"])
def test_namesakes_stay_apart_and_their_ids_work(m, shop, origin):
    assert (
        m("note", "in the other shop", cwd=m.repository("other/shop", origin))
        == "Saved as #0.\n"
    )
    notes = found(m, "--all")
    assert len(notes) == 3 and all(
        text in m("zoom", "#" + name) for name, text in notes.items()
    )
    assert "Several" in m.fails("wake", "--project", "shop")


def test_an_id_is_accepted_back_whatever_the_project_is_called(m):
    for name in (
        "global",
        "g",
        "tools",
        "12",
        "My App #2",
        "a:b@c",
        "日本語",
        "site-20260601",
        "x" * 80,
    ):
        m("note", f"in {name}", cwd=m.repository(name))
    notes = found(m, "--all")
    assert len(notes) == 9
    assert {name: m.json("zoom", name)["lines"][0]["text"] for name in notes} == notes


def test_a_home_or_a_memory_kept_in_git_is_no_project(m):
    m.git(m.home, "init")
    m.git(m.memory, "init")
    m("note", "at home")
    m("note", "in the memory", cwd=m.memory)
    assert found(m, cwd="/") == {"0": "at home", "1": "in the memory"}


def test_memo_project_names_or_reattaches(m, shop):
    assert m("note", "reattached", env={"MEMO_PROJECT": "shop"}) == "Saved as #1.\n"
    assert (
        m("note", "by hand", cwd=shop, env={"MEMO_PROJECT": "../My Thesis"})
        == "Saved as #0.\n"
    )
    assert found(m, env={"MEMO_PROJECT": "../My Thesis"}) == {
        "g0": "everywhere",
        "0": "by hand",
    }
    assert found(m, cwd=shop) == {"g0": "everywhere", "0": "in shop", "1": "reattached"}


def test_with_projects_off_new_notes_are_global_and_old_ones_stay(m, shop):
    m("config", "PROJECTS=off")
    m("note", "new", cwd=shop)
    assert found(m, cwd=shop) == {"0": "everywhere", "1": "new", "shop:0": "in shop"}


def test_a_correction_goes_to_the_log_of_its_note(m, shop):
    assert m("note", "fixed", "--replaces", "g0", cwd=shop).startswith("Saved as #g1.")
    assert m("note", "fixed", "--replaces", "shop:0").startswith("Saved as #shop:1.")
    m.fails("note", "astray", "--replaces", 0, "--global", cwd=shop)


def test_no_nap_mixes_logs_and_its_id_outlasts_a_cd(m):
    shop, blog = m.repository("shop"), m.repository("blog")
    for folder in (shop, blog):
        m.fill(8, folder.name + " {}", cwd=folder)
    (due,) = m.json("nap", cwd=shop)["due"]
    assert "blog" not in str(due)
    m("nap", due["id"], "about the shop", cwd=blog)
    assert (m.pay_naps(cwd=shop), m.pay_naps(cwd=blog)) == (0, 1)


def test_a_mistyped_project_is_an_error(m, shop):
    assert "Did you mean shop?" in m.fails("wake", "--project", "shpo")
    assert "Did you mean shop?" in m.fails("zoom", "shpo:0")


def test_reading_in_a_new_repository_creates_nothing(m):
    before = sorted(m.memory.rglob("*"))
    m("wake", cwd=m.repository("new"))
    assert sorted(m.memory.rglob("*")) == before
