"""The Markdown vault, and what can be told of the HTML page without a browser."""

import json
import os
import re
import shutil
from html.parser import HTMLParser

import pytest
from support.importing import load

MARKUP = [
    "[[nowhere]] ![[picture.png]] [link](https://example.com)",
    "</script><script>alert(1)</script> <!-- &amp; @DATA@",
    "#tag **bold** _slant_ `code` ~~gone~~ ==lit== $x$ %%hidden%% a|b",
    "first\n---\n# heading\n```\n> quote",
    "ends like a block ^n0",
    "ends in a backslash \\",
    "\\[[escaped already]]",
    "Łódź 東京 🙂",
]


def read(folder):
    return {
        path.relative_to(folder).as_posix()[:-3]: path.read_text("utf-8")
        for path in folder.rglob("*.md")
    }


def vault(m, *words):
    """The exported pages by name. All links must resolve, and reach every page."""
    m("export", "--format", "markdown", "vault", *words)
    pages = read(m.cwd / "vault")
    reached = ["memo"]
    for name in reached:
        body = re.sub(r"\\.", "", pages[name].partition("\n---\n")[2])
        for target, block in re.findall(r"\[\[([^]|#]*)(?:#(\^\w+))?[^]]*]]", body):
            assert target in pages, f"{name} links to {target}"
            assert not block or pages[target].count(f" {block}\n") == 1, (
                f"{name} links to {target}#{block}"
            )
            if target not in reached:
                reached.append(target)
    assert {name for name in pages if not name.startswith("mine/")} == set(reached)
    return pages


def front_matter(page):
    assert page.startswith("---\ngenerator: memo\n")
    return {
        name: json.loads(value)
        for name, value in re.findall(r"(\w+): (.*)", page.split("---\n")[1])[1:]
    }


@pytest.fixture
def story(m):
    """21 summarised notes over two days, and a project with one note.

    The first note came from a conversation.
    """
    load(
        m,
        {"text": "Chose Postgres.", "session": "s1"},
        *[
            {"text": f"Crate {n} shipped.", "time": "2026-06-02T09:00:00Z"}
            for n in range(1, 21)
        ],
        {"role": "user", "session": "s1", "text": "Which database?"},
        {
            "role": "assistant",
            "session": "s1",
            "text": "One with queues.",
            "time": "2026-06-03T09:00:00Z",
        },
        {"project": "shop", "text": "The shop opens at nine."},
    )
    m.pay_naps()


def test_each_page_says_what_it_is(m, story):
    facts = {name: front_matter(page) for name, page in vault(m).items()}
    assert facts["shop/shop"].items() >= {"type": "project", "project": "shop"}.items()
    assert (
        facts["global/days/2026-06-02"].items()
        >= {"type": "day", "date": "2026-06-02"}.items()
    )
    assert (
        facts["global/summaries/0-15"].items()
        >= {"type": "summary", "project": "global"}.items()
    )
    assert [
        fact["session"] for fact in facts.values() if fact.get("type") == "conversation"
    ] == ["s1"]


def test_links_lead_from_a_summary_down_to_a_conversation(m, story):
    pages = vault(m)
    assert "about 0-15" in pages["global/summaries/0-15"]
    assert "[[global/summaries/0-7|0-7]]" in pages["global/summaries/0-15"]
    assert (
        "[[global/days/2026-06-01#^n0|0]] Chose Postgres."
        in pages["global/summaries/0-7"]
    )
    talk = re.search(
        r"Postgres\. \(\[\[(.*)\|conversation", pages["global/days/2026-06-01"]
    )[1]
    assert "**user**: Which database?\n\n**assistant**: One with queues." in pages[talk]


@pytest.mark.parametrize("lines", [2, 4, 96])
def test_links_resolve_at_any_size_of_wake_and_before_any_nap(m, lines):
    m.fill(59)
    m("config", f"WAKE_LINES={lines}")
    assert "excerpt" in vault(m)["global/summaries/0-31"]


