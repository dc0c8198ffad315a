"""The speed-up is found for the user, and an index lasts as long as the weights."""

import os
import re
import shutil

import frozen_vocab
import pytest
from frozen_vocab.indexing import places
from support.commands import FV, fv, run
from support.hub import serving_hub
from support.indexed import index_of


@pytest.fixture(autouse=True)
def cache(tools, tmp_path, monkeypatch):
    """One with the tools, and no index."""
    (folder := tmp_path / "our cache").mkdir()
    (folder / tools.parents[1].name).symlink_to(tools.parents[1])
    monkeypatch.setenv("FV_CACHE", str(folder))
    return folder


def notes(model, *flags, environment=None):
    return run(*FV, "run", model, "a", "-n", 0, *flags, env=environment).stderr


def test_the_header_tells_what_an_index_saves(copied, tiny_gguf):
    saving = frozen_vocab.inspect(copied).index_saving
    assert saving == pytest.approx(1 - 1 / frozen_vocab.index(copied).gain, abs=0.05)
    assert re.search(rf"an index saves +{saving:.0%}", fv("inspect", copied).stdout)
    assert [frozen_vocab.inspect(tiny_gguf(arm)).index_saving for arm in "AB"] == [0, None]


def test_one_line_offers_it_and_a_flag_makes_it(copied, tiny_gguf):
    index_of(copied).unlink()
    assert re.fullmatch(r"An index would save \d+% .* Add --index .*\n", notes(copied))
    assert notes(copied, environment=os.environ | {"FV_INDEX": "off"}) == ""
    assert "code index: using" in notes(copied, "--index")
    assert "Wrote" not in notes(copied, "--index")
    assert "none is made" in notes(tiny_gguf("B"), "--index")


def test_ollamas_blobs_are_left_alone(indexed, tmp_path, cache):
    (tmp_path / "blobs").mkdir()
    blob = tmp_path / shutil.copy(indexed(), tmp_path / "blobs/sha256-0123")
    assert f"code index: using {cache}" in notes(blob, "--index")
    assert list(blob.parent.iterdir()) == [blob]
    assert f"code index: using {cache}" in notes(blob.rename(tmp_path / "renamed.gguf"))


def test_a_read_only_folder(copied, cache, monkeypatch):
    index_of(copied).unlink()
    access = os.access  # root may write anywhere, so the answer is arranged
    monkeypatch.setattr(places.os, "access", lambda path, mode: path != copied.parent and access(path, mode))
    assert frozen_vocab.index(copied).path.startswith(str(cache))
    assert not index_of(copied).exists()
    assert frozen_vocab.inspect(copied).index.fits


def test_a_new_commit_keeps_it(indexed, tmp_path):
    (tmp_path / "repository").mkdir()
    shutil.copy(indexed(), tmp_path / "repository")
    with serving_hub(tmp_path / "repository") as hub:
        run(*FV, "index", "lab/model", env=hub.environment)
        hub.commit = "b" * 40
        assert "code index: using" in notes("lab/model", environment=hub.environment)
    assert len(list(tmp_path.glob("cache/hub/*/snapshots/*"))) == 2


def test_a_published_one_is_fetched_and_never_changed(indexed, tmp_path):
    (tmp_path / "repository").mkdir()
    shutil.copy(indexed(), tmp_path / "repository")
    published = index_of(indexed()).read_bytes() + bytes(64)
    (tmp_path / "repository/model.gguf.index").write_bytes(published)
    with serving_hub(tmp_path / "repository") as hub:
        assert "code index: using" in notes("lab/model", environment=hub.environment)
        run(*FV, "index", "lab/model", env=hub.environment)
    assert published in [blob.read_bytes() for blob in tmp_path.glob("cache/hub/*/blobs/*")]
