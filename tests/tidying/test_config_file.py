"""`memo config` changes the lines that it is told to, and leaves the user's others."""

import pytest

TEXT = """\
# Ours, since June.
WAKE_LINES = 50 # the screen is small

FROM_A_LATER_MEMO = on
# ENTRY_CHARS = 200
ENTRY_CHARS=300
"""


@pytest.fixture
def path(m):
    (m.memory / "config").write_text(TEXT)
    return m.memory / "config"


@pytest.mark.parametrize(
    "assignment, expected",
    [
        ("PART_LINES=500", TEXT + "PART_LINES = 500\n"),
        ("WAKE_LINES=60", TEXT.replace("= 50", "= 60")),
        ("WAKE_LINES=", TEXT.replace("= 50", "= 96")),
        ("entry_chars=310", TEXT.replace("=300", " = 310")),
        ("ENTRY_CHARS=", TEXT.replace("ENTRY_CHARS=300\n", "")),
    ],
    ids=["new", "changed", "default with a comment", "lower case", "default"],
)
def test_comments_and_unknown_names_stay(m, path, assignment, expected):
    m("config", assignment)
    assert path.read_text() == expected


def test_windows_line_ends_stay(m, path):
    path.write_bytes(TEXT.replace("\n", "\r\n").encode())
    m("config", "WAKE_LINES=60")
    expected = TEXT.replace("= 50", "= 60").replace("\n", "\r\n")
    assert path.read_bytes() == expected.encode()


def test_a_name_that_is_there_twice_gets_the_new_value(m, path):
    path.write_text("wake_lines = 40\n# Or rather:\nWAKE_LINES = 50")
    m("config", "WAKE_LINES=60")
    assert "WAKE_LINES=60" in m("config").split() and "# Or rather:" in path.read_text()


def test_a_value_that_is_refused_changes_nothing(m, path):
    m.fails("config", "PART_LINES=500", "WAKE_LINES=many")
    assert path.read_text() == TEXT
