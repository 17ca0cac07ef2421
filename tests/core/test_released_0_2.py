"""What memo 0.2.0 wrote opens whole. Never regenerate the sample.

The script of commit fdcda72 made it, on two machines that synced through one remote.

    memory/              the first machine's memory, after the last sync
    team/                the shop's .memo folder
    remote.fast-export   the remote, with its seven commits
    connected/           the first machine's settings, and from its folder in
                         ~/.memo/sync, `last-sync` and git's `config`
    export.jsonl         what the release exported
    team-export.jsonl    the same, with --project team

Both machines moved g2 before they synced, one to the shop and one to the blog, which
was later renamed to journal. The project draft was erased, and then got another note.
shop:11 and the correction shop:12 were written on the branch billing. g7 expires in
2037, so no test expects it in a wake.
"""

import re
import shutil
import subprocess
import zlib

import pytest
from support.releases import Release

RELEASE = Release("0.2.0")
SAMPLE = RELEASE.sample
ERASED = ["zanzibar", "marzipan", "quokka"]  # g3, draft:0 and team:4
PINS = [
    "Backups run at midnight.",
    "Never push to main.",
    "The shop indents with tabs.",
]
TODOS = ["Renew the domain.", "Write the refund page."]


@pytest.fixture
def m(machine):
    return RELEASE.restore(machine("home", init=False))


@pytest.fixture
def shop(m):
    return checkout(m, "shop")


@pytest.fixture
def team(shop):
    """The shop's checkout, with its team log."""
    shutil.copytree(SAMPLE / "team", shop / ".memo")
    return shop


@pytest.fixture
def remote(hub):
    """The hub, holding what the release pushed."""
    subprocess.run(
        ["git", "--git-dir", hub.path, "fast-import", "--quiet"],
        input=(SAMPLE / "remote.fast-export").read_bytes(),
        check=True,
    )
    return hub


@pytest.fixture
def connected(remote):
    """The first machine, with the paths in its connection changed to this test's."""
    m = RELEASE.restore(remote.machine("first", init=False))

    def relocated(name):
        text = (SAMPLE / "connected" / name).read_text(encoding="utf-8")
        text = text.replace("/home/shared/memory.git", remote.url)
        text = text.replace("/home/you/.memo/memory", str(m.memory))
        return text.replace(checksum("/home/you/.memo/memory"), checksum(m.memory))

    folder = m.home / ".memo/sync" / f"{checksum(m.memory)}-{checksum(remote.url)}"
    m.git(m.home, "clone", "--bare", remote.url, folder)
    shutil.copy(SAMPLE / "connected/last-sync", folder)
    (folder / "config").write_text(relocated("git-config"), encoding="utf-8")
    (m.home / ".memo/settings").write_text(relocated("settings"), encoding="utf-8")
    m.state_file("next-sync").parent.mkdir(parents=True)  # for holding back syncs
    return m


def checksum(path):
    return f"{zlib.crc32(str(path).encode()):08x}"


def checkout(m, name):
    return m.repository(name, f"https://example.com/acme/{name}.git")


def texts(m, folder, flag="text"):
    """The texts of the wake's lines, or of those that have a flag."""
    lines = m.json("wake", cwd=folder)["lines"]
    return sorted(line["text"] for line in lines if line.get(flag))


def test_every_row_is_exported_as_the_release_exported_it(m):
    assert len(RELEASE.rows()) == 37
    assert RELEASE.changed_rows(m("export")) == []
    m("wake", "--all")
    m("index", "--all")
    assert RELEASE.changed_rows(m("export")) == []  # now from the caches
    m.drop_caches()
    assert RELEASE.changed_rows(m("export")) == []


def test_wake_obeys_the_marks(m, shop):
    assert texts(m, shop, "pinned") == PINS
    assert texts(m, shop, "todo") == TODOS
    wake = m("wake", cwd=shop)
    assert "Reviews need two approvals." in wake
    assert "Reviews need one approval." not in wake
    assert "Prices are kept in cents." in wake  # forgotten, and restored
    assert "Sessions are stored in Redis." not in wake  # forgotten
    assert "Add an index on orders.email." not in wake  # a closed todo
    assert "Deploys go out on Mondays." not in wake  # moved to the team


