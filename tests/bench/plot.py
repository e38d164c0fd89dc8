"""Draws each row's ratio to the best peer as a bar, and its target as a tick."""

from report import TARGETS, Run, ratio

LEFT, SPAN, STEP, TOP = 170, 460, 22, 34
MET, MISSED = "#2a7ab0", "#d08020"


def draw(runs: list[Run]) -> str | None:
    """An SVG picture, or None if no row has a ratio."""
    ratios = {row: times for row in TARGETS if (times := ratio(runs, row))}
    if not ratios:
        return None
    scale = SPAN / max(*ratios.values(), *TARGETS.values())
    width, height = LEFT + SPAN + 60, TOP + STEP * len(ratios) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="{LEFT}" y="18">times better than the best peer; a tick is the target</text>',
    ]
    for place, (row, times) in enumerate(ratios.items()):
        y, bar, tick = TOP + STEP * place, times * scale, TARGETS[row] * scale
        colour = MET if times >= TARGETS[row] else MISSED
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{row}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{bar:.0f}" height="16" fill="{colour}"/>',
            f'<rect x="{LEFT + tick:.0f}" y="{y - 2}" width="2" height="20"/>',
            f'<text x="{LEFT + max(bar, tick) + 8:.0f}" y="{y + 12}">{times:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
