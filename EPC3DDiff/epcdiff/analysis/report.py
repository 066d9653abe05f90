"""An evaluation as one HTML page that needs no other file, no script and no network."""

import base64
import itertools
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np

from epcdiff import __version__
from epcdiff.analysis import pictures
from epcdiff.analysis.comparison import REFERENCE, Comparison
from epcdiff.analysis.curves import Curves, histograms, line_profile
from epcdiff.analysis.evaluation import Evaluation
from epcdiff.analysis.tables import Table, metrics_table, segment_table, thickness_table
from epcdiff.analysis.thickness import Thickness, segment_centre
from epcdiff.files import PathLike, staged
from epcdiff.volumes.masks import bounding_box
from epcdiff.volumes.placement import axial_spacing_mm, content_corners_lps_mm, indices_zyx

VIEW_WINDOW_HU = (-500, 500)
DIFFERENCE_WINDOW_HU = (-200, 200)
UNCERTAINTY_WINDOW_HU = (0, 150)
PLANES = ("Axial", "Coronal", "Sagittal")
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; max-width: 1180px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 }  h2 { margin-top: 1.8em; border-bottom: 1px solid #d5dae1; break-after: avoid }
.note, figcaption { color: #566070; font-size: 13px }
.verdict, .warning { padding: .6em 1em; border-left: 4px solid; overflow-wrap: anywhere }
.pass { color: #14632e; background: #e6f4ea }  .fail { color: #a11a22; background: #fdeaea }
.warning { color: #6b4700; background: #fff5dc }
.scroll { overflow-x: auto }  table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; text-align: left }  .number { text-align: right }  th { background: #f0f2f5 }
tbody { border-top: 1px solid #d5dae1; break-inside: avoid }
td:first-child { max-width: 22em; overflow-wrap: break-word }
.views { display: flex; gap: 6px }  .views figure { flex: 1; min-width: 0; max-width: 320px }  figure { margin: 0 }
.views img { display: block; width: 100%; margin-bottom: 6px }  .views figcaption { color: inherit; font-weight: 600 }
.scale { height: 8px; border: 1px solid #d5dae1 }  .ends { display: flex; justify-content: space-between }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1em 2em }
.charts figure { break-inside: avoid; margin-top: 1em }  svg text { font-size: 12px; fill: #39424f }
.rule { stroke: #e3e7ec }  .curve { fill: none; stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2em 1.5em }  dt { font-weight: 600 }
dd { margin: 0; overflow-wrap: anywhere }  * { print-color-adjust: exact }
"""


def write_report(
    path: PathLike,
    evaluation: Evaluation,
    *,
    details: Mapping[str, str] | None = None,
    warnings: Iterable[str] = (),
    profile: Curves | None = None,
) -> None:
    """Write the page, whole or not at all.

    `details` are lines such as the model and its settings. The views pass through the point to which thickness
    was measured, or the centre of the body; so does the profile, from right to left, unless one is given.
    """
    comparison, thickness = evaluation.comparison, evaluation.thickness
    point = segment_centre(comparison) if thickness is None else np.array(thickness.point_lps_mm)
    colours = _colours(comparison)
    profiles = {"Profile": profile} if profile else {"Profile from right to left": _profile_across(comparison, point)}
    sections = {
        "Views": _views(comparison, point),
        "Whole body": _whole_body(evaluation),
        "Segments": _segments(evaluation),
        "Hounsfield units": _charts({**profiles, "Histogram of the body": histograms(comparison)}, colours),
        "Water-equivalent thickness": "" if thickness is None else _thickness(thickness, colours),
        "Inputs and settings": _details({**(details or {}), "Report": f"epcdiff {__version__}"}),
    }
    page = f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Synthetic CT report</title><style>{STYLE}</style></head><body>
<h1>Synthetic CT report</h1>{_note("EPC3DDiff. For research; not a medical device.")}
{_verdict(evaluation)}{"".join(f'<p class="warning">{escape(warning)}</p>' for warning in warnings)}
{"".join(f"<h2>{title}</h2>{content}" for title, content in sections.items() if content)}
</body></html>
"""
    with staged(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _verdict(evaluation: Evaluation) -> str:
    if not evaluation.comparison.has_reference:
        return _note("There is no reference CT, so nothing is checked against a tolerance.")
    name = evaluation.comparison.names[-1]
    passed = [bool(segment.images[name].passed) for segment in evaluation.segments if segment.images]
    text = f"{name}: {sum(passed)} of {len(passed)} segments are within tolerance."
    if unmeasured := len(evaluation.segments) - len(passed):
        text += f" {unmeasured} more could not be measured."
    return f'<p class="verdict {"pass" if passed and all(passed) else "fail"}">{escape(text)}</p>'


def _views(comparison: Comparison, point_lps_mm: np.ndarray) -> str:
    marker = np.zeros(comparison.valid.shape, bool)
    marker[tuple(np.rint(indices_zyx(comparison.grid, point_lps_mm)).astype(int))] = True
    centre = [side.start for side in bounding_box(comparison.axial(marker))]
    box = bounding_box(comparison.axial(comparison.valid))

    def planes(array: np.ndarray) -> list[np.ndarray]:
        cuts = ((*box[:axis], index, *box[axis + 1 :]) for axis, index in enumerate(centre))
        axial, coronal, sagittal = (comparison.axial(array)[cut] for cut in cuts)
        return [axial, coronal[::-1], sagittal[::-1]]

    def column(title: str, slices: Iterable[np.ndarray], window: tuple[int, int], ramp: Sequence[Sequence[int]]) -> str:
        images = ""
        for axis, values in enumerate(slices):
            spacing_mm = np.delete(axial_spacing_mm(comparison.grid), axis).tolist()
            png = base64.b64encode(pictures.slice_png(values, spacing_mm, window, ramp)).decode()
            images += f'<img alt="{PLANES[axis]} view: {escape(title)}" src="data:image/png;base64,{png}">'
        gradient = ", ".join(f"rgb{tuple(colour)}" for colour in ramp)
        return (
            f"<figure><figcaption>{escape(title)}</figcaption>{images}"
            f'<div class="scale" style="background: linear-gradient(to right, {gradient})"></div>'
            f'<div class="ends note"><span>{window[0]}</span><span>{window[1]} HU</span></div></figure>'
        )

    columns = [column(name, planes(hu), VIEW_WINDOW_HU, pictures.GREYS) for name, hu in comparison.hu.items()]
    for name in comparison.names if comparison.has_reference else []:
        layers = zip(*map(planes, (comparison.hu[name], comparison.hu[REFERENCE], comparison.valid)), strict=True)
        differences = [np.where(valid, hu - reference, np.nan) for hu, reference, valid in layers]
        columns.append(
            column(f"{name} \N{MINUS SIGN} reference", differences, DIFFERENCE_WINDOW_HU, pictures.BLUE_TO_RED)
        )
    if comparison.uncertainty_hu is not None:
        uncertainty = planes(comparison.uncertainty_hu)
        columns.append(column("Uncertainty", uncertainty, UNCERTAINTY_WINDOW_HU, pictures.BLACK_TO_YELLOW))
    return f'<div class="views">{"".join(columns)}</div>' + _note(
        f"Axial, coronal and sagittal slices through {_position(point_lps_mm)}, with the patient's right or front "
        "on the left. Grey in a coloured map is outside the field of view or one of the images."
    )


def _whole_body(evaluation: Evaluation) -> str:
    if not evaluation.metrics:
        return ""
    return _table(metrics_table(evaluation.metrics)) + _note(
        "Errors are image minus reference, in HU. PSNR, SSIM and MS-SSIM follow SynthRAD. "
        "The slice figures are the mean and SD over axial slices, background included, in a 3000 HU window."
    )


def _segments(evaluation: Evaluation) -> str:
    return _table(segment_table(evaluation.segments)) + _note(
        "In HU. Voxels outside the field of view or one of the images are left out. "
        "A segment passes if the size of its mean error (ME) is within the tolerance."
    )


def _thickness(thickness: Thickness, colours: Mapping[str, str]) -> str:
    charts = {"Thickness": thickness.curves(), "Thickness minus that of the reference": thickness.differences()}
    note = _note(
        f"In mm, from the skin to {_position(thickness.point_lps_mm)}. Gantry 0 enters from the front and 90 from "
        "the patient's left. Beams that enter where the body is cut off are left out. "
        f"Density table: {thickness.density.name}."
    )
    return _table(thickness_table(thickness)) + note + _charts(charts, colours)


def _profile_across(comparison: Comparison, point_lps_mm: np.ndarray) -> Curves:
    left_mm = content_corners_lps_mm(comparison.valid, comparison.grid)[:, 0]
    return line_profile(comparison, [left_mm.min(), *point_lps_mm[1:]], [left_mm.max(), *point_lps_mm[1:]])


def _charts(charts: Mapping[str, Curves], colours: Mapping[str, str]) -> str:
    figures = (
        f"<figure>{pictures.chart_svg(curves, colours)}<figcaption>{escape(caption)}</figcaption></figure>"
        for caption, curves in charts.items()
        if any(np.isfinite(values).any() for values in curves.y.values())
    )
    return f'<div class="charts">{"".join(figures)}</div>'


def _colours(comparison: Comparison) -> dict[str, str]:
    """Blue for the image under test; Okabe and Ito's palette suits colour-blind readers."""
    palette = itertools.cycle(("#0072b2", "#e69f00", "#009e73", "#cc79a7"))
    return {REFERENCE: "#1c2430", **dict(zip(reversed(comparison.names), palette, strict=False))}


def _table(table: Table) -> str:
    """Neighbouring rows with the same first cell form a group."""

    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = ["" if decimals is None else "number" for decimals in table.decimals]
        if table.columns[-1] == "Result" and cells[-1] in ("pass", "fail"):
            kinds[-1] = cells[-1]
        marked = (f'<{tag} class="{kind}">{escape(cell)}</{tag}>' for kind, cell in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(marked)}</tr>"

    body = ""
    for _, (first, *others) in itertools.groupby(table.formatted_rows(), key=lambda cells: cells[0]):
        body += f"<tbody>{row('td', first)}{''.join(row('td', ['', *cells[1:]]) for cells in others)}</tbody>"
    return f'<div class="scroll"><table><thead>{row("th", table.columns)}</thead>{body}</table></div>'


def _details(details: Mapping[str, str]) -> str:
    return f"<dl>{''.join(f'<dt>{escape(key)}</dt><dd>{escape(value)}</dd>' for key, value in details.items())}</dl>"


def _position(point_lps_mm: Iterable[float]) -> str:
    return f"({', '.join(f'{value:z.1f}' for value in point_lps_mm)}) mm in LPS"


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'
