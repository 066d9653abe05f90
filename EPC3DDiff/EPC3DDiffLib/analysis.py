"""Measures the volumes of the scene with the engine, and puts the results into the scene."""

from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene, views
from EPC3DDiffLib.tables import updateTable
from epcdiff.analysis.comparison import REFERENCE, Comparison
from epcdiff.analysis.curves import Curves
from epcdiff.analysis.evaluation import Evaluation
from epcdiff.analysis.segments import SegmentResult, Tolerances, analyse_segments, measurable_part, tissue_classes
from epcdiff.analysis.tables import Table, metrics_table, segment_table, thickness_table
from epcdiff.errors import InputError
from epcdiff.volumes.hu import image_like
from epcdiff.volumes.segments import Segment

DIFFERENCE_WINDOW_HU = (-200.0, 200.0)


class Analysis:
    """The figures of one CBCT and its sCT, on the CBCT's voxels.

    Attributes:
        volumes: the nodes that were measured, under "CBCT", "sCT" and "Reference".
        evaluation: the exact figures, as `segments`, `metrics` and `thickness`.
        tableNodes: those figures, rounded, under "segments", "whole body" and "thickness".
        difference: a volume of the sCT minus the reference, or minus the CBCT if there is no reference.
        profile: the last profile along a line, which the report shows.
    """

    def __init__(
        self, cbct: Node, sct: Node | None, reference: Node | None, segmentation: Node | None, tolerances: Tolerances
    ) -> None:
        given = {"CBCT": cbct, "sCT": sct, REFERENCE: reference}
        self.volumes = {name: volume for name, volume in given.items() if volume is not None}
        self.cbct, self.owner = cbct, sct or cbct
        images = {"CBCT": scene.imageFromVolume(cbct, "CBCT")}
        images |= {name: scene.imageInFrame(given[name], cbct, name) for name in self.volumes if name != "CBCT"}
        referenceImage = images.pop(REFERENCE, None)
        uncertainty = scene.linked(sct, "uncertainty")
        spread = uncertainty and scene.imageInFrame(uncertainty, cbct)
        self.comparison = Comparison(images, referenceImage, uncertainty=spread)
        if segmentation is None:
            self._segments, self._grid = tissue_classes(self.comparison), self.comparison.grid
        else:
            self._segments, self._grid = scene.segmentsInFrame(segmentation, cbct, self.comparison.grid)
        self.profile: Curves | None = None
        self.tableNodes: dict[str, Node] = {}
        self.update(Evaluation.of(self.comparison, self.measureSegments(tolerances)))
        self.difference = self._updateDifference()

    @property
    def segmentNames(self) -> list[str]:
        return [segment.name for segment in self._segments]

    def segment(self, which: str | int | None) -> Segment | None:
        """The measurable part of the segment with this name or index. None stands for the whole body."""
        if which is None:
            return None
        if which not in (*self.segmentNames, *range(len(self._segments))):
            raise InputError(f"There is no segment {which!r}; choose from {', '.join(map(repr, self.segmentNames))}.")
        index = self.segmentNames.index(which) if isinstance(which, str) else which
        return measurable_part(self.comparison, self._segments[index], self._grid)

    def measureSegments(self, tolerances: Tolerances) -> list[SegmentResult]:
        return analyse_segments(self.comparison, self._segments, tolerances, self._grid)

    def tables(self) -> dict[str, Table]:
        evaluation = self.evaluation
        tables = {"segments": segment_table(evaluation.segments)}
        if evaluation.metrics:
            tables["whole body"] = metrics_table(evaluation.metrics)
        if evaluation.thickness is not None:
            tables["thickness"] = thickness_table(evaluation.thickness)
        return tables

    def update(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        self.tableNodes = {role: updateTable(self.owner, role, table) for role, table in self.tables().items()}

    def summary(self) -> str:
        """The whole-body figures, and how many segments pass."""
        if not self.comparison.has_reference:
            return "Choose a reference CT to get errors, PSNR, SSIM, and pass or fail."
        lines = [
            f"{name}: MAE {figures.mae:.1f} HU, PSNR {figures.psnr:.1f} dB, SSIM {figures.ssim:.3f}"
            for name, figures in self.evaluation.metrics.items()
        ]
        underTest = self.comparison.names[-1]
        verdicts = [result.images[underTest].passed for result in self.evaluation.segments if result.images]
        lines.append(f"{underTest} is within tolerance in {verdicts.count(True)} of {len(verdicts)} measured segments.")
        return "\n".join(lines)

    def _updateDifference(self) -> Node | None:
        comparison = self.comparison
        if comparison.has_reference:
            image = comparison.difference(comparison.names[-1])
        elif "sCT" in comparison.names:
            image = image_like((comparison.hu["sCT"] - comparison.hu["CBCT"]) * comparison.valid, comparison.grid)
        else:
            return None
        volume = scene.resultNode(self.owner, "difference", "vtkMRMLScalarVolumeNode")
        scene.updateVolume(volume, image)
        volume.SetAndObserveTransformNodeID(self.cbct.GetTransformNodeID())
        views.setWindow(volume, *DIFFERENCE_WINDOW_HU, "DivergingBlueRed")
        return volume
