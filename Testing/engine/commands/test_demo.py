import pytest

from epcdiff.cli import main


@pytest.mark.parametrize(("output", "cause"), [("taken", "the demo writes a folder"), ("taken/demo", "be written")])
def test_an_output_that_cannot_be_a_folder_is_refused(tmp_path, capsys, output, cause):
    (tmp_path / "taken").write_text("mine")
    assert main(["demo", "-o", str(tmp_path / output)]) != 0
    assert cause in capsys.readouterr().err
    assert (tmp_path / "taken").read_text() == "mine"
