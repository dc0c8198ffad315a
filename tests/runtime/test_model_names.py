"""Models by the names that people use."""

import json
import shutil

import pytest
from frozen_vocab import FrozenVocabError, inspect
from frozen_vocab.formats.model_names import find_draft, find_gguf, find_model
from support.commands import FV, fv, refusal, run
from support.hub import serving_hub
from support.ordinary import tensors_of, write_model
from support.serving import fv_serve

GREEDY = ["-n", 12, "--temp", 0, "--ignore-eos"]
PUBLISHED = ["m-F16.gguf", "m-BF16.gguf", "m.q4_k.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "mmproj-F16.gguf"]
PUBLISHED += ["m-Q2_0.gguf", "m-PQ2_0.gguf", "Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"]
PUBLISHED += ["a-Q5_0.gguf", "b-Q5_0.gguf"]


@pytest.fixture
def published(tmp_path):
    (tmp_path / "Q8_0").mkdir()
    for name in PUBLISHED:
        (tmp_path / name).touch()
    return tmp_path


@pytest.fixture
def repository(tools, tiny_gguf, tmp_path):
    (tmp_path / "repository/F16").mkdir(parents=True)
    run(tools / "llama-gguf-split", "--split-max-tensors", 12, tiny_gguf("A"), tmp_path / "repository/F16/m")
    shutil.copy(tiny_gguf("C"), tmp_path / "repository/c-Q2_0.gguf")
    (tmp_path / "repository/mmproj-F16.gguf").write_text("not a model")
    return tmp_path / "repository"


@pytest.mark.parametrize(
    ("tag", "number"), [("f16", 0), ("BF16", 1), ("Q4_K", 2), ("Q4_K_M", 3), ("Q4_K_XL", 4), ("Q2_0", 6), ("Q8_0", 8)]
)
def test_a_tag_chooses_one(published, tag, number):
    assert find_gguf(f"{published}:{tag}").path == published / PUBLISHED[number]


def test_with_no_tag_the_usual_types_come_first(published):
    for wanted in (PUBLISHED[3], PUBLISHED[8]):
        assert find_gguf(published).path == published / wanted
        (published / wanted).unlink()


def test_several_that_fit_are_listed(published):
    with pytest.raises(FrozenVocabError, match=r"several: a-Q5_0.gguf, b-Q5_0.gguf\. Name"):
        find_gguf(f"{published}:Q5_0")
    assert "has no Q3_K. It holds Q8_0/" in refusal("inspect", f"{published}:Q3_K")
    for name in (PUBLISHED[3], *PUBLISHED[8:10]):
        (published / name).unlink()
    with pytest.raises(FrozenVocabError, match=r"several: a-Q5_0.gguf, .*m.q4_k.gguf"):
        find_gguf(published)


@pytest.mark.parametrize("model", ["m-Q1_0.gguf", "Q8_0/m-Q8_0.gguf", "m-MTP-imatrix-IQ4_XS.gguf"])
@pytest.mark.parametrize(
    "other",
    ["mtp-m-Q8_0", "eagle3-m-F16", "dflash-m-Q4_K_M", "m-dspark-Q4_1", "imatrix_team", "m.imatrix", "m-mmproj-F16"],
)
def test_a_companion_is_no_model(tmp_path, model, other):
    (tmp_path / "Q8_0").mkdir()
    (tmp_path / model).touch()
    (tmp_path / f"{other}.gguf").touch()
    assert find_gguf(tmp_path).path == tmp_path / model


def test_companions_are_chosen_as_by_hf(published):
    for name in ("mmproj-Q4_0.gguf", "Q8_0/mmproj-F32.gguf", "mtp-m-Q8_0.gguf", "eagle3-m-F16.gguf"):
        (published / name).touch()
    for tag, wanted in [("Q4_K_M", "mmproj-Q4_0.gguf"), ("BF16", "mmproj-F16.gguf"), ("Q8_0", "Q8_0/mmproj-F32.gguf")]:
        assert find_model(f"{published}:{tag}").companion("mmproj").path == published / wanted
    target = find_model(published)
    assert find_model(target.file.path).companion("mmproj") is find_draft("", target, ["none"]) is None
    assert find_draft("", target, ["none", "draft-eagle3"]).name == "eagle3-m-F16.gguf"
    assert find_draft(str(published), target, ["none"]).name == "mtp-m-Q8_0.gguf"
    assert find_draft(str(published), target, ["none", "draft-simple"]) == target.file


def test_a_server_loads_the_mmproj(repository):
    with serving_hub(repository) as hub:
        with fv_serve("lab/m", "--no-mmproj", environment=hub.environment):
            assert "mmproj-F16.gguf" not in hub.fetched
        with pytest.raises(FrozenVocabError, match="mmproj-F16"), fv_serve("lab/m", environment=hub.environment):
            pass


def test_any_part_is_the_whole_model(repository, tiny_gguf):
    *_, last = parts = sorted((repository / "F16").iterdir())
    info, whole = inspect(last), inspect(tiny_gguf("A"))
    assert (info.path, info.tensors) == (str(parts[0]), whole.tensors)
    assert info.size == sum(part.stat().st_size for part in parts)
    assert run(*FV, "run", last, "a", *GREEDY).stdout == run(*FV, "run", tiny_gguf("A"), "a", *GREEDY).stdout


@pytest.mark.parametrize(
    ("name", "arm"),
    [("hf://lab/m", "C"), ("hf://lab/m/c-Q2_0.gguf", "C"), ("lab/m:F16", "A"), ("hf.co/lab/m:q2_0", "C")],
)
def test_a_model_on_the_hub(repository, tiny_gguf, name, arm):
    with serving_hub(repository) as hub:
        found = run(*FV, "run", name, "a", *GREEDY, env=hub.environment).stdout
    assert found == run(*FV, "run", tiny_gguf(arm), "a", *GREEDY).stdout
    assert {file.startswith("F16/") for file in hub.fetched} == {arm == "A"}
    assert "mmproj-F16.gguf" not in hub.fetched


def test_inspecting_downloads_no_model(repository):
    long = write_model(repository / "long.gguf", tensors=tensors_of("llama", width=32, tokens=150_000))
    with serving_hub(repository) as hub:
        for name, local in (("lab/m:F16", repository / "F16"), ("hf://lab/m/long.gguf", long)):
            found = json.loads(run(*FV, "inspect", name, "--json", env=hub.environment).stdout)
            assert found.pop("path").startswith("hf://lab/m/")
            assert found.items() < json.loads(fv("inspect", local, "--json").stdout).items()
        assert [size for name, size in hub.parts if name == "long.gguf"] == [2 << 20, 16 << 20]
        (repository / "cut.gguf").write_bytes(long.read_bytes()[: 3 << 20])
        for name, words in (("cut.gguf", "cut short"), ("mmproj-F16.gguf", "not a GGUF")):
            assert words in run(*FV, "inspect", f"hf://lab/m/{name}", env=hub.environment, check=False).stderr
    assert not hub.fetched


@pytest.mark.slow
def test_every_command_takes_such_a_name(repository, tiny_folder, tmp_path):
    (tmp_path / "text").write_text("Some words to score. " * 9)
    with serving_hub(repository) as hub:

        def ours(*words, **options):
            shutil.rmtree(hub.environment["HF_HOME"], ignore_errors=True)  # so that each must fetch what it needs
            return run(*FV, *words, env=hub.environment, cwd=tmp_path, **options)

        assert json.loads(ours("inspect", "hf://lab/m:F16", "--json").stdout)["arm"] == "A"
        assert "They agree" in ours("verify", tiny_folder("A"), "lab/m:F16", "--tokens", 20).stdout
        assert "llama.cpp" in ours("eval", "lab/m:F16", "--data", "text").stdout
        assert "decode" in ours("bench", "lab/m:F16", "--only", "decode", "-r", 1, "--patched").stdout
        assert "codes of 32 bits" in ours("codes", "lab/m:F16", "codes.npz", "--bits", 32).stdout
        for name in ("lab/m", "lab/m:F16", "hf://lab/m/c-Q2_0.gguf"):
            assert "`fv run` takes as it is" in ours("convert", name, "out.gguf", check=False).stderr
        assert "c-Q2_0.gguf" not in hub.fetched


@pytest.mark.parametrize("model_type", ["gpt2", "qwen2"])
def test_another_family_is_sent_to_a_gguf(tiny_folder, tmp_path, model_type):
    folder = shutil.copytree(tiny_folder("A"), tmp_path / "model")
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert "fv run OWNER/NAME:Q4_K_M" in refusal("convert", folder, tmp_path / "out.gguf")
    fv("convert", folder, tmp_path / "out.gguf", "--config", tiny_folder("A"))
