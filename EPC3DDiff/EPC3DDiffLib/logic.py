"""Everything that the EPC3DDiff module does, for its panel and for scripts."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import slicer
from slicer import vtkMRMLNode as Node
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from EPC3DDiffLib import dependencies, export, scene, synthesis, views
from EPC3DDiffLib.analysis import Analysis
from EPC3DDiffLib.settings import NodeSetting, Setting, Settings
from EPC3DDiffLib.tables import updateChart
from EPC3DDiffLib.worker import Job, OnFinished
from epcdiff.analysis.curves import histograms, line_profile
from epcdiff.analysis.density import DEFAULT_DENSITY, read_density_table
from epcdiff.analysis.report import write_report
from epcdiff.analysis.segments import Tolerances
from epcdiff.analysis.thickness import segment_centre, water_equivalent_thickness
from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.physics.phantoms import TISSUES, sample_scan
from epcdiff.progress import Reporter


class ModuleSettings(Settings):
    """What the panel shows. The logic's methods do not read these: they use their arguments only."""

    __slots__ = ()
    cbct, planningCt, sct, reference = NodeSetting(), NodeSetting(), NodeSetting(), NodeSetting()
    segmentation, profileLine, thicknessPoint = NodeSetting(), NodeSetting(), NodeSetting()
    uncertainty = Setting(False)
    model, steps, seed, device = Setting(""), Setting(0), Setting(0), Setting("auto")
    softTissueToleranceHu = Setting(Tolerances.soft_tissue_hu)
    boneToleranceHu = Setting(Tolerances.bone_hu)
    airToleranceHu = Setting(Tolerances.air_hu)
    densityTable = Setting("")
    batchInput, batchOutput, batchAsDicom = Setting(""), Setting(""), Setting(False)


