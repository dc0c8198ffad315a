import re
import shutil

import pytest
from frozen_vocab.building.series import Series
from frozen_vocab.building.source import pristine_source
from support.commands import fv, refusal, run

SERIES = Series()
GENERAL = [patch for patch in SERIES.patches() if patch.name.startswith("general/")]


@pytest.fixture
def tree(tmp_path):
    """The files that the series touches."""
    for path in SERIES.upstream_files():
        (tmp_path / "tree" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(pristine_source(SERIES.pin) / path, tmp_path / "tree" / path)
    return tmp_path / "tree"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SERIES.folder, tmp_path / "patches")


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def git(tree, *arguments):
    return run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments, cwd=tree)


def test_applying_gives_what_git_am_does_and_is_safe_to_repeat(tree, tmp_path):
    other = shutil.copytree(tree, tmp_path / "other")
    for command in (["init"], ["add", "."], ["commit", "-m", "upstream"], ["am", *(p.path for p in SERIES.patches())]):
        git(other, *command)
    shutil.rmtree(other / ".git")
    fv("patches", "apply", tree)
    assert files_of(tree) == files_of(other) | SERIES.overlay()
    assert "already applied" in fv("patches", "apply", tree).stdout


def test_a_tree_that_has_the_general_patches_already(tree):
    wanted = SERIES.patched_files(tree)
    for patch in GENERAL:
        git(tree, "apply", patch.path)
    fv("patches", "apply", tree)
    assert files_of(tree) == wanted


def test_a_checkout_with_crlf_and_moved_lines(tree):
    path = tree / "src/llama-vocab.cpp"
    wanted = b"// mine\n" * 50 + SERIES.patched_files(tree)["src/llama-vocab.cpp"]
    path.write_text("// mine\n" * 50 + path.read_text(), newline="\r\n")
    fv("patches", "apply", tree)
    assert path.read_bytes() == wanted.replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    ("path", "line", "patch"),
    [
        ("common/sampling.cpp", "gsmpl->set_logits(ctx, idx);", "sampling-shortlist.patch"),
        ("src/llama-vocab.cpp", "if (!cache.empty()) {", "lazy-piece-cache.patch"),
    ],
)
def test_a_conflict_names_the_patch_and_changes_nothing(tree, path, line, patch):
    replace_in(tree / path, line, "mine();")
    before = files_of(tree)
    assert patch in refusal("patches", "apply", tree)
    assert files_of(tree) == before


def test_a_machine_without_git(tree, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs git" in refusal("patches", "apply", tree)


def changed_in(copy):
    """An edit also changes the ids and line numbers in later patches of its file."""

    def lines(folder):
        return {(name, re.sub(rb"(?m)^(index|@@) .*", b"", data)) for name, data in files_of(folder).items()}

    return {name for name, _ in lines(copy) ^ lines(SERIES.folder)}


def test_exporting_reproduces_the_series_and_takes_in_edits(tree, copy):
    fv("patches", "apply", tree)
    fv("patches", "export", tree, "--series", copy)
    assert files_of(copy) == files_of(SERIES.folder)

    replace_in(tree / "src/llama-heap.h", "malloc_trim(0)", "malloc_trim(1)")
    replace_in(tree / "src/llama-vocab.cpp", "piece_caching.is_done()", "false")
    (tree / "src/fv/mine").mkdir()
    (tree / "src/fv/mine/mine.h").write_text("#pragma once\n")
    fv("patches", "export", tree, "--series", copy)
    assert changed_in(copy) == {GENERAL[3].name, GENERAL[5].name, "overlay/src/fv/mine/mine.h"}
    assert Series(copy).patched_files(pristine_source(SERIES.pin)) == files_of(tree)


def test_exporting_into_a_new_patch(tree, copy):
    fv("patches", "apply", tree)
    with (tree / "src/llama-vocab.cpp").open("a") as file:
        file.write("// mine\n")
    assert "--into" in refusal("patches", "export", tree, "--series", copy)
    (copy / "mine.patch").write_text("Do a thing\n\nFor a reason.\n")
    (copy / "series").write_text((copy / "series").read_text() + "mine.patch\n")
    fv("patches", "export", tree, "--series", copy, "--into", "mine.patch")
    assert changed_in(copy) == {"mine.patch", "series"}
    new = Series(copy).patches()[-1]
    assert (new.subject, new.lines_in(Series(copy).upstream_files())) == ("Do a thing", (1, 0))
    assert Series(copy).patched_files(pristine_source(SERIES.pin)) == files_of(tree)


def test_exporting_an_unpatched_tree_loses_nothing(tree, copy):
    assert "not patched" in refusal("patches", "export", tree, "--series", copy)
    assert files_of(copy) == files_of(SERIES.folder)


@pytest.mark.slow
def test_the_general_patches_need_nothing_of_ours(tmp_path):
    assert SERIES.patches()[: len(GENERAL)] == GENERAL != []
    for folder in ("common", "src", "include", "ggml/include", "vendor", "tools"):
        shutil.copytree(pristine_source(SERIES.pin) / folder, tmp_path / folder)
    shutil.copytree(pristine_source(SERIES.pin) / "ggml/src", tmp_path / "ggml/src")
    for patch in GENERAL:
        assert not re.search("(?i)fv|frozen", patch.text.partition("Subject:")[2]), patch.name
        git(tmp_path, "apply", patch.path)
    sources = {path for patch in GENERAL for path in patch.files if path.endswith(".cpp")}
    folders = [f"-I{folder}" for folder in ("src", "include", "common", "ggml/include", "vendor", ".", "tools/mtmd")]
    shutil.copy(tmp_path / "src/llama-version.h.in", tmp_path / "src/llama-version.h")
    run("c++", "-std=c++17", "-fsyntax-only", *folders, *sources, cwd=tmp_path)


def test_the_list_counts_the_lines_as_git_does(tree):
    for command in (["init"], ["add", "."], ["commit", "-m", "upstream"]):
        git(tree, *command)
    fv("patches", "apply", tree)
    counts = [line.split()[:2] for line in git(tree, "diff", "--numstat").stdout.splitlines()]
    added, removed = (sum(map(int, column)) for column in zip(*counts, strict=True))
    assert fv("patches", "list").stdout.split()[-2:] == [str(added), str(removed)]
