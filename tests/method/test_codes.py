import re

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import real
from support.commands import fv, refusal


def test_the_table_is_the_signs_along_the_leading_axes(donor):
    (embedding,) = load_file(donor / "model.safetensors").values()
    table = np.load(donor / "codes.npz")
    axes = np.linalg.svd(embedding.astype(float) - embedding.mean(0), full_matrices=False).Vh[:128].T
    assert table["mu"] == pytest.approx(embedding.mean(0), abs=1e-5)
    assert np.abs((table["W"] * axes).sum(0)) == pytest.approx(1, abs=1e-4)
    assert (table["W"].max(0) > -table["W"].min(0)).all()
    assert np.array_equal(np.unpackbits(table["bits"], axis=1), (embedding - table["mu"]) @ table["W"] >= 0)


def test_collisions_are_counted(tmp_path):
    rows = np.random.default_rng(0).standard_normal((200, 64), np.float32)
    np.save(tmp_path / "rows.npy", np.concatenate([rows, rows[:7]]))
    report = fv("codes", tmp_path / "rows.npy", tmp_path / "t.npz", "--bits", 64).stdout
    assert "Variance kept: 100.0%\nColliding codes: 7\n" in report


@pytest.mark.slow
def test_the_papers_figures_on_gemma(tmp_path):
    report = fv("codes", real.gemma(), tmp_path / "t.npz", "--pairs", real.gensim_data("wordsim353.tsv")).stdout
    assert "Variance kept: 92.3%\nColliding codes: 0\n" in report
    found = re.search(r"float vectors ([\d.]+), codes ([\d.]+)", report).groups()
    assert list(map(float, found)) == pytest.approx([0.614, 0.617], abs=0.02)


def test_pairs_however_they_were_saved(donor, tmp_path):
    rows = [("the", "of", "1.5"), ("is", "in", "0.25"), ("a", "to", "7"), ("the", "zqzq", "2")]
    clean = "\n".join(map("\t".join, rows))
    spreadsheet = "\ufeffone;two;rating\r\n" + clean.replace("\t", ";").replace(".", ",").upper() + "\r\n;;\r\n"
    reports = set()
    for text in (
        clean,
        "# A comment\n" + clean.replace("\t", ","),
        spreadsheet,
        "Our ratings, 2nd round\n\nWord 1\tWord 2\tMean\n" + clean,
    ):
        (tmp_path / "pairs").write_text(text, "utf-8")
        reports.add(
            fv("codes", donor, tmp_path / "t.npz", "--bits", 64, "--pairs", tmp_path / "pairs", "--force").stdout
        )
    (report,) = reports
    assert "on 3 of 4 pairs" in report


def test_bad_input(donor, tmp_path):
    assert "more than the donor's 144 dimensions" in refusal("codes", donor, tmp_path / "t.npz")
    assert "multiple of 8" in refusal("codes", donor, tmp_path / "t.npz", "--bits", 100)
    assert "--force" in refusal("codes", donor, donor / "codes.npz", "--bits", 64)
    assert not any(tmp_path.iterdir())
    (tmp_path / "pairs").write_text("the\tof\t1\nTotal\t\t1\n")
    assert "line 2" in refusal("codes", donor, tmp_path / "t.npz", "--bits", 64, "--pairs", tmp_path / "pairs")