def test_the_summaries_are_still_valid(m, team):
    assert m.json("nap", "--every", cwd=team)["due"] == []
    m("config", "WAKE_LINES=2")
    assert "Never push to main, and reviews need two" in m("zoom", "g0-15", cwd=team)
    assert "The shop uses tabs, and keeps" in m("zoom", "shop:0-15", cwd=team)
    assert "Changes need tests, deploys are" in m("wake", cwd=team)


def test_wake_tags_the_notes_of_a_branch_and_a_folder(m, shop):
    script = shop / "packages/web/build.sh"
    script.parent.mkdir(parents=True)
    script.touch()
    m.git(shop, "commit", "--allow-empty", "-m", "Start")
    m.git(shop, "switch", "-c", "billing")
    m.git(shop, "commit", "--allow-empty", "-m", "Billing")
    m.git(shop, "switch", "main")
    wake = m("wake", cwd=shop)
    assert "[in packages/web] Run build.sh before the tests." in wake
    assert "[on branch billing] Invoices are numbered by year." in wake
    assert "[on branch billing] The shop deploys to Render." in wake
    assert "[replaced by #12 on branch billing] The shop deploys to Fly.io." in wake

    script.unlink()
    m.git(shop, "merge", "billing")
    wake = m("wake", cwd=shop)
    assert re.search(r"\[gone: \S*build.sh\]", wake)
    assert "on branch" not in wake and "Fly.io" not in wake


def test_zoom_of_a_moved_note_names_its_copy(m):
    assert "was moved to #shop:8." in m("zoom", "g1")
    assert "Resellers get a 12% discount." in m("zoom", "shop:8")
    assert re.search(r"was moved to #g?10\.", m("zoom", "shop:1"))
    assert "The user writes British English." in m("zoom", "g10")


def test_a_note_that_two_machines_moved_is_in_both_logs(m):
    assert "was moved to #journal:2." in m("zoom", "g2")
    hits = m.json("recall", "WebP", "--all")["hits"]
    assert sorted(hit["id"] for hit in hits) == ["journal:2", "shop:9"]


def test_search_finds_a_turn(m, shop):
    hits = m.json("search", "broker", cwd=shop)["hits"]
    turns = [hit["text"] for hit in hits if hit["kind"] == "turn"]
    assert "Which broker should carry the orders?" in turns


def test_erased_text_shows_nowhere(m, team):
    m("export", "--format", "html", m.cwd / "memory.html")
    shown = (m.cwd / "memory.html").read_text(encoding="utf-8")
    for words in (
        ["wake", "--all"],
        ["export"],
        ["export", "--project", "team"],
        ["recall", ".", "--all"],
        ["timeline", "--all"],
        ["zoom", "g0-7"],
        ["zoom", "team:0-7"],
    ):
        shown += m(*words, cwd=team)
    for word in ERASED:
        assert word not in shown
        assert m.json("search", word, "--all", cwd=team)["hits"] == []
        assert m.files_holding(word) == []
    for id in ("g3", "draft:0", "team:4"):
        assert f"#{id} was erased." in m("zoom", id, cwd=team)


def test_an_erased_project_keeps_its_later_note(m):
    draft = checkout(m, "draft")
    m("note", "The draft has a title.", cwd=draft)
    hits = m.json("recall", "The draft", cwd=draft)["hits"]
    assert [hit["text"] for hit in hits] == [
        "The draft starts afresh.",
        "The draft has a title.",
    ]


def test_the_facts_and_the_setting_hold(m):
    projects = {project["name"]: project for project in m.json("project")["projects"]}
    assert projects["journal"]["links"] == ["shop"]
    wake = m("wake", cwd=checkout(m, "blog"))
    assert "The blog builds with Hugo." in wake and "Prices are kept in cents." in wake
    assert "ignore this folder" in m.fails("note", "A note.", cwd=checkout(m, "vault"))
    assert "ENTRY_CHARS=300" in m("config")


