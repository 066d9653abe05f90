import json
import shutil

import pytest
import SimpleITK as sitk
from tiny_training import SPACING_XYZ_MM, make_cohort, pair

from epcdiff.errors import InputError
from epcdiff.training.cohorts import find_cases, split_cases
from epcdiff.training.store import stored
from epcdiff.volumes.cases import write_case


def test_synthrad_folders_are_read_as_downloaded(tmp_path):
    for case, extension in (
        ("2023/brain/2BA001", "nii.gz"),
        ("2023/pelvis/2PC002", "nii.gz"),
        ("2025/HN/2HNA001", "mha"),
    ):
        (tmp_path / case).mkdir(parents=True)
        for name, image in zip(("cbct", "ct", "mask"), pair(0), strict=True):
            sitk.WriteImage(image, tmp_path / case / f"{name}.{extension}")
    (tmp_path / "2025/HN/overviews").mkdir()
    (tmp_path / "2025/HN/overviews/2HNA001.png").touch()
    (tmp_path / "2025/HN/2HNA001/._ct.mha").touch()
    cases = find_cases([tmp_path / "2023", tmp_path / "2025/HN"])
    assert [(case.patient, case.cohort) for case in cases] == [("2BA001", 0), ("2PC002", 1), ("2HNA001", 2)]


@pytest.mark.parametrize("seed", range(4))
def test_repeat_scans_of_a_patient_stay_in_one_split_across_cohorts(seed, tmp_path):
    for scan in range(21):
        write_case(tmp_path / "ab"[scan % 2] / f"scan{scan}", pair(0), patient=f"P{scan // 3}")
    splits = split_cases(find_cases([tmp_path]), seed)
    patients = [{case.patient for case in cases} for cases in splits.values()]
    assert [len(group) for group in patients] == [5, 1, 1]
    assert len(set.union(*patients)) == 7


def test_chosen_splits_are_kept_and_a_straddling_patient_is_refused(tmp_path):
    for name, split in (("a", "test"), ("b", "validation"), ("c", "train")):
        write_case(tmp_path / name, pair(0), split=split)
    assert [cases[0].patient for cases in split_cases(find_cases([tmp_path])).values()] == ["c", "b", "a"]
    write_case(tmp_path / "d", pair(0), patient="a", split="train")
    with pytest.raises(InputError, match="another split"):
        split_cases(find_cases([tmp_path]))


def test_a_lone_patient_validates_on_slices_that_training_does_not_use(tmp_path):
    splits = split_cases(find_cases([make_cohort(tmp_path / "one", 1)]))
    train, validation = (
        stored(splits[name][0], tmp_path, SPACING_XYZ_MM).volumes()[2] for name in ("train", "validation")
    )
    assert train.sum() == 4 * validation.sum() > 0
    assert not (train * validation).any()


def test_a_ct_alone_gets_several_simulated_scans(tmp_path):
    make_cohort(tmp_path / "cohort", 2)
    for file in tmp_path.glob("cohort/*/cbct.mha"):
        file.unlink()
    scans = split_cases(find_cases([tmp_path / "cohort"]))["train"]
    first, second = (stored(case, tmp_path, (8, 8, 8)).volumes() for case in scans[:2])
    assert len(scans) == 4
    body_mm3 = sitk.GetArrayFromImage(sitk.ReadImage(scans[0].mask)).sum() * 4**3
    assert float(first[2].sum()) * 8**3 == pytest.approx(body_mm3, rel=0.15)
    assert (first[0].sum() - second[0].sum()).abs() > 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda case: shutil.rmtree(case), "holds no cases"),
        (lambda case: (case / "ct.mha").unlink(), "no ct volume"),
        (lambda case: shutil.copy(case / "ct.mha", case / "ct.nrrd"), "keep one"),
        (lambda case: (case / "case.json").write_text("{"), "not a JSON object"),
        (lambda case: (case / "case.json").write_text(json.dumps({"split": "val"})), "train, validation, test"),
        (lambda case: sitk.WriteImage(pair(0)[1][1:], case / "ct.mha"), "case0: .* different grids"),
        (lambda case: sitk.WriteImage(pair(0)[2] * 0, case / "mask.mha"), "mask holds no voxel"),
    ],
)
def test_a_bad_case_is_refused_with_its_cause(spoil, cause, tmp_path):
    spoil(make_cohort(tmp_path, 1) / "case0")
    with pytest.raises(InputError, match=cause):
        stored(find_cases([tmp_path])[0], tmp_path / "prepared", SPACING_XYZ_MM)
