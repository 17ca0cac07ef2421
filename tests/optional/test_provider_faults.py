"""Ways in which a provider could lose a note, keep one, or be sent too much."""

import json
import shutil
import sys
import time
import zlib
from contextlib import contextmanager

import pytest
from support.provider_contract import Contract
from support.provider_fakes import (
    KEY,
    Mem0Cloud,
    MemosCloud,
    Models,
    Paxm,
    PlainPaxm,
    Zep,
)
from support.providers import report
from support.reading import rows

import memo

NAME = "archive"
RULE = "The walrus never deploys on Fridays"


class Doubling(Mem0Cloud):
    """Keeps every copy that it is sent, so that doubling shows."""

    def add(self, messages, user_id, metadata, **_):
        ref = self.keep(user_id, messages[0]["content"], metadata)
        return 200, {"results": [{"id": ref}]}


@pytest.fixture
def server(start):
    return start(Doubling())


@pytest.fixture
def plugin(start):
    return start(PlainPaxm())


def add(m, server, *options, name=NAME, team="crew"):
    if isinstance(server, Models):
        words = ["embeddings", f"url={server.url}", "model=m"]
    elif isinstance(server, Paxm):
        path = Paxm.write_plugin(m.home / f"plugin-{name}", server.server_port)
        words = ["jsonrpc", f"command={path}"]
    else:
        words = [server.type, f"url={server.url}", f"key={KEY}"]
    m("provider", "add", name, *words, f"team={team}", "timeout=30", *options)
    return m


@contextmanager
def no_delivery(m):
    """Hide the providers, so that a write starts no delivery in the background."""
    settings = m.home / ".memo/settings"
    aside = settings.rename(m.home / "aside")
    yield
    aside.rename(settings)


def queue(m, *texts):
    with no_delivery(m):
        for text in texts:
            m("note", text)


def push(m, *options):
    m("provider", "push", *options)


def said(m, *words):
    """All that a command prints, whether it succeeds or not."""
    done = m.run(*words)
    return done.stdout + done.stderr


def held(server):
    return sorted(server.texts("crew"))


def remote_hits(m, query, **where):
    found = m.json("search", query, **where)
    assert not found["failed"]
    return [hit for hit in found["hits"] if hit["source"] == NAME]


def remote_texts(m, query, **where):
    return sorted(hit["text"] for hit in remote_hits(m, query, **where))


