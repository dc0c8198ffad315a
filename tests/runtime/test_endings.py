"""Which token a template writes as EOS, and at which ones generation stops."""

import json
import re

import pytest
from frozen_vocab.building.series import Series
from frozen_vocab.building.source import pristine_source
from frozen_vocab.export.tokenizer_keys import STOCK_ENDINGS
from frozen_vocab.formats.gguf_file import GgufFile
from frozen_vocab.runtime.probe import Probe
from support.commands import FV, fv, run
from support.gguf_edit import edited
from support.pretrained import write_pretrained
from support.tiny import TOKENS, byte_level_json, sentencepiece_model
from tokenizers import Tokenizer


def write_llama(folder, settings=None, generation=None, **config):
    write_pretrained(folder, "llama", **config)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"} | (settings or {})))
    if generation:
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": generation}))
    return folder


def ends(folder, *flags):
    notes = fv("convert", folder, folder / "out.gguf", *flags).stderr
    with Probe(folder / "out.gguf", context=1) as probe:
        return *probe.ends(), notes


@pytest.mark.parametrize(
    ("config", "generation", "wanted", "note"),
    [
        ([0, 2], None, {0, 2}, ""),
        (300, None, {2, 300}, "ordinary token 300"),
        (300, 2, {2}, ""),
        (2, [1, 2, 301, 302, 303], {1, 2, 301, 302, 303}, "go on past the end token"),
    ],
)
def test_the_declared_ends(tmp_path, config, generation, wanted, note):
    eos, stops, notes = ends(write_llama(tmp_path, generation=generation, eos_token_id=config))
    assert (eos, stops) == (2, wanted)
    assert note in notes


def test_a_borrowed_tokenizer_leaves_the_models_generation_config(tmp_path):
    model = write_llama(tmp_path / "model", generation=[2, 301], eos_token_id=None)
    assert ends(model, "--tokenizer", write_llama(tmp_path / "other", generation=302))[1] == {2, 301}


def test_an_ordinary_token_that_looks_like_an_end(tmp_path):
    tokenizer = Tokenizer.from_str(byte_level_json(TOKENS - 2))
    tokenizer.add_tokens(["</s>"])
    tokenizer.add_special_tokens(["<end_of_turn>"])
    tokenizer.save(str(write_pretrained(tmp_path, "llama") / "tokenizer.json"))
    _, stops, notes = ends(tmp_path)
    assert stops == {0, TOKENS - 1}
    assert "Stock llama.cpp will stop at the ordinary token '</s>'" in notes
    with Probe(tmp_path / "out.gguf", context=1) as probe:
        assert probe.decode([TOKENS - 2]) == "</s>"


def test_the_ends_that_stock_guesses():
    source = (pristine_source(Series().pin) / "src/llama-vocab.cpp").read_text()
    guesses = source[source.index("special_eog_ids.clear()") : source.index("special_eog_ids.insert(t.second)")]
    assert set(re.findall(r'(?m)^ +\|\| t.first == "(.*?)"', guesses)) == STOCK_ENDINGS


def test_a_tokenizer_that_appends_eos(tmp_path):
    assert "Prompts will not get one" in ends(write_llama(tmp_path, {"add_eos_token": True}))[2]
    older = edited(tmp_path / "out.gguf", tmp_path / "older.gguf", {"tokenizer.ggml.add_eos_token": True})
    texts = [
        run(*FV, "run", model, "-p", "The", "-n", 5, "--temp", 0).stdout for model in (tmp_path / "out.gguf", older)
    ]
    assert texts[0] == texts[1] != ""


@pytest.mark.parametrize("in_files", [False, True])
def test_named_templates(tmp_path, in_files):
    templates = {name: f"{name} {{{{ messages[0].content }}}}" for name in ("tool_use", "default", "rag")}
    write_llama(tmp_path, {"chat_template": [{"name": name, "template": text} for name, text in templates.items()]})
    if in_files:
        templates = {name: f"newer {text}" for name, text in templates.items()}
        (tmp_path / "additional_chat_templates").mkdir()
        for name, text in templates.items():
            (
                tmp_path / ("chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja")
            ).write_text(text)
    ends(tmp_path)
    keys = GgufFile(tmp_path / "out.gguf").metadata
    assert keys["tokenizer.chat_templates"] == ["rag", "tool_use"]
    assert {name: keys[f"tokenizer.chat_template.{name}".removesuffix(".default")] for name in templates} == templates