def test_pins_and_corrections_are_marked(m, story):
    m("pin", "5")
    m("note", "Crate 3 sank.", "--replaces", "3")
    pages = vault(m)
    assert re.search(
        r"~~Crate 3 shipped\.~~ \(replaced by \[\[.*\^n21\|21]]\)",
        pages["global/days/2026-06-02"],
    )
    assert "Crate 3 sank." in pages["global/summaries/0-15"]
    assert "Crate 5 shipped. (pinned)" in pages["global/global"]


def test_repeating_rewrites_only_the_pages_that_changed(m, story):
    def inodes():
        return {
            name: (m.cwd / "vault" / f"{name}.md").stat().st_ino for name in vault(m)
        }

    before = inodes()
    load(m, {"project": "shop", "text": "It shuts at five."})
    assert {name for name, _ in inodes().items() - before.items()} == {
        "shop/shop",
        "shop/days/2026-06-01",
    }


def test_the_users_files_are_left_alone_even_copies_of_memos(m, story):
    vault(m)
    mine = m.cwd / "vault/mine"
    mine.mkdir()
    (mine / "diary.md").write_text("---\ntags: diary\n---\nDear diary.\n")
    (mine / "annotated.md").write_bytes(
        (m.cwd / "vault/shop/shop.md").read_bytes() + b"My own thoughts.\n"
    )
    m("export", "--format", "markdown", mine / "another vault")
    before = read(mine)
    vault(m)
    assert read(mine) == before


def test_a_users_file_in_the_way_stops_the_export_before_it_writes(m, story):
    (m.cwd / "memo.md").write_text("Mine.")
    assert "memo.md is not memo's own file" in m.fails(
        "export", "--format", "markdown", "."
    )
    assert read(m.cwd) == {"memo": "Mine."}


def test_exporting_one_project_keeps_the_others(m, story):
    whole = vault(m)
    assert vault(m, "--project", "shop") == whole
    shutil.rmtree(m.cwd / "vault")
    assert set(vault(m, "--project", "shop")) == {
        "memo",
        "shop/shop",
        "shop/days/2026-06-01",
    }


def test_erased_text_leaves_with_the_next_export(m):
    load(
        m,
        {
            "role": "user",
            "session": "s1",
            "text": "Tell the zebra.",
            "time": "2026-05-01T09:00:00Z",
        },
    )
    m.fill(6)
    m("note", "Crate 3 is heavy.", "--replaces", "3")
    m("note", "Crate 3 holds a zebra.", "--replaces", "6", "--pin")
    m("nap", "0-7", "Crates, and a zebra.")
    assert "zebra" in str(vault(m)) and "zebra" in m("export", "--format", "html")
    m("erase", *[hit["id"] for hit in m.json("search", "zebra")["hits"]], "--yes")
    assert "zebra" not in str(vault(m)) + m("export", "--format", "html")
    assert "global/days/2026-05-01" not in vault(m)


def test_markup_stays_text_in_the_vault(m):
    load(m, *[{"text": text} for text in MARKUP])
    load(
        m,
        *[
            {"text": text, "session": text, "speaker": text, "role": "user"}
            for text in MARKUP
        ],
    )
    m("nap", "0-7", MARKUP[0])
    pages = vault(m)
    notes = re.findall(
        r"^- \[\[.*?]] (.*) \^n\d$", pages["global/days/2026-06-01"], re.M
    )
    assert [
        re.sub(r"\\(.)", r"\1", note.replace("<br>", "\n")) for note in notes
    ] == MARKUP
    assert not set("[]<>#*_`~=$%|^&") & set(re.sub(r"\\.|<br>", "", "".join(notes)))
    assert sum(
        front_matter(page).get("type") == "conversation" for page in pages.values()
    ) == len(MARKUP)


@pytest.mark.parametrize(
    "name", ["memo", "global", "days", "a b#c|d^[e]", ".hidden", "東京", "x" * 90]
)
def test_projects_with_awkward_names_get_pages_of_their_own(m, name):
    m("note", "Everywhere.")
    for owner in ("ada", "bob"):
        m("note", f"By {owner}.", cwd=m.repository(f"{owner}/{name}"))
    homes = [
        page
        for page in vault(m).values()
        if front_matter(page).get("type") == "project"
    ]
    assert sorted(re.findall(r"]] (.*)\.\n", page) for page in homes) == [
        ["By ada"],
        ["By bob"],
        ["Everywhere"],
    ]


