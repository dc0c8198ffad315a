import re
import shutil

import pytest
from frozen_vocab.building.series import Series
from frozen_vocab.building.source import pristine_source
from support.commands import fv, refusal, run

SERIES = Series()


@pytest.fixture
def tree(tmp_path):
    """The files that the series touches."""
    for path in {file.path for patch in SERIES.patches() for file in patch.files}:
        (tmp_path / "tree" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(pristine_source(SERIES.pin) / path, tmp_path / "tree" / path)
    return tmp_path / "tree"


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_applying_gives_what_git_does_and_is_safe_to_repeat(tree, tmp_path):
    other = shutil.copytree(tree, tmp_path / "other")
    for patch in SERIES.patches():
        run("git", "apply", SERIES.folder / patch.name, cwd=other)
    fv("patches", "apply", tree)
    assert files_of(tree) == files_of(other) | SERIES.overlay()
    assert "already applied" in fv("patches", "apply", tree).stdout


def test_a_checkout_with_crlf_and_moved_lines(tree):
    path = tree / "src/llama-vocab.cpp"
    wanted = b"// mine\n" * 50 + SERIES.patched_files(tree)["src/llama-vocab.cpp"]
    path.write_text("// mine\n" * 50 + path.read_text(), newline="\r\n")
    fv("patches", "apply", tree)
    assert path.read_bytes() == wanted.replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    ("path", "line", "patch"),
    [
        ("common/sampling.cpp", "gsmpl->set_logits(ctx, idx);", "0006-sampling-shortlist.patch"),
        ("src/llama-vocab.cpp", "size_t size_cache = 0;", "0009-lazy-piece-cache.patch"),
    ],
)
def test_a_conflict_names_the_patch_and_changes_nothing(tree, path, line, patch):
    replace_in(tree / path, line, "mine();")
    before = files_of(tree)
    assert patch in refusal("patches", "apply", tree)
    assert files_of(tree) == before


def test_exporting_reproduces_the_series_and_takes_in_edits(tree, tmp_path):
    copy = shutil.copytree(SERIES.folder, tmp_path / "patches")
    fv("patches", "apply", tree)
    fv("patches", "export", tree, "--series", copy)
    assert files_of(copy) == files_of(SERIES.folder)

    replace_in(tree / "common/sampling.cpp", "grammar_first || !fv", "mine || !fv")
    (tree / "src/fv/mine.h").write_text("#pragma once\n")
    fv("patches", "export", tree, "--series", copy)
    changed = {name for name, _ in files_of(copy).items() - files_of(SERIES.folder).items()}
    assert changed == {"0006-sampling-shortlist.patch", "overlay/src/fv/mine.h"}
    assert Series(copy).patched_files(pristine_source(SERIES.pin)) == files_of(tree)


def test_the_public_headers_only_gain_enumerators():
    """compile-less.cmake builds the tools against the untouched ones."""
    files = [file for patch in SERIES.patches() for file in patch.files if "include/" in file.path]
    changed = [line.value for file in files for hunk in file for line in hunk if not line.is_context]
    assert changed
    assert [line for line in changed if not re.fullmatch(r" *(\w+_FV_\w+|GGML_TYPE_COUNT) *= \d+,\n", line)] == []


def test_the_series_stays_small():
    added, removed = map(int, fv("patches", "list").stdout.split()[-2:])
    assert 0 < added + removed < 200
