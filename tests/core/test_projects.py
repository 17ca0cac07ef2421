"""One log for each project, one global, and the ids that reach them."""

import shutil
import subprocess

import pytest
from support.folder_sync import sync
from support.projects import BLOG, SHOP, found, offered, plain, run_offered, texts

import memo


@pytest.fixture
def shop(m):
    """A repository with one note, beside one global note."""
    folder = m.repository("shop", SHOP)
    assert m.json("note", "in shop", cwd=folder)["id"] == "0"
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
    other = m.repository("other/shop", origin)
    assert m.json("note", "in the other shop", cwd=other)["id"] == "0"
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
    saved = m.json("note", "by hand", cwd=shop, env={"MEMO_PROJECT": "../My Thesis"})
    assert saved["id"] == "0"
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
    (due,) = m.json("nap", "--every", cwd=shop)["due"]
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


def test_note_names_the_log_that_it_starts_and_only_then(m):
    folder = plain(m, "thesis")
    assert "thesis" in m("note", "one", cwd=folder)
    assert m("note", "two", cwd=folder) == "Saved as #1.\n"


# The same project under another address or path


@pytest.mark.parametrize(
    "one, other",
    [
        (
            "git@ssh.dev.azure.com:v3/acme/retail/shop",
            "https://acme@dev.azure.com/acme/retail/_git/shop",
        ),
        (
            "acme@vs-ssh.visualstudio.com:v3/acme/retail/shop",
            "https://acme.visualstudio.com/DefaultCollection/retail/_git/shop",
        ),
        (
            "ssh://git@code.example.com:7999/ret/shop.git",
            "https://code.example.com/scm/ret/shop.git",
        ),
        ("git@work:acme/shop.git", SHOP),
        ("git@included:acme/shop.git", SHOP),
        ("ex:acme/shop", SHOP),
    ],
)
@pytest.mark.parametrize("step", [1, -1], ids=["ssh first", "https first"])
def test_two_addresses_of_one_repository_are_one_project(m, one, other, step):
    ssh = plain(m, ".ssh")
    (ssh / "config").write_text("Include *.conf\nHost work\n  HostName example.com\n")
    (ssh / "more.conf").write_text("Host included\n  HostName example.com\n")
    m.git(m.home, "config", "--global", "url.https://example.com/.insteadOf", "ex:")
    first, second = [one, other][::step]
    m("note", "shared", cwd=m.repository("one", first))
    assert found(m, cwd=m.repository("two", second)) == {"0": "shared"}


def test_azure_namesakes_in_two_organisations_stay_apart(m):
    url = "https://dev.azure.com/{}/retail/_git/shop"
    m("note", "for acme", cwd=m.repository("one", url.format("acme")))
    assert found(m, cwd=m.repository("two", url.format("rival"))) == {}


@pytest.mark.parametrize("change", ["set-url", "fork", "remove", "move and set-url"])
def test_a_clone_keeps_its_memory_whatever_becomes_of_its_origin(m, shop, change):
    if change == "fork":
        m.git(shop, "remote", "rename", "origin", "upstream")
        m.git(shop, "remote", "add", "origin", BLOG)
    elif change == "remove":
        m.git(shop, "remote", "remove", "origin")
    else:
        m.git(shop, "remote", "set-url", "origin", BLOG)
    if change.startswith("move"):
        shop = shop.rename(m.home / "moved")
    assert m.json("note", "after", cwd=shop)["id"] == "1"
    first, second = m("wake", cwd=shop), m("wake", cwd=shop)
    assert "in shop" in first and "in shop" in second
    assert "followed" in first and "followed" not in second


def test_a_repository_with_no_remote_keeps_its_memory_when_it_moves(m):
    folder = m.repository("draft")
    m("note", "before", cwd=folder)
    folder = folder.rename(m.home / "final")
    assert "followed" in m("wake", cwd=folder)
    m.drop_caches()
    assert "followed" not in m("wake", cwd=folder)
    assert found(m, cwd=folder) == {"0": "before"}
    assert found(m, cwd=m.repository("draft")) == {}