def test_an_empty_memory_exports_in_every_format(m):
    assert m("export") == "" and "Wrote memo.html" in m(
        "export", "--format", "html", "memo.html"
    )
    assert list(vault(m)) == ["memo"]


def test_a_vault_needs_a_folder(m, story):
    assert "Say where to write" in m.fails("export", "--format", "markdown")
    (m.cwd / "taken").write_text("Mine.")
    m.fails("export", "--format", "markdown", "taken")
    assert (m.cwd / "taken").read_text() == "Mine."


def test_the_page_is_self_contained_whatever_the_notes_hold(m):
    load(m, *[{"text": text} for text in MARKUP])
    page, tags, parser = m("export", "--format", "html"), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(
        {"tag": tag, **dict(attributes)}
    )
    parser.feed(page)
    assert [tag["tag"] for tag in tags].count("script") == 2
    assert not [tag for tag in tags if tag.keys() & {"src", "href", "action"}]
    assert any(tag.get("content", "").startswith("default-src 'none'") for tag in tags)
    data = re.search(r'id="data">(.*?)</script>', page)[1]
    assert [note["text"] for note in json.loads(data)["logs"][0]["notes"]] == MARKUP
    assert not re.search(r"https?:|url\(|@import|fetch\(", page.replace(data, ""))


def page_logs(m, *words):
    page = m("export", "--format", "html", *words)
    logs = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["logs"]
    return {log["name"]: log for log in logs}


@pytest.mark.parametrize("setting", ["WAKE_LINES=", "WAKE_LINES=9", "WAKE_LINES=200"])
def test_the_page_holds_each_projects_wake(m, setting):
    shop = m.repository("shop")
    m.fill(70, "Everywhere {}. " + "More words. " * 30)
    m.fill(90, "Crate {}. " + "More words. " * 30, cwd=shop)
    m.pay_naps(cwd=shop)
    m("note", "Crate 3 sank.", "--replaces", 3, "--pin", cwd=shop)
    m("config", setting)
    for name, log in page_logs(m).items():
        parts = []
        while not parts or parts[-1]["closing"] != ["You are awake."]:
            parts.append(m.json("wake", len(parts) + 1, "--project", name))
        assert log["wake"] == [line for part in parts for line in part["lines"]]


def test_the_page_of_one_project_has_nothing_of_any_other_log(m):
    shop = m.repository("shop")
    m("note", "A walrus, everywhere.", "--pin")
    load(m, {"project": "pelican", "text": "A linked walrus."})
    m("project", "link", "pelican", cwd=shop)
    m("note", "Crates.", cwd=shop)
    page = m("export", "--format", "html", "--project", "shop", cwd=shop)
    assert "walrus" not in page and "pelican" not in page
    assert page_logs(m, "--project", "shop")["shop"]["withheld"] == 2


def test_the_pages_commands_name_no_folder_of_the_user(m):
    m("note", "Crates.", cwd=m.repository("shop"))
    assert page_logs(m)["shop"]["commands"]["Pin"] == "memo pin shop:ID@KEY"
    (m.home / ".memo" / "memo").symlink_to(m.launcher)
    assert page_logs(m)["shop"]["commands"]["Pin"] == "~/.memo/memo pin shop:ID@KEY"
    page = m("export", "--format", "html")
    assert str(m.home) not in page and m.launcher not in page


def test_export_does_not_replace_a_device_or_a_pipe(m, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    m("note", "something")
    assert "not a plain file" in m.fails("export", tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_the_vault_tells_where_a_note_holds(m):
    shop = m.repository("shop")
    (shop / "web").mkdir()
    m.git(shop, "commit", "--allow-empty", "-m", "Begin")
    m("note", "Port two", cwd=shop)
    m("note", "Run pnpm", cwd=shop / "web")
    m.git(shop, "switch", "-c", "feat")
    m.git(shop, "commit", "--allow-empty", "-m", "Work")
    m("note", "Port three", "--replaces", 0, cwd=shop)
    page = vault(m)["shop/shop"]
    assert "Port two (replaced by shop:2 on branch feat)" in page.replace("\\#", "")
    assert "Run pnpm (in web)" in page and "Port three (on branch feat)" in page
