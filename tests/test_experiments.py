import pytest
from PIL import Image

from benchmarks.papers.__main__ import EXPERIMENTS, main


@pytest.mark.filterwarnings("ignore::UserWarning")  # of one epoch's models on a few rows
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_writes_its_table_and_its_figure(name, tmp_path):
    main([name, "--quick", "--out", str(tmp_path)])
    header, _, *rows = (tmp_path / f"{name}.md").read_text("utf-8").splitlines()
    assert {row.count("|") for row in rows} == {header.count("|")}
    assert "nan" not in "".join(rows)
    with Image.open(tmp_path / f"{name}.png") as figure:
        assert figure.convert("L").getextrema() == (0, 255)