def script(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!{sys.executable} -IS\n{source}")
    path.chmod(0o700)
    return path


def recorder(path, answer=""):
    """Make a program that prints `answer`. Returns a function that lists its runs."""
    log = path.with_suffix(".log")
    source = f"""import json, os, sys
sys.stdin.read()
run = dict(args=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd())
with open({str(log)!r}, "a") as log:
    log.write(json.dumps(run) + "\\n")
print({answer!r})
"""
    script(path, source)
    log.touch()
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


# Requests and health


@pytest.mark.parametrize("service", [Mem0Cloud, Zep, MemosCloud, Models])
def test_every_request_names_memo_and_its_version(m, start, service):
    server = start(service())
    add(m, server)
    m("note", RULE)
    push(m)
    m("search", "walrus")
    m("provider", "list")
    m("erase", 0, "--yes")
    push(m)
    version = m("--version").split()[-1]
    agents = {request.headers["User-Agent"] for request in server.requests}
    assert agents == {f"memo/{version}"}


def test_a_provider_is_not_healthy_until_a_delivery_succeeds(m, server):
    queue(add(m, server), RULE)
    server.add = lambda **_: (503, {})
    m.fails("provider", "push")
    assert report(m)["healthy"] is False and report(m)["error"]
    del server.add
    assert report(m)["healthy"] is False
    push(m)
    assert (report(m)["healthy"], held(server)) == (True, [RULE])


@pytest.mark.parametrize(
    "given, passed",
    [
        ("ada:s3%40cr+t@127.0.0.1:1/db?ssl=true", "ada@127.0.0.1:1/db?ssl=true"),
        (
            "ada@127.0.0.1:1/db?ssl=true&password=s3%40cr+t&options=-c%20a%3Db",
            "ada@127.0.0.1:1/db?ssl=true&options=-c%20a%3Db",
        ),
    ],
)
def test_psql_gets_the_whole_url_but_the_password_by_environment(m, given, passed):
    runs = recorder(m.home / "bin/psql")
    m.env["PATH"] = str(m.home / "bin")
    output = m("provider", "add", NAME, "postgres", f"url=postgresql://{given}")
    output += m("provider", "list")
    assert runs() and "cr+t" not in output
    for run in runs():
        assert run["args"][run["args"].index("-d") + 1] == f"postgresql://{passed}"
        assert run["env"]["PGPASSWORD"] == "s3@cr+t"
        assert "cr+t" not in " ".join(run["args"])


# Plugins


class TestPlainPlugin(Contract):
    @pytest.fixture
    def server(self, plugin):
        return plugin


@pytest.mark.parametrize(
    "label",
    [
        lambda team: {"scope": {"type": "team", "id": team}},
        lambda team: {"metadata": {"memo_team": team}},
        lambda team: {"metadata": {"paxm_scope_id": team}},
    ],
    ids=["scope", "memo_team", "paxm_scope_id"],
)
def test_a_plugins_hits_from_another_team_are_not_shown(m, plugin, label):
    plugin.put("Our walrus swims", **label("crew"))
    plugin.put("Their walrus sleeps", **label("strangers"))
    plugin.put("Any walrus eats")
    add(m, plugin)
    assert remote_texts(m, "walrus") == ["Any walrus eats", "Our walrus swims"]


def test_another_teams_copy_does_not_count_as_delivered(machine, plugin):
    ada = machine("ada")
    queue(add(ada, plugin, name="other", team="strangers"), RULE)
    push(ada)
    push(add(ada, plugin), NAME, "--history")
    assert remote_texts(add(machine("bob"), plugin), "walrus") == [RULE]


@pytest.fixture
def laptop(machine, plugin):
    """A machine that has two notes by sync. Another one sent them to the plugin."""
    desk, laptop = machine("desk"), machine("laptop")
    queue(add(desk, plugin), RULE, RULE + " or Mondays")
    push(desk)
    assert len(held(plugin)) == 2
    shutil.copytree(desk.memory, laptop.memory, dirs_exist_ok=True)
    return add(laptop, plugin)


def test_an_erase_on_a_machine_that_never_sent_the_note_deletes_it(laptop, plugin):
    laptop("erase", 0, "--yes")
    push(laptop)
    assert held(plugin) == [RULE + " or Mondays"]


def test_a_correction_on_a_machine_that_never_sent_the_note_deletes_it(laptop, plugin):
    laptop("note", "Any day will do", "--replaces", 0)
    push(laptop)
    assert held(plugin) == ["Any day will do", RULE + " or Mondays"]


def test_an_erase_spares_a_teammates_equal_text(machine, laptop, plugin):
    queue(bob := add(machine("bob"), plugin, "user=bob"), RULE)
    push(bob)
    laptop("erase", 0, "--yes")
    push(laptop)
    left = [each for each in plugin.memories.values() if each.text == RULE]
    assert [each.metadata["memo_user"] for each in left] == ["bob"]


def test_an_erase_names_a_plugin_that_is_down_and_still_erases(laptop, plugin):
    error = {"code": -32000, "message": "down"}
    plugin.call = lambda id, **_: (200, {"jsonrpc": "2.0", "id": id, "error": error})
    assert NAME in said(laptop, "erase", 1, "--yes", "--all-files")
    assert laptop.files_holding("Mondays") == []


def test_a_plugin_that_cannot_delete_is_reported_and_still_gets_notes(m, plugin):
    plugin.delete = None  # Its answer is now -32601.
    plugin.capabilities = lambda: {"delete": False}
    queue(add(m, plugin), RULE)
    push(m)
    all_is_well = said(m, "provider", "push"), said(m, "provider", "list")
    m("erase", 0, "--yes")
    for _ in range(2):
        assert said(m, "provider", "push") not in all_is_well
        assert said(m, "provider", "list") not in all_is_well
    assert report(m)["error"]
    assert remote_texts(m, "walrus") == []
    m("note", "A seal")
    m.run("provider", "push")
    assert held(plugin) == ["A seal", RULE]


ANSWER = json.dumps({"jsonrpc": "2.0", "id": "1", "result": {"ref": {"id": "1"}}})


def test_a_plugin_gets_its_arguments_and_environment(m):
    runs = recorder(m.home / "plugin", ANSWER)
    options = ["args=--db 'my notes.db' $HOME *", "env=A=one two", "env=B=x=y,z"]
    m("provider", "add", NAME, "jsonrpc", f"command={m.home / 'plugin'}", *options)
    m("provider", "list")
    (run,) = runs()
    assert run["args"] == ["--db", "my notes.db", "$HOME", "*"]
    assert (run["env"]["A"], run["env"]["B"]) == ("one two", "x=y,z")
    assert run["env"]["HOME"] == str(m.home)


@pytest.mark.parametrize("command", ["plugin", "../bin/plugin"])
def test_a_plugin_runs_where_it_was_added_and_never_in_a_repository(m, command):
    shop = m.repository("code/shop")
    m.cwd = m.home / "work"
    m.cwd.mkdir()
    runs = recorder(m.home / "bin/plugin", ANSWER)
    namesakes = [recorder(shop / "plugin"), recorder(shop.parent / "bin/plugin")]
    m.env["PATH"] = f"{m.home / 'bin'}:{m.env['PATH']}"
    options = [f"command={command}", "projects=all", "timeout=30"]
    m("provider", "add", NAME, "jsonrpc", *options)
    m("note", RULE, cwd=shop)
    m("provider", "push", cwd=shop)
    m("search", "walrus", cwd=shop)
    assert {run["cwd"] for run in runs()} == {str(m.cwd.resolve())}
    assert [each() for each in namesakes] == [[], []]


@pytest.mark.parametrize(
    "options",
    [
        ["team=a", "team=b"],
        ["team=a", "TEAM=b"],
        ["args=--db a", "args=--db b"],
        ["args='unclosed"],
        ["env=NO_VALUE"],
    ],
    ids=" ".join,
)
def test_conflicting_or_malformed_options_add_nothing(m, options):
    recorder(m.home / "plugin", ANSWER)
    command = f"command={m.home / 'plugin'}"
    m.fails("provider", "add", NAME, "jsonrpc", command, *options)
    assert m.json("provider", "list")["providers"] == []


def test_an_option_may_be_repeated_only_with_the_same_value(m, server):
    add(m, server, "weight=2", "weight=2")
    m.fails("provider", "profile", "quick", NAME, "weight=1", "weight=2")


# A service that merges equal texts


@pytest.mark.parametrize("erased, kept", [("shop", "blog"), ("blog", "shop")])
def test_equal_texts_in_two_projects_are_kept_apart(machine, start, erased, kept):
    server = start(Mem0Cloud())
    ada, bob = (add(machine(name), server, "projects=all") for name in ("ada", "bob"))
    for project in "shop", "blog":
        origin = f"git@example.com:crew/{project}.git"
        bob.repository(project, origin)
        ada("note", RULE, cwd=ada.repository(project, origin))
        push(ada)
    for project in "shop", "blog":
        assert remote_texts(bob, "walrus", cwd=bob.home / project) == [RULE]
    ada("erase", f"{erased}:0", "--yes")
    push(ada)
    assert remote_texts(bob, "walrus", cwd=bob.home / erased) == []
    assert remote_texts(bob, "walrus", cwd=bob.home / kept) == [RULE]


@pytest.mark.parametrize("last", ["ada", "bob", "cy"])
def test_equal_texts_of_teammates_are_kept_apart(machine, start, last):
    server, people = start(Mem0Cloud()), {}
    for name in "ada", "bob", "cy":
        people[name] = add(machine(name), server, f"user={name}")
        queue(people[name], RULE)
        push(people[name])
    lose_ledger(people["bob"])
    push(people["bob"], "--history")
    assert len(held(server)) == 3
    for name in people.keys() - {last}:
        people[name]("erase", 0, "--yes")
        push(people[name])
    (hit,) = remote_hits(add(machine("reader"), server), "walrus")
    assert (hit["text"], hit["origin"]["user"], len(held(server))) == (RULE, last, 1)


# A lost ledger


def lose_ledger(m):
    (ledger,) = m.state.glob(f"*/providers/{NAME}.db")
    ledger.unlink()


def lose_state(m):
    shutil.rmtree(m.state)


def withheld_file(m):
    return m.home / f".memo/providers/{NAME}.withheld"


@pytest.fixture
def behind(m, server):
    """A machine with one note withheld, one sent and one waiting."""
    m("note", "old")
    queue(add(m, server), "sent")
    push(m)
    queue(m, "waiting")
    assert held(server) == ["sent"]
    return m


@pytest.mark.parametrize("lose", [lose_ledger, lose_state])
def test_a_lost_ledger_skips_doubles_and_discloses_nothing(behind, server, lose):
    lose(behind)
    assert report(behind)["backlog"] >= 1
    push(behind)
    assert held(server) == ["sent", "waiting"]
    assert report(behind)["backlog"] == 0
    push(behind, "--history")
    assert held(server) == ["old", "sent", "waiting"]


@pytest.mark.parametrize("lose", [lose_ledger, lose_state])
def test_a_lost_ledger_with_nothing_withheld_skips_nothing(m, server, lose):
    queue(add(m, server), "waiting")
    lose(m)
    push(m)
    assert held(server) == ["waiting"]


def test_history_that_was_asked_for_is_still_owed_after_a_lost_ledger(behind, server):
    server.add = lambda **_: (503, {})
    behind.fails("provider", "push", "--history")
    del server.add
    lose_ledger(behind)
    push(behind)
    assert held(server) == ["old", "sent", "waiting"]


def test_a_deletion_is_still_owed_after_a_lost_ledger(behind, server):
    with no_delivery(behind):
        behind("erase", 1, "--yes")
    lose_ledger(behind)
    push(behind)
    assert held(server) == ["waiting"]


@pytest.mark.parametrize("lose", [lose_ledger, lose_state])
def test_with_no_record_of_what_was_withheld_the_user_decides(behind, server, lose):
    lose(behind)
    withheld_file(behind).unlink()
    behind.run("provider", "push", "--background")
    for action in "push", "list", "push", "list":
        assert "--history" in said(behind, "provider", action)
    assert held(server) == ["sent"]
    push(behind, "--history")
    assert held(server) == ["old", "sent", "waiting"]
    assert "--history" not in behind("provider", "list") + behind("provider", "push")


def test_a_provider_that_is_added_again_withholds_afresh(behind, server):
    behind("provider", "remove", NAME)
    assert not withheld_file(behind).exists()
    queue(add(behind, server), "new")
    lose_ledger(behind)
    push(behind)
    assert held(server) == ["new", "sent"]


# Notes that become current again


def test_a_rule_is_sent_again_when_its_exception_expires(m, server):
    queue(add(m, server), RULE)
    push(m)
    m("note", "Allowed for now", "--replaces", 0, "--expires", "3s")
    push(m)
    time.sleep(3.1)
    push(m)
    assert held(server) == [RULE]


def test_a_rule_is_sent_again_when_its_exception_is_erased(m, server):
    queue(add(m, server), RULE)
    push(m)
    m("note", "Allowed today", "--replaces", 0, "--expires", "1d")
    push(m)
    assert held(server) == ["Allowed today"]
    m("erase", 1, "--yes")
    push(m)
    assert held(server) == [RULE]


def test_a_note_that_was_replaced_before_delivery_is_sent_when_restored(m, server):
    queue(add(m, server), RULE)
    with no_delivery(m):
        m("note", "Any day will do", "--replaces", 0)
    push(m)
    assert RULE not in held(server)
    m("restore", 0)
    push(m)
    assert held(server).count(RULE) == 1


@pytest.mark.parametrize("replaced", ["before adding", "after adding"])
def test_restoring_does_not_send_withheld_history(m, server, replaced):
    m("note", RULE)
    if replaced == "after adding":
        add(m, server)
    m("note", "Any day will do", "--replaces", 0)
    if replaced == "before adding":
        add(m, server)
    push(m)
    m("restore", 0)
    push(m)
    assert RULE not in held(server)
    push(m, "--history")
    assert held(server).count(RULE) == 1


def test_an_expired_exception_does_not_send_withheld_history(m, server):
    m("note", RULE)
    add(m, server)("note", "Allowed for now", "--replaces", 0, "--expires", "3s")
    push(m)
    time.sleep(3.1)
    push(m)
    assert held(server) == []


# Secrets that are already in the folder


def plant(m, decoy, secret):
    """Swap a stored text for one as long, as if an older memo had let that through."""
    m.drop_caches()
    for path in m.files_holding(decoy):
        data = path.read_bytes().replace(decoy.encode(), secret.encode())
        lines = [line[:-9] for line in data.splitlines(True)]
        path.write_bytes(b"".join(b"%s%08x\n" % (x, zlib.crc32(x)) for x in lines))


@pytest.mark.parametrize("service", [Mem0Cloud, Zep, MemosCloud, PlainPaxm, Models])
def test_a_stored_secret_is_masked_in_every_request(m, start, service):
    secret = "DB_PW=Tr0ub4dor3x"
    decoy = "z" * len(secret)
    m("note", f"The walrus has {decoy}")
    m("note", f"The seal {'goes on and on ' * 40}and has {decoy}")
    turn = {"session": "s1", "role": "user", "text": f"The otter has {decoy}"}
    m("import", "-", stdin=json.dumps(turn))
    plant(m, decoy, secret)
    server = start(service())
    push(add(m, server, "turns=on"), "--history")
    m("note", "A correction", "--replaces", 1)
    m("erase", 0, "--yes")
    push(m)
    sent = repr([(request.query, request.body) for request in server.requests])
    assert all(f"The {animal}" in sent for animal in ("walrus", "seal", "otter"))
    assert "Tr0ub4dor3x" not in sent


@pytest.mark.parametrize(
    "method, command",
    [
        ("search", lambda memory: memo.search(memory, "walrus")),
        ("health", memo.status),
        ("put", lambda memory: memo.provider(memory, "push")),
    ],
    ids=["search", "status", "push"],
)
def test_a_bug_in_memo_is_not_blamed_on_the_provider(
    m, server, monkeypatch, method, command
):
    def bug(*arguments):
        raise TypeError("a slip in memo")

    queue(add(m, server), RULE)
    monkeypatch.setattr(memo.ADAPTERS[server.type], method, bug)
    with pytest.raises(TypeError, match="a slip in memo"):
        command(m.api())
    assert "last error" not in m("provider", "list")


def test_a_provider_that_timed_out_is_skipped_until_it_answers_again(m, start):
    class Stalling(Doubling):
        searches = 0
        delay = 2

        def search(self, *arguments, **options):
            self.searches += 1
            time.sleep(self.delay)
            return super().search(*arguments, **options)

    server = start(Stalling())
    words = [server.type, f"url={server.url}", f"key={KEY}", "team=crew", "timeout=1"]
    m("provider", "add", NAME, *words)
    assert NAME in m.json("search", "walrus")["failed"]
    assert "skipped for now" in m("search", "walrus") and server.searches == 1
    server.delay = 0
    m("status")
    assert m.json("search", "walrus")["failed"] == {} and server.searches == 2


def test_a_plugin_is_told_when_a_note_expires(m, plugin):
    add(m, plugin)
    with no_delivery(m):
        m("note", RULE, "--expires", "7d")
    push(m)
    (item,) = plugin.items.values()
    assert item["tier"] == "stm" and item["expires_at"] == rows(m)[0]["expires"]


def test_a_plugins_hit_is_shown_only_until_it_expires(m, plugin):
    for name, year in [("past", "2020"), ("future", "2999"), ("never", "0001")]:
        plugin.put(f"walrus {name}", expires_at=f"{year}-01-01T00:00:00Z")
    assert remote_texts(add(m, plugin), "walrus") == ["walrus future", "walrus never"]


def test_a_teammates_turn_comes_back_as_a_turn(machine, server):
    ada = add(machine("ada"), server, "turns=on")
    turn = {"session": "s1", "turn": "7", "role": "assistant", "agent": "codex"}
    with no_delivery(ada):
        ada("import", "-", stdin=json.dumps(turn | {"text": RULE}))
    push(ada)
    (hit,) = remote_hits(add(machine("bob"), server), "walrus")
    assert {name: hit[name] for name in turn} == turn and hit["kind"] == "turn"


def test_a_forgotten_note_is_hidden_where_hits_have_no_keys(m, machine, start):
    server = start(MemosCloud())
    add(m, server)
    queue(m, RULE)
    push(m)
    mate = add(machine("mate"), server)
    queue(mate, "The walrus eats fish")
    push(mate)
    with no_delivery(m):
        m("forget", "0")
    assert RULE not in str(remote_texts(m, "walrus"))
    push(m)
    assert remote_texts(m, "walrus") == ["The user said: The walrus eats fish"]


def test_an_item_that_breaks_a_healthy_server_is_set_aside_in_the_end(m, start):
    class Choking(Doubling):
        def add(self, messages, **more):
            if messages[0]["content"] == "poison":
                return 500, {}
            return super().add(messages, **more)

    server = start(Choking())
    add(m, server)
    queue(m, "before", "poison", "after")
    m.run("provider", "push")
    assert report(m)["refused"] == 0 and "after" not in held(server)
    for _ in range(memo.SERVER_FAILURES):
        m.run("provider", "push")
    assert held(server) == ["after", "before"] and report(m)["refused"] == 1


def test_a_server_that_is_broken_as_a_whole_has_no_item_set_aside(m, server):
    add(m, server)
    queue(m, RULE)
    server.dispatch = lambda request: (500, {})
    for _ in range(memo.SERVER_FAILURES + 1):
        m.fails("provider", "push")
    assert (report(m)["backlog"], report(m)["refused"]) == (1, 0)


@pytest.mark.parametrize("url", ["http://127.0.0.1:port", "http://[::1"])
def test_a_url_that_cannot_be_parsed_adds_no_provider(m, url):
    assert "url looks like" in m.fails("provider", "add", NAME, "mem0", f"url={url}")
    assert m.json("provider", "list")["providers"] == []
