"""A note's branch, folder and files show only where they matter. Git is real."""

import pytest


def commit(m, folder, message):
    m.git(folder, "add", "-A")
    m.git(folder, "commit", "--allow-empty", "-m", message)


def tagged(m, folder, tag):
    """That tag of the newest note in a wake."""
    return m.json("wake", cwd=folder)["lines"][-1].get(tag)


@pytest.fixture
def shop(m):
    folder = m.repository("shop")
    (folder / "packages/web").mkdir(parents=True)
    (folder / "packages/web/app.js").touch()
    (folder / "setup.py").touch()
    commit(m, folder, "start")
    return folder


@pytest.fixture
def feature(m, shop):
    """On main, with a note from a branch that has a commit of its own."""
    m.git(shop, "checkout", "-b", "feat/redis")
    (shop / "cache.py").touch()
    commit(m, shop, "cache")
    m("note", "Sessions are kept by cache.py.", cwd=shop)
    assert tagged(m, shop, "branch") is None
    m.git(shop, "checkout", "main")
    return shop


@pytest.mark.parametrize("packed", [False, True])
def test_a_note_from_an_unmerged_branch_says_so(m, feature, packed):
    if packed:
        m.git(feature, "pack-refs", "--all")
    for words in (["wake"], ["search", "sessions"], ["recall", "Sess"], ["zoom", 0]):
        assert "[on branch feat/redis] Sessions" in m(*words, cwd=feature)
    assert tagged(m, feature, "gone") is None


def test_so_does_one_from_a_branch_with_nothing_committed(m, shop):
    m.git(shop, "checkout", "-b", "idea")
    m("note", "Sessions are in Redis.", cwd=shop)
    m.git(shop, "checkout", "main")
    assert tagged(m, shop, "branch") == "idea"


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("how", ["--ff-only", "--no-ff"])
def test_the_tag_goes_when_the_branch_is_merged(m, feature, how, deleted):
    assert tagged(m, feature, "branch")
    m.git(feature, "merge", how, "--no-edit", "feat/redis")
    if deleted:
        m.git(feature, "branch", "-d", "feat/redis")
    assert "[" not in m("wake", cwd=feature)


def test_the_tag_stays_when_the_branch_is_deleted_unmerged(m, feature):
    m.git(feature, "branch", "-D", "feat/redis")
    assert tagged(m, feature, "branch") == "feat/redis"


def test_a_branch_made_from_it_has_its_facts(m, feature):
    m.git(feature, "checkout", "-b", "next", "feat/redis")
    assert tagged(m, feature, "branch") is None


def test_a_note_from_main_is_not_tagged(m, feature):
    commit(m, feature, "ahead")
    m("note", "Prices are in cents.", cwd=feature)
    m.git(feature, "checkout", "feat/redis")
    assert tagged(m, feature, "branch") is None


def test_a_worktree_has_its_own_branch_and_root(m, shop):
    tree = m.home / "tree"
    m.git(shop, "worktree", "add", "-b", "side", tree)
    commit(m, tree, "aside")
    m("note", "Run the tests here.", cwd=tree / "packages/web")
    assert tagged(m, tree, "branch") is None
    assert "[on branch side] [in packages/web] Run" in m("wake", cwd=shop)
    m.git(shop, "merge", "side")
    assert tagged(m, shop, "branch") is None


def test_a_global_note_has_no_place(m, feature):
    m.git(feature, "checkout", "feat/redis")
    m("note", "Run app.js here.", "--global", cwd=feature / "packages/web")
    m.git(feature, "checkout", "main")
    assert "[" not in m("zoom", "g0", cwd=feature)


@pytest.mark.parametrize(
    ("text", "folder"),
    [
        ("Run the tests here.", "packages/web"),
        ("The router is in app.js.", "packages/web"),
        ("Lance les tests ici.", "packages/web"),
        ("Run the tests in packages/web.", None),
    ],
)
def test_a_folder_is_shown_elsewhere_unless_the_note_names_it(m, shop, text, folder):
    m("note", text, cwd=shop / "packages/web")
    assert tagged(m, shop, "folder") == folder
    assert tagged(m, shop / "packages/web", "folder") is None


def test_a_nap_is_told_the_folder_even_there(m, shop):
    m("note", "Run the tests here.", cwd=shop / "packages/web")
    m.fill(7, cwd=shop)
    assert "[in packages/web] Run" in m("nap", "--every", cwd=shop / "packages/web")


@pytest.mark.parametrize("folder", ["", "packages/web"])
@pytest.mark.parametrize("word", ["setup.py.", "`setup.py`", "(setup.py:12)"])
def test_a_file_that_was_there_and_is_gone_is_named(m, shop, folder, word):
    m("note", f"Not never.py but {word}", cwd=shop / folder)
    assert tagged(m, shop, "gone") is None
    (shop / "setup.py").unlink()
    assert "[gone: setup.py] Not" in m("wake", cwd=shop)
    (shop / "setup.py").touch()
    assert tagged(m, shop, "gone") is None


