"""`memo mcp`, driven by the official SDK's client, which validates every reply."""

import json

import pytest
from support.paths import PROGRAMS, TOOLS

DRIVER = [TOOLS / "mcp-sdk/bin/python", PROGRAMS / "mcp_sdk_driver.py"]

# One conversation: a tool, its arguments, and what the reply has to hold.
TOUR = [
    *[
        ("note", {"text": f"Crate {n} went to Łódź."}, f"Saved as #{n}.")
        for n in range(8)
    ],
    ("nap", {"every": True}, "0-7@"),
    ("nap", {"summaries": [{"id": "0-7", "text": "Eight crates were shipped."}]}, ""),
    ("zoom", {"id": "0-7"}, "Crate 5 went to Łódź."),
    ("forget", {"id": "0-7"}, ""),
    ("nap", {"every": True}, "0-7@"),
    ("note", {"text": "Crate 3 went to Porto.", "replaces": "3"}, "Saved as #8."),
    ("note", {"text": "The dock is shut this week.", "expires": "7d"}, "Saved as #9."),
    (
        "note",
        {"text": "Ada prefers tabs.", "global": True, "pin": True},
        "Saved as #g0.",
    ),
    ("recall", {"regex": "p.rto"}, "Crate 3 went to Porto."),
    ("forget", {"id": "0"}, "Crate 0 went to Łódź."),
    ("restore", {"id": "0"}, "#0"),
    ("settle", {"verdict": "keep", "id": "0"}, "#0 has nothing to settle."),
    ("search", {"words": "who prefers tabs?", "limit": 1}, "Ada prefers tabs."),
    ("timeline", {"when": "today"}, "The dock is shut this week."),
    ("wake", {}, "You are awake."),
    ("status", {}, "notes"),
]


# The SDK opens a connection by discovery (auto) or by handshake (legacy).
VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}


@pytest.fixture(params=VERSIONS)
def connect(request, user):
    """Makes calls in one connection."""

    def connect(*calls, **env):
        command = [*DRIVER, request.param, user.launcher, "mcp"]
        report = json.loads(user.run(*command, stdin=json.dumps(calls), env=env))
        assert report["version"] == VERSIONS[request.param]
        return report

    return connect


def test_every_tool_works(connect):
    report = connect(*[(tool, arguments) for tool, arguments, _ in TOUR])
    assert {tool["name"] for tool in report["tools"]} == {tool for tool, _, _ in TOUR}
    for (tool, _, expected), result in zip(TOUR, report["results"]):
        text = result["content"][0]["text"]
        assert not result["isError"] and expected in text, f"{tool}: {text}"
        assert ".memo/memo nap" not in text, "a reply names tools, not shell commands"


def test_the_server_explains_itself_and_needs_no_approval(connect):
    report = connect()
    assert "wake" in report["instructions"]
    for tool in report["tools"]:
        hints = tool["annotations"]
        assert tool["description"]
        assert hints["readOnlyHint"] or (
            hints["destructiveHint"],
            hints["openWorldHint"],
        ) == (False, False)


def test_a_failed_call_is_reported_and_the_server_goes_on(connect):
    report = connect(("zoom", {"id": "99"}), ("recall", {"regex": "("}), ("status", {}))
    assert [result["isError"] for result in report["results"]] == [True, True, False]


def test_a_note_goes_to_the_clients_root_unless_it_names_a_project(user, connect):
    shop = user.home / "tea shop"
    user.run("git", "init", "--quiet", shop)
    connect(
        ("note", {"text": "The shop sells oolong."}),
        ("note", {"text": "The project uses tabs.", "project": str(user.project)}),
        ROOT=shop.as_uri(),
    )
    there = user.run("env", "-C", shop, user.launcher, "wake")
    here = user.memo("wake")
    assert "oolong" in there and "tabs" not in there
    assert "tabs" in here and "oolong" not in here
