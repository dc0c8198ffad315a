"""Where output goes, and that a model's own text stays text in it."""

import os
import shutil
from xml.etree import ElementTree

import pytest
from frozen_vocab import FrozenVocabError, convert, inspect
from frozen_vocab.export import write
from frozen_vocab.plots import plot_bars, plot_by_frequency
from support.commands import fv, refusal
from support.gguf_edit import edited
from support.tiny import tensors_of, write_folder

HOSTILE = "a\x1b[2J\x07\x9b\r\n\u202e\x00b"


def test_an_existing_output(tiny_folder, tmp_path):
    (output := tmp_path / "c.gguf").write_text("earlier")
    assert "--force" in refusal("convert", tiny_folder("C"), output)
    assert output.read_text() == "earlier"
    fv("convert", tiny_folder("C"), output, "--force")
    assert output.read_bytes().startswith(b"GGUF")
    assert "no folder" in refusal("convert", tiny_folder("C"), tmp_path / "absent" / "c.gguf")
    assert "cannot be written" in refusal("convert", tiny_folder("C"), "/proc/c.gguf")  # closed even to root


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_an_input_is_never_overwritten(tmp_path, name):
    before = (write_folder(tmp_path, "C") / name).read_bytes()
    assert "one of the inputs" in refusal("convert", tmp_path, tmp_path / name, "--force")
    assert (tmp_path / name).read_bytes() == before


def test_of_two_conversions_to_one_output_the_later_fails(tiny_folder, tmp_path, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        convert(tiny_folder("B"), tmp_path / "out.gguf")
        write.write_plan(*arguments)

    monkeypatch.setattr(write, "write_plan", overtaken)
    with pytest.raises(FrozenVocabError, match="exists"):
        convert(tiny_folder("C"), tmp_path / "out.gguf")
    assert [inspect(path).arm for path in tmp_path.iterdir()] == ["B"]


@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_stays_and_its_target_is_written(tiny_folder, tmp_path, dangling):
    (link := tmp_path / "link.gguf").symlink_to("target.gguf")
    if not dangling:
        link.write_text("earlier")
    assert "--force" in refusal("convert", tiny_folder("C"), link)
    fv("convert", tiny_folder("C"), link, "--force")
    assert link.is_symlink()
    assert inspect(tmp_path / "target.gguf").arm == "C"


def test_a_pipe_is_left_alone(tiny_folder, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "pipe or a device" in refusal("convert", tiny_folder("C"), tmp_path / "pipe", "--force")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("stem", ["模" * 83, "🙂" * 62, "a" * 250])
def test_the_longest_names(tiny_folder, tmp_path, stem):
    assert convert(tiny_folder("C"), tmp_path / f"{stem}.gguf").arm == "C"


def test_the_terminal_gets_no_control_characters(tiny_gguf, tmp_path):
    keys = dict.fromkeys(("general.name", "general.license", "general.source.repo_url"), HOSTILE)
    model = edited(tiny_gguf("C"), tmp_path / "odd.gguf", keys)
    facts = fv("inspect", model).stdout
    assert facts.count(r"a\x1b[2J\x07\x9b\r\n\u202e\x00b") == 3
    assert inspect(model).name == HOSTILE
    tensors = tensors_of("C")
    message = refusal(
        "convert", write_folder(tmp_path, "C", tensors | {HOSTILE: tensors["seal"].clone()}), tmp_path / "c"
    )
    assert all(text.replace("\n", "").isprintable() for text in (facts, message))


def test_a_plot_stays_well_formed(tmp_path):
    plot_bars(tmp_path / "bars.svg", HOSTILE, [HOSTILE + "-->"], ["C"], {HOSTILE: [(1, "1")]})
    plot_by_frequency(tmp_path / "lines.svg", ["never"], [HOSTILE + "--->"], ["C"], [{"never": 1}])
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in tmp_path.iterdir())


@pytest.mark.parametrize("name", ["distilled-from-phi3", "Phi-3 student", "modern-bert"])
def test_a_name_does_not_steer_llama_cpp(tiny_folder, tmp_path, name):
    info = convert(shutil.copytree(tiny_folder("A"), tmp_path / name), tmp_path / "out.gguf")
    assert info.name == name.replace("phi3", "phi_3").replace("i-3", "i_3").replace("n-b", "n_b")