class EPC3DDiffLogic(ScriptedLoadableModuleLogic):
    """Failures raise an `EpcdiffError` whose message is written for the user."""

    def __init__(self) -> None:
        super().__init__()
        self.settings = ModuleSettings(self.getParameterNode)

    def loadSample(self) -> tuple[Node, Node, Node]:
        """Make the head phantom's CBCT, CT and segmentation, with no download, and choose them in the panel."""
        cbctImage, ctImage, labels = sample_scan()
        cbct, ct = scene.addVolume(cbctImage, "Phantom CBCT"), scene.addVolume(ctImage, "Phantom CT")
        segmentation = scene.addSegmentation(labels, TISSUES, "Phantom tissues", ct)
        segmentation.SetDisplayVisibility(False)
        for volume in (cbct, ct):
            views.setWindow(volume, *views.WINDOW_HU)
        slicer.util.setSliceViewerLayers(background=cbct, fit=True)
        self.settings.cbct, self.settings.reference, self.settings.segmentation = cbct, ct, segmentation
        return cbct, ct, segmentation

    def installDependencies(self, confirm: bool = True, reporter: Reporter | None = None) -> None:
        """Install what synthesis needs, if anything is missing. With `confirm=False` there is no question."""
        dependencies.ensureInstalled(confirm, reporter)

    def modelCard(self, model: PathLike | None = None) -> str:
        """What a model file, or the starter model, says about itself, as Markdown."""
        if dependencies.installedVersion("safetensors") is None:
            return "The model's card appears here after the first synthesis has installed what it needs."
        from epcdiff.model.card import STARTER_MODEL, read_card

        return read_card(model or STARTER_MODEL).markdown()

    def synthesize(self, cbct: Node, **options: Any) -> Node:
        """The synthetic CT of a volume, as a new node. It blocks, and takes the options of `startSynthesis`."""
        return self.startSynthesis(cbct, **options).wait()

    def startSynthesis(
        self,
        cbct: Node,
        *,
        planningCt: Node | None = None,
        uncertainty: bool = False,
        model: PathLike | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: str = "auto",
        reporter: Reporter | None = None,
        onFinished: OnFinished = None,
    ) -> Job:
        """Start a `Job` whose result is the synthetic CT, under the transforms of `cbct`.

        `planningCt` fills what the CBCT cut off; see `filledRegion`. `uncertainty` adds `uncertaintyVolume`.
        `reporter` gets progress, log lines and warnings as they come, and `onFinished` gets the job.
        """
        options = synthesis.samplingOptions(model, steps, seed, device)
        self.installDependencies(reporter=reporter)
        return synthesis.startSynthesis(cbct, planningCt, uncertainty, options, reporter, onFinished)

    def startBatch(
        self,
        inputs: Iterable[PathLike],
        outputFolder: PathLike,
        *,
        dicom: bool = False,
        model: PathLike | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: str = "auto",
        reporter: Reporter | None = None,
        onFinished: OnFinished = None,
    ) -> Job:
        """Start a `Job` that turns DICOM folders or volume files into synthetic CTs in a folder; `wait()` blocks.

        The model is loaded once. A bad scan does not stop the others, and the job's error then gives its number.
        """
        output = Path(outputFolder).absolute()
        command = synthesis.batchCommand(inputs, output, dicom, synthesis.samplingOptions(model, steps, seed, device))
        self.installDependencies(reporter=reporter)
        return Job(lambda job: command, lambda job: output, reporter, onFinished)

    def uncertaintyVolume(self, sct: Node) -> Node | None:
        """Each voxel's standard deviation in HU, if it was asked for."""
        return scene.linked(sct, "uncertainty")

    def filledRegion(self, sct: Node) -> Node | None:
        """A segmentation of what came from the planning CT, if one was given."""
        return scene.linked(sct, "filled")

    def showSideBySide(self, cbct: Node, sct: Node) -> None:
        """Show the CBCT over the sCT in linked views with one window."""
        views.showSideBySide(cbct, sct)

    def analyse(
        self,
        cbct: Node,
        sct: Node | None = None,
        reference: Node | None = None,
        segmentation: Node | None = None,
        tolerances: Tolerances | None = None,
    ) -> Analysis:
        """Measure each segment, or four tissue classes, in each volume where the user sees it. Needs no torch.

        The tables and the difference volume belong to the sCT: analysing it again updates them.
        """
        return Analysis(cbct, sct, reference, segmentation, tolerances or Tolerances())

    def setTolerances(self, analysis: Analysis, tolerances: Tolerances) -> None:
        """Judge the segments again."""
        analysis.update(replace(analysis.evaluation, segments=analysis.measureSegments(tolerances)))

    def showAnalysis(self, analysis: Analysis) -> None:
        """Show CBCT, sCT and difference over the segment table and the body's histogram."""
        beside = analysis.volumes.get("sCT") or analysis.volumes.get("Reference")
        views.showAnalysis(analysis.cbct, beside, analysis.difference)
        views.showTable(analysis.tableNodes["segments"])
        views.showChart(self.histogram(analysis))

    def histogram(self, analysis: Analysis, segment: str | int | None = None) -> Node:
        """A chart node of each volume's HU in the segment with this name or index, or in the body."""
        region = analysis.segment(segment)
        title = "Body" if region is None else region.name
        return updateChart(analysis.owner, "histogram", title, histograms(analysis.comparison, region))

    def profile(self, analysis: Analysis, line: Node) -> Node:
        """A chart node of each volume's HU along a markups line. Calling it again updates the chart."""
        if line.GetNumberOfControlPoints() < 2:
            raise InputError("The line needs both of its ends.")
        ends = (scene.pointInFrame(line.GetNthControlPointPositionWorld(end), analysis.cbct) for end in (0, 1))
        analysis.profile = line_profile(analysis.comparison, *ends)
        return updateChart(analysis.owner, "profile", line.GetName(), analysis.profile)

    def thickness(
        self, analysis: Analysis, target: Node | str | int | None = None, densityTable: PathLike | None = None
    ) -> Node:
        """A chart node of water-equivalent thickness over gantry angles; the analysis gains its table.

        `target` is a markups node, whose first point is used, a segment's name or index, or None for the body.
        `densityTable` is a CSV file of HU and density; without it a generic curve is used.
        """
        if not isinstance(target, Node):
            point = segment_centre(analysis.comparison, analysis.segment(target))
        elif target.GetNumberOfControlPoints():
            point = scene.pointInFrame(target.GetNthControlPointPositionWorld(0), analysis.cbct)
        else:
            raise InputError("The point list is empty; place a point in it.")
        density = read_density_table(densityTable) if densityTable else DEFAULT_DENSITY
        thickness = water_equivalent_thickness(analysis.comparison, point, density)
        analysis.update(replace(analysis.evaluation, thickness=thickness))
        return updateChart(analysis.owner, "thickness by angle", "Water-equivalent thickness", thickness.curves())

    def exportCsv(self, analysis: Analysis, path: PathLike, table: str = "segments") -> None:
        """Write the "segments", "whole body" or "thickness" table."""
        tables = analysis.tables()
        if table not in tables:
            raise InputError(f"This analysis has no {table!r} table; choose from {', '.join(map(repr, tables))}.")
        tables[table].write_csv(path)

    def exportReport(self, analysis: Analysis, path: PathLike) -> None:
        """Write the analysis as one HTML page, with the model, settings and warnings of the synthesis.

        If `thickness` has not been called, it is measured to the centre of the body.
        """
        made = synthesis.provenance(analysis.volumes.get("sCT"))
        details = {role: volume.GetName() for role, volume in analysis.volumes.items()}
        details["Model and settings"] = made["derivation"]
        if analysis.evaluation.thickness is None:
            self.thickness(analysis)
        write_report(path, analysis.evaluation, details=details, warnings=made["warnings"], profile=analysis.profile)

    def missingPatientDetails(self, sct: Node) -> list[str]:
        """The arguments that `exportDicom` needs because the DICOM database cannot supply them."""
        return export.missingPatientDetails(sct)

    def exportDicom(
        self,
        sct: Node,
        folder: PathLike,
        patientName: str | None = None,
        patientId: str | None = None,
        patientPosition: str | None = None,
    ) -> list[Path]:
        """Write a synthetic CT as a series in a new or empty folder, and return the files.

        If its CBCT came from the DICOM database, it has that patient, study and frame of reference.
        """
        return export.exportDicom(sct, folder, patientName, patientId, patientPosition)