def test_doctor_finds_no_damage(m, team):
    assert m.json("doctor", cwd=team)["problems"] == []
    report = m("doctor", cwd=team)
    assert "no damage." in report and "lost" not in report


def test_the_team_log_is_exported_as_the_release_exported_it(m, team):
    assert len(RELEASE.rows("team-export.jsonl")) == 9
    for _ in ("without caches", "with them"):
        export = m("export", "--project", "team", cwd=team)
        assert RELEASE.changed_rows(export, "team-export.jsonl") == []


def test_the_team_log_reads_whole_on_a_machine_with_no_memory(machine):
    m = machine("colleague", init=False)
    shop = checkout(m, "shop")
    shutil.copytree(SAMPLE / "team", shop / ".memo")
    lines = m.json("wake", cwd=shop)["lines"]
    assert [(line["id"], line["author"], line["text"]) for line in lines] == [
        ("team:0", "Author One", "Every change needs a test."),
        ("team:1", "Author One", "Upgrade the payment library."),
        ("team:6", "Author One", "Deploys go out on Mondays."),
        ("team:7", "Author Two", "CI needs Node 22."),
        ("team:8", "Author Two", "Orders are queued in Postgres."),
    ]
    assert lines[0]["pinned"] and lines[1]["todo"]


def test_a_new_machine_gets_the_whole_memory_from_the_remote(remote):
    m = remote.machine("new")
    m("sync", remote.url)
    assert RELEASE.changed_rows(m("export")) == []
    assert "ENTRY_CHARS=300" in m("config")
    assert m.json("doctor")["problems"] == []
    assert not any(m.holds(word) or remote.holds(word) for word in ERASED)


def test_a_connected_machine_is_still_connected(connected, remote):
    assert connected.json("status")["sync"]["remote"] == remote.url
    assert "unsent: nothing" in connected("status")
    assert "received nothing; sent nothing." in connected("sync")
    assert RELEASE.changed_rows(connected("export")) == []


def test_a_connected_machine_takes_a_setting_that_changed_elsewhere(connected, remote):
    """Only its `last-sync` says that ENTRY_CHARS=300 is no change of its own."""
    other = remote.machine("other")
    other("sync", remote.url)
    other("config", "ENTRY_CHARS=320")
    other("sync")
    connected("sync")
    assert "ENTRY_CHARS=320" in connected("config")


def test_the_readmes_first_run_works_and_reaches_another_machine(connected, remote):
    shop = checkout(connected, "shop")
    old = "Tests need the database on port 5433."
    new = "Tests need the database on port 5434."
    habit = "The user prefers small commits."
    assert "Saved as #13." in connected("note", old, cwd=shop)
    assert "Saved as #g13." in connected("note", "--global", habit, cwd=shop)
    reply = connected("note", new, "--replaces", 13, cwd=shop)
    assert "Saved as #14." in reply and f"It replaces #13: {old}" in reply
    wake = connected("wake", cwd=shop)
    assert habit in wake and new in wake and old not in wake
    assert "You are awake." in wake
    assert "sent 3 notes" in connected("sync")

    second = remote.machine("second")
    second("sync", remote.url)
    assert second("export") == connected("export")
    changed = RELEASE.changed_rows(second("export"))
    assert [row for row in changed if row["kind"] != "project"] == []  # facts grow
    assert texts(second, checkout(second, "shop")) == texts(connected, shop)
    assert second.json("doctor")["problems"] == []


def test_the_release_and_this_script_sync_both_ways(remote, released_launcher):
    old = remote.machine("old", init=False)
    old.launcher = released_launcher
    old("init")
    assert old("--version") == "memo 0.2.0\n"
    new = remote.machine("new")
    old("sync", remote.url)
    new("sync", remote.url)

    old("note", "The release wrote this.", "--pin")
    old("sync")
    new("sync")
    assert "The release wrote this." in texts(new, new.home, "pinned")

    new("note", "A later memo wrote this.", "--todo")
    new("sync")
    old("sync")
    assert "A later memo wrote this." in texts(old, old.home, "todo")

    for m in (old, new):
        assert RELEASE.changed_rows(m("export")) == []
        assert m.json("doctor")["problems"] == []