def test_a_new_origin_finds_the_memory_on_both_machines(m, shop, machine):
    laptop = machine("laptop")
    old, new = laptop.repository("old", SHOP), laptop.repository("new", BLOG)
    m.git(shop, "remote", "set-url", "origin", BLOG)
    m("wake", cwd=shop)
    sync(m, laptop)
    laptop("note", "from the laptop", cwd=new)
    sync(m, laptop)
    expected = {"g0": "everywhere", "0": "in shop", "1": "from the laptop"}
    assert found(m, cwd=shop) == expected
    assert found(laptop, cwd=new) == found(laptop, cwd=old) == expected


def test_an_origin_that_has_a_log_does_not_spread_the_one_that_followed(m, shop):
    blog = m.repository("blog", BLOG)
    m("note", "in blog", cwd=blog)
    m.git(shop, "remote", "set-url", "origin", BLOG)
    m("wake", cwd=shop)
    m("note", "after", cwd=shop)
    assert texts(m, shop) == {"everywhere", "in shop", "in blog", "after"}
    assert texts(m, blog) == {"everywhere", "in blog", "after"}


def test_unlink_after_a_follow_leaves_the_log_to_its_old_origin(m, shop, machine):
    m.git(shop, "remote", "set-url", "origin", BLOG)
    run_offered(m, m("wake", cwd=shop), shop)
    assert m.json("note", "in blog", cwd=shop)["id"] == "0"
    assert texts(m, shop) == {"everywhere", "in blog"}
    assert offered(m, m("wake", cwd=shop)) == []
    laptop = machine("laptop")
    sync(m, laptop)
    assert texts(laptop, laptop.repository("a", BLOG)) == {"everywhere", "in blog"}
    assert texts(laptop, laptop.repository("b", SHOP)) == {"everywhere", "in shop"}


def test_unlink_after_a_move_begins_a_new_log(m):
    folder = m.repository("draft")
    m("note", "before", cwd=folder)
    folder = folder.rename(m.home / "final")
    run_offered(m, m("wake", cwd=folder), folder)
    m("note", "after", cwd=folder)
    assert found(m, cwd=folder) == {"0": "after"}
    assert found(m, "--project", "draft") == {"draft:0": "before"}


