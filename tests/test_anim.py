"""The README's animation."""

import re
from xml.etree import ElementTree

from support import ROOT

from anim import draw

SVG = (ROOT / "anim" / "memo.svg").read_text("utf-8")


def test_the_committed_picture_is_what_the_script_draws():
    assert SVG.splitlines() == draw.draw().splitlines(), "Run: python3 -m anim.draw"


def test_it_is_small_and_needs_nothing_that_an_img_tag_forbids():
    tags = {
        element.tag.partition("}")[2] for element in ElementTree.fromstring(SVG).iter()
    }
    assert tags <= {"svg", "title", "style", "g", "rect", "path", "text"}
    assert not re.search(r"href|url\(|@import", SVG)
    assert len(SVG) < 60_000


def test_the_still_frame_shows_what_wake_prints(m):
    m.fill(draw.STILL)
    m("config", f"WAKE_LINES={draw.LINES}")
    (still,) = re.findall(r"\.(k\d+)\{opacity:1;--a", SVG)
    shown = [
        text.split()[0]
        for text in ElementTree.fromstring(SVG)
        .find(f".//*[@class='{still}']")
        .itertext()
    ]
    assert shown == ["#" + line["id"] for line in m.json("wake")["lines"]]
