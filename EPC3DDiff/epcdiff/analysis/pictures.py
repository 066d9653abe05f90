"""Slices as PNG and curves as SVG, with nothing but Pillow."""

import io
import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np
from PIL import Image

from epcdiff.analysis.curves import Curves

PICTURE_PIXELS = 512
GREYS = ((0, 0, 0), (255, 255, 255))
BLUE_TO_RED = ((33, 102, 172), (146, 197, 222), (247, 247, 247), (244, 165, 130), (178, 24, 43))
BLACK_TO_YELLOW = ((0, 0, 0), (120, 28, 109), (237, 105, 37), (252, 255, 164))
LEFT_OUT = (128, 128, 128)
CHART_WIDTH, CHART_HEIGHT = 560, 300
PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 68, 540, 32, 256


def slice_png(
    values: np.ndarray, spacing_mm: Sequence[float], window: tuple[float, float], colours: Sequence[Sequence[int]]
) -> bytes:
    """A 2D array in its true proportions, with `colours` spread over `window`, and grey for NaN."""
    stops = np.linspace(*window, len(colours))
    rgb = np.stack([np.interp(values, stops, channel) for channel in np.transpose(colours)], axis=-1)
    rgb[np.isnan(values)] = LEFT_OUT
    extent_mm = np.multiply(values.shape, spacing_mm)
    height, width = np.maximum(np.rint(extent_mm / extent_mm.max() * PICTURE_PIXELS), 1).astype(int).tolist()
    file = io.BytesIO()
    Image.fromarray(rgb.round().astype(np.uint8)).resize((width, height), Image.Resampling.BILINEAR).save(file, "PNG")
    return file.getvalue()


def chart_svg(curves: Curves, colours: Mapping[str, str]) -> str:
    """A line chart with axes and a legend. At least one value must be finite."""
    values = np.concatenate(list(curves.y.values()))
    x_ticks, y_ticks = _ticks(curves.x.min(), curves.x.max()), _ticks(np.nanmin(values), np.nanmax(values))

    def across(x: np.ndarray) -> np.ndarray:
        return np.interp(x, x_ticks[[0, -1]], [PLOT_LEFT, PLOT_RIGHT])

    def down(y: np.ndarray) -> np.ndarray:
        return np.interp(y, y_ticks[[0, -1]], [PLOT_BOTTOM, PLOT_TOP])

    parts = []
    for tick, x in zip(x_ticks, across(x_ticks), strict=True):
        parts += [_rule(f"M{x:.1f} {PLOT_TOP}V{PLOT_BOTTOM}"), _text(x, PLOT_BOTTOM + 16, f"{tick:z.10g}")]
    for tick, y in zip(y_ticks, down(y_ticks), strict=True):
        parts += [_rule(f"M{PLOT_LEFT} {y:.1f}H{PLOT_RIGHT}"), _text(PLOT_LEFT - 6, y + 4, f"{tick:z.10g}", "end")]
    parts.append(_text((PLOT_LEFT + PLOT_RIGHT) / 2, CHART_HEIGHT - 8, curves.x_label))
    parts.append(f'<g transform="rotate(-90)">{_text(-(PLOT_TOP + PLOT_BOTTOM) / 2, 12, curves.y_label)}</g>')
    for index, (name, y_values) in enumerate(curves.y.items()):
        key_x = PLOT_LEFT + 120 * index
        path = f"M{key_x} 14h18{_path(across(curves.x), down(y_values))}"
        parts.append(f'<path d="{path}" class="curve" stroke="{colours[name]}"/>{_text(key_x + 24, 18, name, "start")}')
    label = escape(f"{curves.y_label} against {curves.x_label}")
    return f'<svg viewBox="0 0 {CHART_WIDTH} {CHART_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _ticks(low: float, high: float) -> np.ndarray:
    """Round values that enclose the range."""
    if high - low < 1e-3:
        low, high = low - 1, high + 1
    rough = (high - low) / 8
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** math.floor(math.log10(rough))) >= rough)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def _path(xs: np.ndarray, ys: np.ndarray) -> str:
    """Lines through the points, with the pen lifted at NaN. A lone point shows as a dot."""
    after_gap = np.r_[True, np.isnan(ys[:-1])]
    return "".join(
        f"M{x:.1f} {y:.1f}h0" if lifted else f"L{x:.1f} {y:.1f}"
        for x, y, lifted in zip(xs, ys, after_gap, strict=True)
        if not np.isnan(y)
    )


def _rule(path: str) -> str:
    return f'<path d="{path}" class="rule"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