def test_a_submodule_also_reads_its_parents_log(m, shop):
    library = m.repository("library")
    m.git(library, "commit", "--allow-empty", "-m", "start")
    m.git(shop, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    assert "in shop" in m("wake", cwd=shop / "lib")
    m("note", "in lib", cwd=shop / "lib")
    assert texts(m, shop / "lib") == {"everywhere", "in shop", "in lib"}
    assert texts(m, shop) == texts(m, shop / "lib") - {"in lib"}
    assert texts(m, m.repository("shop/vendored")) == {"everywhere"}
    m("project", "unlink", "shop", cwd=shop / "lib")
    assert texts(m, shop / "lib") == {"everywhere", "in lib"}


@pytest.mark.parametrize("sign", ["upstream", "name"])
def test_a_likely_log_is_named_with_its_command_and_not_read(m, shop, sign):
    fork = m.repository("me/shop" if sign == "name" else "fork", BLOG)
    if sign == "upstream":
        m.git(fork, "remote", "add", "upstream", SHOP)
    reply = m("wake", cwd=fork)
    assert "in shop" not in reply
    run_offered(m, reply, fork)
    reply = m("wake", cwd=fork)
    assert "in shop" in reply and offered(m, reply) == []


def test_an_alias_of_the_first_release_is_still_read(m):
    m("note", "before", cwd=m.repository("draft"))
    m("note", "after", cwd=m.repository("shop", SHOP))
    draft, shop = sorted(path.name for path in m.memory.glob("project-*"))
    (m.memory / f"{shop}={draft}.txt").touch()
    assert texts(m, m.repository("clone", SHOP)) == {"before", "after"}


# Another project at the same path


@pytest.mark.parametrize("first", [None, SHOP])
@pytest.mark.parametrize("second", [None, BLOG])
def test_a_new_repository_at_an_old_path_starts_afresh(m, first, second):
    m("note", "first client", cwd=m.repository("w", first))
    shutil.rmtree(m.home / "w")
    folder = m.repository("w", second)
    assert "first client" not in m("wake", cwd=folder)
    m("note", "second client", cwd=folder)
    assert texts(m, folder) == {"second client"}
    assert "first client" not in texts(m, m.repository("clone", BLOG))


@pytest.mark.parametrize("origin", [None, SHOP])
def test_a_copy_is_a_clone_of_its_own(m, origin):
    original, copy = m.repository("template", origin), m.home / "client"
    m("note", "original", cwd=original)
    subprocess.run(["cp", "-a", original, copy], check=True)
    if origin:
        m.git(copy, "remote", "set-url", "origin", BLOG)
    m("note", "copy", cwd=copy)
    assert (texts(m, original), texts(m, copy)) == ({"original"}, {"copy"})
    shutil.rmtree(original)
    assert texts(m, copy) == {"copy"}


def test_a_copy_with_the_same_origin_is_the_same_project(m, shop):
    subprocess.run(["cp", "-a", shop, m.home / "copy"], check=True)
    assert "followed" not in m("wake", cwd=m.home / "copy")
    assert m.json("note", "copy", cwd=m.home / "copy")["id"] == "1"


def test_a_copy_keeps_its_own_memory_when_it_moves(m):
    original, copy = m.repository("template"), m.home / "client"
    m("note", "original", cwd=original)
    subprocess.run(["cp", "-a", original, copy], check=True)
    m("note", "copy", cwd=copy)
    assert texts(m, copy.rename(m.home / "renamed")) == {"copy"}


def test_a_copy_stays_apart_from_an_original_that_has_moved(m):
    original, copy = m.repository("template"), m.home / "client"
    m("note", "original", cwd=original)
    original = original.rename(m.home / "renamed")
    m("note", "moved", cwd=original)
    subprocess.run(["cp", "-a", original, copy], check=True)
    m("note", "copy", cwd=copy)
    assert texts(m, original) == {"original", "moved"}


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_log_with_no_facts_goes_to_the_repository_that_wrote_it(
    m, machine, is_made_anew
):
    folder = m.repository("w")
    m("note", "first client", cwd=folder)
    other = machine("other")
    (log,) = m.memory.glob("project-*")
    shutil.copytree(log, other.memory / log.name, ignore=lambda *_: ["sizes"])
    for path in other.memory.rglob("facts-*"):
        path.unlink()
    if is_made_anew:
        shutil.rmtree(folder)
        m.repository("w")
    assert texts(other, folder) == (set() if is_made_anew else {"first client"})


# Folders that are not git's


def by_hand(m, path, kind, origin=None):
    """A plain folder, or as much of a repository as memo reads."""
    folder = plain(m, path)
    files = {
        "plain": {},
        "hg": {".hg/requires": "store\n", ".hg/hgrc": f"[paths]\ndefault = {origin}\n"},
        "jj": {
            ".jj/repo/store/type": "git",
            ".jj/repo/store/git/config": f'[remote "origin"]\nurl = {origin}\n',
        },
    }[kind]
    for name, text in list(files.items())[: 2 if origin else 1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("kind", ["plain", "hg", "jj"])
def test_any_folder_is_a_project_shared_by_its_subfolders(m, shop, kind):
    acme, rival = by_hand(m, "work/acme", kind), by_hand(m, "work/rival", kind)
    m("note", "discount", cwd=acme)
    m("note", "deep", cwd=plain(m, "work/acme/a/b"))
    assert texts(m, acme) == {"everywhere", "discount", "deep"}
    assert texts(m, rival) == texts(m, m.home) == {"everywhere"}
    assert texts(m, m.repository("work/acme/cloned", BLOG)) == {"everywhere"}


@pytest.mark.parametrize("kind", ["hg", "jj"])
def test_mercurial_and_jujutsu_go_by_their_origin_and_follow_a_move(m, shop, kind):
    assert "in shop" in texts(m, by_hand(m, "clone", kind, SHOP))
    folder = by_hand(m, "draft", kind)
    m("note", "drafted", cwd=plain(m, "draft/src"))
    assert "drafted" in texts(m, folder.rename(m.home / "final"))


@pytest.mark.parametrize("is_colocated", [False, True])
def test_a_further_jujutsu_workspace_shares_the_log_and_has_no_branch(m, is_colocated):
    first, second = by_hand(m, "first", "jj"), plain(m, "second/.jj").parent
    (second / ".jj/repo").write_text("../../first/.jj/repo")
    if is_colocated:
        m.git(first, "init")
        m.git(first, "commit", "--allow-empty", "-m", "Start")
    m("note", "Port 5433", cwd=first)
    if is_colocated:
        m.git(first, "checkout", "-b", "feat")
        m.git(first, "commit", "--allow-empty", "-m", "Work")
        m("note", "Tried Redis", cwd=first)
        assert "[on branch feat] Tried Redis" in m("wake", cwd=second)
    m("note", "Port 5544", "--replaces", 0, cwd=second)
    if is_colocated:
        m.git(first, "checkout", "main")
    for folder in (first, second):
        lines = m.json("wake", cwd=folder)["lines"]
        (port,) = [line for line in lines if "Port" in line["text"]]
        assert port["text"] == "Port 5544" and "branch" not in port


def test_a_repository_made_without_gits_templates_is_a_project(m):
    for name in ("draft", "other"):
        m.git(m.home, "init", "--template=", name)
    m("note", "drafted", cwd=plain(m, "draft/src"))
    assert texts(m, m.home / "draft") == {"drafted"}
    assert texts(m, m.home / "other") == set()


def test_a_log_that_began_in_a_subfolder_is_named_and_not_read(m):
    m("note", "deep", cwd=plain(m, "acme/src"))
    reply = m("wake", cwd=m.home / "acme")
    assert "The log src" in reply and texts(m, m.home / "acme") == set()
    run_offered(m, reply, m.home / "acme")
    assert texts(m, m.home / "acme") == {"deep"}


def test_only_the_home_folder_the_root_and_the_option_write_to_the_global_log(m):
    m("note", "home")
    m("note", "root", cwd="/")
    m("note", "option", "--global", cwd=plain(m, "acme"))
    m("note", "under home", cwd=m.home / "acme")
    m("note", "above home", cwd=m.home.parent)
    assert texts(m, m.home) == {"home", "root", "option"}
    assert texts(m, plain(m, "rival")) == {"home", "root", "option"}


def test_a_catch_all_folder_does_not_share_its_log(m):
    m("note", "loose", cwd=plain(m, "Downloads"))
    m("note", "discount", cwd=plain(m, "Downloads/acme"))
    assert texts(m, m.home / "Downloads") == {"loose"}
    assert texts(m, plain(m, "Downloads/rival")) == set()


def test_a_plain_folder_keeps_its_notes_when_it_becomes_a_repository(m):
    folder = plain(m, "draft")
    m("note", "plain", cwd=folder)
    m.git(folder, "init")
    m("note", "git", cwd=folder)
    m.git(folder, "remote", "add", "origin", SHOP)
    m("wake", cwd=folder)
    assert found(m, cwd=m.repository("clone", SHOP)) == {"0": "plain", "1": "git"}
    shutil.rmtree(folder / ".git")
    m.git(folder, "init")
    m.git(folder, "remote", "add", "origin", BLOG)
    assert found(m, cwd=folder) == {}


def test_a_clone_into_an_emptied_folder_does_not_get_its_notes(m):
    source, folder = m.repository("source"), plain(m, "workspace")
    m.git(source, "commit", "--allow-empty", "-m", "start")
    m("note", "first client", cwd=folder)
    m.git(folder, "clone", source, ".")
    assert found(m, cwd=folder) == {}


# Origins that mislead, and folders that part ways


@pytest.mark.parametrize("blog_is_known", [False, True])
def test_going_back_to_the_first_origin_undoes_a_mistaken_one(m, shop, blog_is_known):
    blog = m.repository("blog", BLOG)
    if blog_is_known:
        m("note", "in blog", cwd=blog)
    for origin in (BLOG, SHOP):
        m.git(shop, "remote", "set-url", "origin", origin)
        m("wake", cwd=shop)
    m("note", "in blog", cwd=blog)
    m("note", "back in shop", cwd=shop)
    assert texts(m, shop) == {"everywhere", "in shop", "back in shop"}
    assert texts(m, blog) == {"everywhere", "in blog"}
    assert texts(m, m.repository("clone", BLOG)) == {"everywhere", "in blog"}


def test_a_note_warns_that_the_origin_has_changed(m, shop):
    assert m("note", "before", cwd=shop) == "Saved as #1.\n"
    m.git(shop, "remote", "set-url", "origin", BLOG)
    reply = m("note", "after", cwd=shop)
    assert "origin has changed" in reply
    run_offered(m, reply, shop)
    assert m("note", "in blog", cwd=shop).startswith("Saved as #0.")
    assert texts(m, shop) == {"everywhere", "in blog"}


@pytest.mark.parametrize(
    "origins",
    [
        ["acme@host:app.git", "beta@host:app.git"],
        ["ssh://acme@host/~/app.git", "ssh://beta@host/~/app.git"],
        ["ssh://git@localhost:2201/app.git", "ssh://git@localhost:2202/app.git"],
        ["http://localhost:3001/team/app.git", "http://localhost:3002/team/app.git"],
    ],
    ids=["accounts", "homes", "ssh ports", "http ports"],
)
def test_accounts_and_local_ports_tell_origins_apart(m, origins):
    for n, origin in enumerate(origins):
        m("note", f"client {n}", cwd=m.repository(f"first{n}", origin))
    for n, origin in enumerate(origins):
        assert texts(m, m.home / f"first{n}") == {f"client {n}"}
        assert texts(m, m.repository(f"second{n}", origin)) == {f"client {n}"}


def test_unlink_makes_a_subfolder_of_a_plain_project_its_own(m):
    m("note", "above", cwd=plain(m, "clients"))
    acme = plain(m, "clients/acme")
    assert texts(m, acme) == {"above"}
    m("project", "unlink", "clients", cwd=acme)
    m("note", "below", cwd=acme)
    assert texts(m, acme) == texts(m, plain(m, "clients/acme/src")) == {"below"}
    assert texts(m, m.home / "clients") == {"above"}


@pytest.mark.parametrize("ignored", ["private", "private/app"])
def test_a_worktree_of_an_ignored_repository_is_ignored(m, ignored):
    app = m.repository("private/app")
    m.git(app, "commit", "--allow-empty", "-m", "start")
    m.git(app, "worktree", "add", m.home / "tree")
    m("project", "ignore", cwd=m.home / ignored)
    assert "ignore" in m.fails("note", "confidential", cwd=m.home / "tree")
    assert m.files_holding("confidential") == []


def test_a_pattern_in_the_ssh_configuration_names_the_host(m, shop):
    (plain(m, ".ssh") / "config").write_text("Host *.w\n  HostName example.com\n")
    assert "in shop" in texts(m, m.repository("a", "git@code.w:acme/shop.git"))
    assert "in shop" not in texts(m, m.repository("b", "git@code.x:acme/shop.git"))


def test_a_plain_folder_on_windows_keeps_its_log_in_any_python(m, monkeypatch):
    (folder := m.home / "papers" / "drafts").mkdir(parents=True)
    with monkeypatch.context() as before_3_12:
        before_3_12.setattr(memo, "folder_identity", lambda path: f"path {path}")
        memo.note(m.api(folder.parent), "The walrus likes clams")
    monkeypatch.setattr(memo, "ON_WINDOWS", True)
    assert memo.folder_identity(str(folder)).endswith(f" {folder.stat().st_ctime}")
    for each in (folder, folder.parent):
        assert [line["id"] for line in memo.wake(m.api(each))["lines"]] == ["0"]
