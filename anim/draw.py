"""Draw the README's animation from memo's own tree code. Run: python3 -m anim.draw

The film is a list of log sizes. Each thing in it has one CSS style for each size, and
`Film` turns the changes into keyframes. The picture brings its own background, so any
page and theme will do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

from memo import LEAF, cover, halves, tile

Span = tuple[int, int]

LINES = 16  # of the wake
SLOW = 64  # up to here, notes arrive one by one
LEAPS = (1_000, 10_000, 100_000)
STILL = 1_000  # shown to those who ask for less motion
WAKES = {size: cover([size], LINES)[0] for size in (*range(1, SLOW + 1), *LEAPS)}
FOLDS = [size for size in range(2, SLOW) if len(WAKES[size]) < len(WAKES[size - 1])]
# How long each size is shown, 20 to a second.
TICKS = {size: 6 if size < FOLDS[0] else 4 for size in WAKES}
TICKS |= dict.fromkeys((*FOLDS, SLOW), 22) | dict.fromkeys(LEAPS, 56)
LENGTH = sum(TICKS.values())

LEFT, WIDTH, FLOOR, HEIGHT = 28, 480, 338, 224  # the tree
PANEL, TOP, PITCH = 552, 93, 19  # the wake
DARK, CARD, GHOST, GREY = "#0b0f17", "#151b26", "#1a2230", "#456"
DIM, INK, NOTE, SUMMARY = "#9ab", "#eef2f8", "#fc6", "#5dc"
NOTES = """Prefers terse answers; Never push to main; Tests run with make test;
Money is integer cents; Staging resets on Sundays; Chose Postgres for jobs;
Migrations need review; The API listens on 8080; Switched from npm to pnpm;
Flaky test was a timezone; No deploys on Fridays; Invoices round half-even;
Dropped Redis in July; CI needs Node 22; Webhooks retry 5 times; Logs are kept 30 days;
Auth lives in core/auth.py; Use British spelling; Backups run at 03:00;
Rate limit is 100 a minute; Search uses trigrams; Tag releases from main;
PDF fonts are embedded""".split(";")


class Film:
    def __init__(self) -> None:
        self.names: dict[tuple[str, ...], str] = {}
        self.rules: list[str] = []

    def play(self, style: Callable[[int], str], element: str, fade: int = 11) -> str:
        """An element that takes, at each size of the log, the style for that size.

        Its tag must hold a space.
        """
        styles = tuple(map(style, TICKS))
        if styles not in self.names:
            name = self.names[styles] = f"k{len(self.names)}"
            frames, now = "", 0
            for value, sizes in groupby(TICKS, style):
                pauses = [TICKS[size] for size in sizes]
                start, now = now and now + min(fade, pauses[0] - 1), now + sum(pauses)
                stops = (start, now) if fade else (start,)
                frames += (
                    ",".join(f"{round(100 * at / LENGTH, 1):g}%" for at in stops)
                    + f"{{{value}}}"
                )
            self.rules.append(
                f".{name}{{{style(STILL)};--a:{name}}}@keyframes {name}{{{frames}}}"
            )
        return element.replace(" ", f' class="{self.names[styles]}" ', 1)


def text(x: float, y: float, words: str, fill: str = DIM, more: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" fill="{fill}"{more}>{words}</text>'


def colour(span: Span) -> str:
    return NOTE if span[1] - span[0] == 1 else SUMMARY


def level(span: Span) -> int:
    return ((span[1] - span[0]) // LEAF).bit_length()


def family(span: Span) -> Iterator[Span]:
    """A block and everything under it."""
    yield span
    for part in halves(*span) if level(span) else ():
        yield from family(part)


def wake_line(span: Span, y: float) -> str:
    lo, hi = span
    name, words = (
        (f"{lo}-{hi - 1}", f"summary of {hi - lo:,} notes")
        if level(span)
        else (lo, NOTES[lo % len(NOTES)])
    )
    return text(PANEL, y, f"#{name} {words.strip()}", colour(span))


def growing_block(film: Film, span: Span) -> str:
    """A note or a summary in the tree.

    It comes with its last note, and is lit while the wake shows it.
    """
    lo, hi = span
    unit, row = WIDTH / SLOW, HEIGHT // (level((0, SLOW)) + 1)
    x, y, width = (
        LEFT + lo * unit,
        FLOOR - (level(span) + 1) * row + 6,
        (hi - lo) * unit - 2,
    )

    def style(n: int) -> str:
        fill = colour(span) if span in WAKES[min(n, SLOW)] else GREY
        return f"fill:{GHOST if n < hi else fill}"

    return film.play(
        style, f'<rect x="{x:g}" y="{y}" width="{width:g}" height="{row - 6}" rx="2"/>'
    )


def moving_line(film: Film, span: Span) -> str:
    """A line of the wake. It leaves by sliding into the summary that replaces it."""
    shown = [n for n in range(1, SLOW + 1) if span in WAKES[n]]

    def style(n: int) -> str:
        at = max(shown[0], min(n, shown[-1] + 1, SLOW))
        row = next(row for row, (_, hi) in enumerate(WAKES[at]) if span[0] < hi)
        if n < at and at in FOLDS and not level(span):
            # It comes in below the lines that are moving up.
            row = len(WAKES[at - 1])
        return f"opacity:{int(min(n, SLOW) in shown)};translate:0 {row * PITCH}px"

    return film.play(style, wake_line(span, TOP)) if shown else ""


def big_tree(size: int) -> str:
    """A whole tree, with the past squeezed so that the newest notes still show."""
    row = HEIGHT / (level((0, size)) + 1)
    paths = dict.fromkeys((GREY, SUMMARY, NOTE), "")

    def x(position: int) -> float:
        now, then, start = (pow(age + LEAF, 0.15) for age in (0, size - position, size))
        return float(LEFT + WIDTH * (start - then) / (start - now))

    def bar(lo: int, hi: int, at: int, fill: str) -> None:
        left, right = round(x(lo)), round(x(hi)) - 1
        paths[fill] += f"M{left} {FLOOR - (at + 0.5) * row + 1:.0f}H{right}"

    for at in range(level((0, size)) + 1):
        step = LEAF << at - 1 if at else 1
        hi = size - size % step
        while hi and x(hi) - x(hi - step) >= 2.8:
            bar(hi - step, hi, at, GREY)
            hi -= step
        if hi:  # too narrow to tell apart
            bar(0, hi, at, GREY)
    for span in WAKES[size]:
        bar(*span, level(span), colour(span))
    return "".join(
        f'<path d="{d}" stroke="{fill}" stroke-width="{row - 3:.0f}"/>'
        for fill, d in paths.items()
    )


def legend(x: int, fill: str, words: str) -> str:
    swatch = f'<path d="M{x} 390h12" stroke="{fill}" stroke-width="12"/>'
    return swatch + text(x + 18, 394, words)


def draw() -> str:
    film = Film()

    def scene(sizes: range, *parts: str) -> str:
        return film.play(
            lambda n: f"opacity:{int(n in sizes)}", f"<g >{''.join(parts)}</g>"
        )

    spans = [span for block in tile(0, SLOW) for span in family(block)]
    scenes = [
        scene(
            range(SLOW + 1),
            *[
                part(film, span)
                for part in (growing_block, moving_line)
                for span in spans
            ],
        )
    ]
    for size in LEAPS:
        lines = [
            wake_line(span, TOP + row * PITCH) for row, span in enumerate(WAKES[size])
        ]
        scenes.append(scene(range(size, size + 1), big_tree(size), *lines))
    # The counter is a strip of numbers that jumps past a window.
    strip = "".join(
        f'<text y="{30 + 40 * at}">{n:,} note{"s" * (n > 1)}</text>'
        for at, n in enumerate(TICKS)
    )
    counter = film.play(
        lambda n: f"translate:0 {-40 * list(TICKS).index(n)}px",
        f"<g >{strip}</g>",
        fade=0,
    )
    rules, body = "\n".join(film.rules), "\n".join(scenes)
    title = (
        "Notes fold into a tree of summaries, "
        "so the wake stays the same size as the log grows."
    )
    caption = f"Every {LEAF} notes fold into a summary, and summaries fold in pairs."
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 416"
  width="880" height="416" role="img">
<title>{title}</title>
<style>
svg{{font-family:system-ui,-apple-system,"Segoe UI",Helvetica,Arial,sans-serif}}
[class]{{animation:var(--a) {LENGTH / 20}s infinite}}
#film,#prompt{{font-family:ui-monospace,Menlo,Consolas,"Liberation Mono",monospace}}
#counter g{{font-size:26px;font-weight:600;animation-timing-function:step-end}}
{rules}
@media (prefers-reduced-motion:reduce){{[class]{{animation:none}}}}
</style>
<rect x=".5" y=".5" width="879" height="415" rx="14"
  fill="{CARD}" stroke="{GREY}" stroke-opacity=".6"/>
<rect x="{PANEL - 16}" y="24" width="320" height="376" rx="9"
  fill="{DARK}" stroke="{GREY}"/>
<path d="M{PANEL - 16} 66h320" stroke="{GREY}"/>
<svg id="counter" x="{LEFT}" y="22" width="{WIDTH}" height="40" fill="{INK}">
{counter}
</svg>
<g font-size="14">
{text(LEFT, 80, caption)}
{text(PANEL, 50, "$ memo wake", INK, ' id="prompt" font-weight="600"')}
{text(PANEL + 288, 50, f"at most {LINES} lines", more=' text-anchor="end"')}
</g>
<g font-size="12">
{text(LEFT, FLOOR + 18, "oldest")}
{text(LEFT + WIDTH, FLOOR + 18, "newest", more=' text-anchor="end"')}
{legend(LEFT, NOTE, "read word for word")}
{legend(LEFT + 160, SUMMARY, "read as one line")}
{legend(LEFT + 306, GREY, "kept, a zoom away")}
</g>
<g id="film" font-size="13">
{body}
</g>
</svg>
"""


if __name__ == "__main__":
    Path(__file__).with_name("memo.svg").write_bytes(draw().encode())
