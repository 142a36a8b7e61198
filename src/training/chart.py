"""The loss curve as inline SVG. Its colours are in report.css."""

import math
from collections.abc import Sequence
from statistics import fmean

MAX_POINTS = 400
WIDTH, HEIGHT = 960, 320
LEFT, RIGHT, TOP, BOTTOM = 72, 920, 12, 272  # the plot's edges; the rest holds the axes' labels

Points = list[tuple[float, float]]  # (update, loss)


def loss_chart(losses: Sequence[float]) -> str:
    """A figure of losses[i] at update i + 1, or "" if there are none."""
    run = max(1, math.ceil(len(losses) / MAX_POINTS))
    points = _means(losses, run)
    if not points:
        return ""
    values = [loss for _, loss in points]
    low, high = min(0.0, *values), max(0.0, *values)
    y_step = _round_step(high - low or 1.0)
    y_ticks = [i * y_step for i in range(math.floor(low / y_step), max(1, math.ceil(high / y_step)) + 1)]
    x_step = max(1, round(_round_step(len(losses))))

    def x(update: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * update / len(losses):.1f}"

    def y(loss: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * (loss - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]):.1f}"

    def line(kind: str, points: Points) -> str:
        return f'<polyline class="{kind}" points="{" ".join(f"{x(u)},{y(v)}" for u, v in points)}"/>'

    parts = [f'<path class="grid" d="M{LEFT} {y(tick)}H{RIGHT}"/>' for tick in y_ticks]
    parts += [f'<text x="{LEFT - 8}" y="{y(tick)}" class="y">{tick:g}</text>' for tick in y_ticks]
    for tick in range(0, len(losses) + 1, x_step):
        parts.append(f'<path class="axis" d="M{x(tick)} {BOTTOM}v5"/>')
        parts.append(f'<text x="{x(tick)}" y="{BOTTOM + 20}">{tick:,}</text>')
    parts.append(f'<path class="axis" d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}"/>')
    parts.append(f'<text x="{(LEFT + RIGHT) // 2}" y="{HEIGHT - 6}">update</text>')
    parts.append(f'<text transform="translate(14 {(TOP + BOTTOM) // 2}) rotate(-90)">loss</text>')

    caption = "The loss of each update." if run == 1 else f"Each point is the mean loss of {run:,} updates."
    if reach := len(points) // 25:
        parts += [line("raw", points), line("trend", _smooth(points, reach))]
        caption += " The bold line is a moving average."
    else:  # too few to smooth, and a lone point would draw no line
        parts.append(line("trend", points))
        parts += [f'<circle cx="{x(update)}" cy="{y(loss)}" r="4"/>' for update, loss in points]
    return (
        f'<figure><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Training loss by update">'
        f"{''.join(parts)}</svg><figcaption>{caption}</figcaption></figure>"
    )


def _means(losses: Sequence[float], run: int) -> Points:
    """A point for each `run` updates."""
    chunks = {start: losses[start : start + run] for start in range(0, len(losses), run)}
    return [(start + (len(chunk) + 1) / 2, fmean(chunk)) for start, chunk in chunks.items()]


def _smooth(points: Points, reach: int) -> Points:
    """A centred mean that narrows at the start, where a lopsided one would hide the steep first fall."""
    values = [loss for _, loss in points]
    return [(update, fmean(values[i - min(i, reach) : i + min(i, reach) + 1])) for i, (update, _) in enumerate(points)]


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, cutting `span` into at most seven parts."""
    power = 10.0 ** math.floor(math.log10(span / 7))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= span / 7)