def test_a_file_is_looked_for_in_the_notes_folder_and_project(m, shop):
    m("note", "The router is in app.js.", cwd=shop / "packages/web")
    assert tagged(m, shop, "gone") is None
    assert "gone" not in m("wake", "--all", cwd=m.repository("blog"))
    m.git(shop, "mv", "packages/web/app.js", "app.js")
    assert tagged(m, shop, "gone") == ["app.js"]


@pytest.fixture
def corrected(m, feature):
    """On main, whose #1 was replaced by #2 on the branch."""
    m("note", "The queue is in Postgres.", cwd=feature)
    m.git(feature, "checkout", "feat/redis")
    m("note", "The queue is in Redis.", "--replaces", 1, cwd=feature)
    assert "Postgres" not in m("wake", cwd=feature)
    m.git(feature, "checkout", "main")
    return feature


def test_what_a_branch_corrected_is_shown_elsewhere_until_the_merge(m, corrected):
    wake = m("wake", cwd=corrected)
    assert "[replaced by #2 on branch feat/redis] The queue is in Postgres." in wake
    assert "[on branch feat/redis] The queue is in Redis." in wake
    m.git(corrected, "merge", "feat/redis")
    assert "Postgres" not in m("wake", cwd=corrected)


def test_a_nap_is_shown_both_sides_of_a_branchs_correction(m, corrected):
    m.fill(5, cwd=corrected)
    assert "Postgres. (On branch feat/redis: The queue" in m(
        "nap", "--every", cwd=corrected
    )


def test_forgetting_holds_on_every_branch_after_the_merge(m, feature):
    m("note", "The queue is in Postgres.", cwd=feature)
    m.git(feature, "checkout", "feat/redis")
    m("forget", 1, cwd=feature)
    assert "Postgres" not in m("wake", cwd=feature)
    m.git(feature, "checkout", "main")
    assert "[forgotten on branch feat/redis] The queue" in m("wake", cwd=feature)
    m.git(feature, "merge", "feat/redis")
    assert "Postgres" not in m("wake", cwd=feature)


@pytest.mark.parametrize(
    "subject",
    ["Merge pull request #7 from acme/feat/redis", "Merge branch 'feat/redis'"],
)
def test_a_merge_made_upstream_is_seen(m, feature, subject):
    upstream = m.home / "upstream"
    m.git(feature, "clone", feature, upstream)
    m.git(upstream, "merge", "--no-ff", "-m", subject, "origin/feat/redis")
    m.git(feature, "branch", "-D", "feat/redis")
    assert tagged(m, feature, "branch") == "feat/redis"
    m.git(feature, "pull", "--ff-only", upstream, "main")
    assert tagged(m, feature, "branch") is None


def test_after_a_squash_merge_the_tag_goes_and_the_fact_is_a_repeat(m, feature):
    m.git(feature, "merge", "--squash", "feat/redis")
    commit(m, feature, "squashed")
    assert tagged(m, feature, "branch") is None
    assert "Already noted" in m("note", "Sessions are kept by cache.py.", cwd=feature)


def test_after_a_merge_that_git_cannot_show_it_is_noted_again_untagged(m, feature):
    m.git(feature, "checkout", "feat/redis")
    (feature / "cache.py").write_text("# as it was written")
    m.git(feature, "commit", "--all", "--amend", "--no-edit")
    m.git(feature, "checkout", "main")
    m.git(feature, "merge", "--squash", "feat/redis")
    (feature / "cache.py").write_text("# as the reviewer wants it")
    commit(m, feature, "squashed")
    assert tagged(m, feature, "branch") == "feat/redis"
    assert "Saved as #1" in m("note", "Sessions are kept by cache.py.", cwd=feature)
    assert tagged(m, feature, "branch") is None
    m("forget", 0, "--replaced-by", 1, cwd=feature)
    assert "[" not in m("wake", cwd=feature)


def test_a_note_from_main_is_a_repeat_on_a_branch(m, feature):
    m("note", "Prices are in cents.", cwd=feature)
    m.git(feature, "checkout", "feat/redis")
    assert "Already noted" in m("note", "Prices are in cents.", cwd=feature)


@pytest.mark.parametrize("text", ["Run the tests here.", "Lance les tests ici."])
def test_a_note_is_a_repeat_only_in_its_own_folder(m, shop, text):
    m("note", text, cwd=shop / "packages/web")
    assert "Already noted" in m("note", text, cwd=shop / "packages/web")
    assert "Saved as #1" in m("note", text, cwd=shop)


def test_a_note_with_too_many_attributes_gives_up_its_folder_before_its_branch(m, shop):
    branch, deep = "b" * 140, shop / ("d" * 80)
    deep.mkdir()
    m.git(shop, "checkout", "-b", branch)
    commit(m, shop, "work")
    m("note", "The cache is warm.", cwd=deep, env={"CLAUDE_CODE_SESSION_ID": "s" * 36})
    m.git(shop, "checkout", "main")
    (line,) = m.json("wake", cwd=shop)["lines"]
    assert (line["text"], line["branch"]) == ("The cache is warm.", branch)
    assert deep.name not in m("zoom", 0, cwd=shop)
