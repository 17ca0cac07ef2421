"""The manual: its examples give the output that it shows, and its links lead somewhere.

Each page's `console` and `python` blocks run in order, on a new machine, in the
repository ~/shop. In the output, days and checksums may differ, and a line of `...`
stands for any lines. Two kinds of comment prepare an example unseen:

    <!-- run: a line of sh -->
    <!-- on: laptop -->          goes on at another machine, which has a ~/shop too
"""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, Machine

import memo

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STEPS = r"(?ms)^<!-- (run|on): (.*?) -->$|^```(console|python)\n(.*?)^```$"
VARYING = {
    r"\d{4}-\d\d-\d\d(T[\d:]+Z| [A-Z][a-z]{2}\b)?": "DAY",
    r"(?<![0-9a-f])[0-9a-f]{8,16}\b": "HEX",
}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def steady(text):
    for pattern, name in VARYING.items():
        text = re.sub(pattern, name, text)
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def fits(output, shown):
    lines = [r"(?:.*\n)*" if x == "..." else re.escape(x) + "\n" for x in steady(shown)]
    return re.fullmatch("".join(lines), "".join(x + "\n" for x in steady(output)))


class Reader(Machine):
    """A machine with `memo` on its PATH, whose shell keeps its folder."""

    def __init__(self, home, launcher):
        super().__init__(home, launcher)
        self.cwd = self.repository("shop", "https://example.com/acme/shop.git")
        self.git(self.home, "config", "--global", "user.name", home.name.title())
        self.git(self.home, "config", "--global", "user.email", "you@example.com")
        self.git(self.home, "config", "--global", "init.defaultBranch", "main")
        (self.home / ".memo/memo").symlink_to(launcher)
        (self.home / ".local/bin").mkdir(parents=True)
        (self.home / ".local/bin/memo").symlink_to(launcher)
        self.env["PATH"] = f"{self.home}/.local/bin:/usr/bin:/bin"
        self.env["PYTHONPATH"] = str(ROOT)

    def type(self, line):
        """The exit status, and the output as it would be in /home/you."""
        where = shlex.quote(str(self.home.parent / "folder"))
        script = f"exec 2>&1\n{line}\nstatus=$?; pwd >{where}; exit $status"
        done = subprocess.run(
            ["sh", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            cwd=self.cwd,
            env=self.env,
        )
        self.cwd = (self.home.parent / "folder").read_text().strip()
        output = done.stdout.replace(self.launcher, f"{self.home}/.memo/memo")
        output = output.replace(str(self.home), "/home/you")
        return done.returncode, output.replace(str(self.home.parent), "/home")


@every_page
def test_the_examples_give_what_the_page_shows(page, tmp_path, launcher):
    readers = {"you": Reader(tmp_path / "you", launcher)}
    reader = readers["you"]
    for comment, words, kind, block in re.findall(STEPS, page.read_text("utf-8")):
        if comment == "on":
            if words not in readers:
                readers[words] = Reader(tmp_path / words, launcher)
            reader = readers[words]
        elif kind == "console":
            for example in re.split(r"(?m)^\$ ", block)[1:]:
                line, _, shown = example.partition("\n")
                _, output = reader.type(line.replace("/home/", f"{tmp_path}/"))
                assert fits(output, shown), f"$ {line}\n{output}"
        else:
            line = words or shlex.join([sys.executable, "-c", block])
            status, output = reader.type(line.replace("/home/", f"{tmp_path}/"))
            assert status == 0, f"{line}\n{output}"
    for each in readers.values():  # so that no sync is left waiting
        shutil.rmtree(each.home / ".memo/sync", ignore_errors=True)


def anchors_of(path):
    headings = re.findall(r"(?m)^#+ (.*)$", path.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), name


def test_every_command_and_option_is_in_the_reference():
    reference = (ROOT / "docs/commands.md").read_text("utf-8")
    for name, row in memo.COMMANDS.items():
        words = [name, *(each.word for each in row.parameters() if each.is_option)]
        assert [word for word in words if word not in reference] == [], name
