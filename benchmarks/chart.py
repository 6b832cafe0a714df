"""A bar for each comparison with a peer, on a scale of ratios."""

import math
from xml.sax.saxutils import escape

WIDTH, LEFT, RIGHT, TOP, ROW = 920, 470, 50, 52, 26
TICKS = (0.1, 0.3, 1, 3, 10, 30, 100)
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600; font-size: 15px } .tick { fill: #59636e; text-anchor: middle }
line { stroke: #e3e6ea } .even { stroke: #59636e } .wins { fill: #2563eb } .loses { fill: #c2410c }
"""


def _x(ratio):
    share = math.log(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0], TICKS[-1] / TICKS[0])
    return round(LEFT + share * (WIDTH - LEFT - RIGHT))


def _bar(row, y):
    start, end = sorted((_x(1), _x(row.advantage)))
    kind = "wins" if row.advantage >= 1 else "loses"
    figure = f"{row.advantage:.0f}" if row.advantage >= 10 else f"{row.advantage:.2g}"
    return [
        f'<text x="{LEFT - 14}" y="{y + 17}" text-anchor="end">{escape(row.label)}</text>',
        f'<rect class="{kind}" x="{start}" y="{y + 4}" width="{end - start}" height="17" rx="2"/>',
        f'<text x="{end + 6}" y="{y + 17}">{figure}×</text>',
    ]


def draw(rows):
    shown = sorted((row for row in rows if row.label), key=lambda row: -row.advantage)
    bottom = TOP + ROW * len(shown)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 34}">',
        f'<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff" rx="6"/>',
        '<text class="title" x="16" y="28">How many times as fast as each peer turnlog is</text>',
    ]
    for tick in TICKS:
        x, kind = _x(tick), "even" if tick == 1 else ""
        parts.append(f'<line class="{kind}" x1="{x}" x2="{x}" y1="{TOP}" y2="{bottom}"/>')
        parts.append(f'<text class="tick" x="{x}" y="{bottom + 18}">{tick:g}×</text>')
    for index, row in enumerate(shown):
        parts += _bar(row, TOP + ROW * index)
    return "\n".join([*parts, "</svg>\n"])
