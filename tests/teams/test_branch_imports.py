"""A file of rules that is imported again, amid branches, worktrees and moves."""

import pytest
from support.branching import Checkout, new_shop


def import_rules(shop, port):
    shop.commit("RULES.md", f"- Sign each commit\n- The cache is on port {port}")
    shop("import", "RULES.md")


def test_a_file_imported_again_on_a_branch_changes_only_that_branch(m):
    shop = new_shop(m)
    import_rules(shop, 6379)
    before = shop.wake()
    shop.git("checkout", "-b", "feat")
    import_rules(shop, 6380)
    after = [*before[:2], "#3 The cache is on port 6380"]
    assert shop.wake() == after
    shop.git("checkout", "main")
    assert shop.wake()[2:] == [
        "#2 [replaced by #3 on branch feat] The cache is on port 6379",
        "#3 [on branch feat] The cache is on port 6380",
    ]
    assert "Imported nothing" in shop("import", "RULES.md")
    shop.merge("--squash")
    assert shop.wake() == after


def test_a_branch_with_an_older_file_takes_back_no_edit_of_mains(m):
    shop = new_shop(m)
    shop.commit("RULES.md", "- Port 1\n- Use uv\n- Use ruff\n- Use tabs")
    shop("import", "RULES.md")
    shop.git("branch", "feat")
    shop.commit("RULES.md", "- Port 2\n- Use uv\n- Use ruff\n- Use tabs")
    shop("import", "RULES.md")
    shop.git("checkout", "feat")
    shop.commit("RULES.md", "- Port 1\n- Use uv\n- Use ruff\n- Use spaces")
    for _ in range(2):
        assert "No longer in the file" not in shop("import", "RULES.md")
    shop.git("checkout", "main")
    shop.merge("--squash")
    assert shop.wake()[1:] == ["#2 Use uv", "#3 Use ruff", "#5 Port 2", "#6 Use spaces"]


def test_a_branch_that_goes_back_to_an_old_line_changes_nothing_on_main(m):
    shop = new_shop(m)
    import_rules(shop, 6379)
    import_rules(shop, 6380)
    before = shop.wake()
    shop.git("checkout", "-b", "feat")
    shop("import", "RULES.md")
    shop.commit("RULES.md", "- Sign each commit\n- The cache is on port 6379")
    reply = shop("import", "RULES.md")
    assert "`restore` any that holds.\n  #2: The cache is on port 6379" in reply
    shop.git("checkout", "main")
    assert shop.wake() == before


def test_an_edit_that_was_undone_with_its_branch_can_be_made_on_main(m):
    shop = new_shop(m)
    import_rules(shop, 6379)
    shop.git("checkout", "-b", "feat")
    import_rules(shop, 6380)
    shop.git("checkout", "main")
    shop.git("branch", "-D", "feat")
    shop.answer("undo")
    import_rules(shop, 6380)
    assert shop.wake()[2:] == ["#3 The cache is on port 6380"]


def test_a_line_that_a_branch_edits_and_edits_back_ends_as_it_began(m):
    shop = new_shop(m)
    import_rules(shop, 6379)
    before = shop.wake()
    shop.git("checkout", "-b", "feat")
    import_rules(shop, 6380)
    import_rules(shop, 6379)
    assert shop.wake() == before
    shop.commit("work")
    shop.git("checkout", "main")
    assert before[2] in shop.wake()
    shop.merge("--squash")
    assert shop.wake() == before


def test_a_line_that_went_back_after_a_merge_is_listed_and_can_be_edited(m):
    shop = new_shop(m)
    rules = "- The cache is on port {}\n- Sign each commit"
    shop.commit("RULES.md", rules.format(6379))
    shop("import", "RULES.md")
    shop.git("checkout", "-b", "feat")
    shop.commit("RULES.md", rules.format(6380))
    shop("import", "RULES.md")
    shop.git("checkout", "main")
    shop.merge("--squash")
    shop.git("revert", "--no-edit", "HEAD")
    reply = shop("import", "RULES.md")
    assert "`restore` any that holds.\n  #1: The cache is on port 6379" in reply
    shop.commit("RULES.md", rules.format(7000))
    shop("import", "RULES.md")
    assert shop.wake()[1:] == ["#2 Sign each commit", "#4 The cache is on port 7000"]


def test_a_file_is_the_same_in_each_worktree_of_a_repository_with_no_origin(m):
    shop = new_shop(m)
    import_rules(shop, 6379)
    tree = shop.worktree("feat")
    import_rules(tree, 6380)
    assert tree.wake()[2:] == ["#3 The cache is on port 6380"]
    assert shop.wake()[-1] == "#3 [on branch feat] The cache is on port 6380"


def test_a_file_is_the_same_when_its_repository_moves_or_changes_its_origin(m):
    shop = new_shop(m)
    import_rules(shop, 6379)
    shop = Checkout(m, shop.folder.rename(m.home / "store"))
    import_rules(shop, 6380)
    shop.git("remote", "add", "origin", "https://example.com/ada/shop")
    import_rules(shop, 6381)
    shop.git("remote", "set-url", "origin", "https://example.com/acme/shop")
    import_rules(shop, 6382)
    lines = [line["text"] for line in shop.json("wake")["lines"]]
    assert lines == ["Port 5433", "Sign each commit", "The cache is on port 6382"]


@pytest.mark.parametrize("has_origin", [False, True])
def test_a_file_that_the_release_imported_keeps_its_edits_and_erasures(
    m, machine, released_launcher, has_origin
):
    shop = new_shop(m)
    if has_origin:
        shop.git("remote", "add", "origin", "https://example.com/acme/shop")
    old = machine("old", memory=m.memory, init=False)
    old.launcher = released_launcher
    rules = "## {}\n- Feed the walrus\n- Sign each commit\n- Use port {}"
    shop.commit("RULES.md", rules.format("Rules", 6379))
    old("import", "RULES.md", cwd=shop.folder)
    (hit,) = shop.json("recall", "walrus")["hits"]
    shop("erase", hit["id"], "--yes")
    shop.commit("RULES.md", rules.format("Laws", 6380))
    shop("import", "RULES.md")
    lines = [line["text"] for line in shop.json("wake")["lines"]]
    assert lines[1:] == ["Laws: Sign each commit", "Laws: Use port 6380"]
