"""The families that llama.cpp's converter writes, llama-quantize's types, and adapters."""

import json
import shutil

import frozen_vocab
import numpy as np
import peft
import pytest
import torch
from frozen_vocab.formats.gguf_file import GgufFile
from support import real
from support.agreement import llama_logits, rms_error
from support.commands import fv, refusal
from support.pretrained import SIZES, seed_weights, transformers_logits, write_pretrained
from support.tiny import PROSE, edit_json
from transformers import AutoConfig, AutoModelForCausalLM

IDS = list(range(5, 45))
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}


@pytest.mark.slow
def test_a_mixture_of_experts(tmp_path):
    """Upstream knows a tokenizer by what it does, so this one is a real model's."""
    config = AutoConfig.for_model("mixtral", **SIZES | {"vocab_size": 49152, "num_local_experts": 3})
    model = AutoModelForCausalLM.from_config(config)
    for weight in seed_weights(model).parameters():
        weight *= 0.2 if weight.ndim == 3 else 1
    model.save_pretrained(folder := tmp_path / "moe")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(real.smollm() / name, folder / name)
    info = frozen_vocab.convert(folder, tmp_path / "moe.gguf", outtype="f16", name="Mine")
    assert (info.name, any("_exps" in tensor.name for tensor in info.tensors)) == ("Mine", True)
    assert frozen_vocab.verify(folder, tmp_path / "moe.gguf", tokens=60).agrees
    assert sorted(path.name for path in tmp_path.iterdir()) == ["moe", "moe.gguf"]


@pytest.mark.slow
def test_an_embedding_model_needs_no_flag(tmp_path):
    folder, model = real.on_hub("sentence-transformers/all-MiniLM-L6-v2"), tmp_path / "e.gguf"
    fv("convert", folder, model)
    result = frozen_vocab.verify(folder, model)
    assert result.agrees
    assert result.cosine > 0.999
    with frozen_vocab.serve(model) as client:
        cat, kitten, tax = client.embed(["A cat sleeps.", "The kitten is asleep.", "Tax returns are due. " * 80])
        assert client.embed("A cat sleeps.") == pytest.approx(cat, abs=1e-3)
    assert cat @ kitten > 0.6 > 0.3 > cat @ tax
    assert "`fv serve` takes it" in refusal("run", model, "Hello")


@pytest.mark.slow
def test_a_reranker_needs_no_flag(tmp_path):
    folder, model = real.on_hub("cross-encoder/ms-marco-MiniLM-L6-v2"), tmp_path / "r.gguf"
    fv("convert", folder, model, "--outtype", "f16")
    assert frozen_vocab.verify(folder, model).agrees
    with frozen_vocab.serve(model) as client:
        ranked = client.rerank("What is the capital of France?", ["Cats purr.", "Paris is France's capital.", "France"])
    assert [place for place, _ in ranked] == [1, 2, 0]


@pytest.mark.slow
def test_a_failure_of_upstreams_is_a_sentence_and_runs_no_code(tmp_path):
    folder = write_pretrained(tmp_path / "odd", "llama")
    edit_json(folder / "config.json", model_type="qwen", architectures=["QWenLMHeadModel"])
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "tokenizer_config.json").write_text(json.dumps({"auto_map": {"AutoTokenizer": ["own.Own", None]}}))
    (tmp_path / "out.gguf").write_text("earlier")
    message = refusal("convert", folder, tmp_path / "out.gguf", "--force")
    assert "llama.cpp's converter cannot convert" in message
    assert message.count("\n") == 1
    assert (tmp_path / "out.gguf").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["odd", "out.gguf"]


@pytest.mark.parametrize(("outtype", "body"), [("q4_k_m", "Q4_K"), ("IQ4_XS", "IQ4_XS"), ("iq3_xxs", "IQ3_XXS")])
def test_the_types_of_llama_quantize(tmp_path, outtype, body):
    folder = write_pretrained(tmp_path / "a", "llama", **WIDE)
    assert body in fv("convert", folder, tmp_path / "a.gguf", "--outtype", outtype).stdout
    file = GgufFile(tmp_path / "a.gguf")
    assert ("quantize.imatrix.file" in file.metadata) == (outtype == "iq3_xxs")
    assert str(tmp_path) not in str(file.metadata)
    assert frozen_vocab.verify(folder, tmp_path / "a.gguf", tokens=60).agrees
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "a.gguf"]


def test_b_takes_them_and_c_does_not(tiny_folder, tmp_path):
    (tmp_path / "data.txt").write_text(PROSE[:9000], "utf-8")
    info = frozen_vocab.convert(tiny_folder("B"), tmp_path / "b.gguf", outtype="q5_0", data=tmp_path / "data.txt")
    assert (info.arm, info.body_type) == ("B", "Q5_0")
    assert "--ternary" in refusal("convert", tiny_folder("C"), tmp_path / "c.gguf", "--outtype", "q4_k_m")
    assert "Leave out --freeze" in refusal("convert", tiny_folder("B"), tmp_path / "c.gguf", "--freeze")
    assert "Leave out --index" in refusal("convert", tiny_folder("A"), tmp_path / "c.gguf", "--freeze", "--index")


def test_the_disk_is_checked_first(tiny_folder, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    assert "Free some space" in refusal("convert", tiny_folder("A"), tmp_path / "a.gguf", "--outtype", "q4_k_m")
    assert not list(tmp_path.iterdir())


def write_adapter(folder, base, **settings):
    """Returns the logits of the two together, from peft."""
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=3, target_modules="all-linear", init_lora_weights=False, **settings)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(folder)
    with torch.no_grad():
        return model(torch.tensor([IDS])).logits[0].numpy()


@pytest.mark.slow
@pytest.mark.parametrize("use_rslora", [False, True])
def test_a_lora_alone_or_merged(tmp_path, use_rslora):
    base = write_pretrained(tmp_path / "base", "llama", architectures=["LlamaForCausalLM"])
    wanted = write_adapter(tmp_path / "lora", base, use_rslora=use_rslora)
    assert rms_error(transformers_logits(base, IDS), wanted) > 0.3

    fv("convert", base, tmp_path / "base.gguf", "--outtype", "f16")
    assert "for --lora" in fv("convert", tmp_path / "lora", tmp_path / "lora.gguf", "--outtype", "f16").stdout
    assert (
        rms_error(llama_logits(tmp_path / "base.gguf", IDS, options=["--lora", tmp_path / "lora.gguf"]), wanted) < 0.02
    )

    moved = base.rename(tmp_path / "moved")
    assert "--base" in refusal("convert", tmp_path / "lora", tmp_path / "merged.gguf", "--merge")
    fv("convert", tmp_path / "lora", tmp_path / "merged.gguf", "--merge", "--base", moved, "--outtype", "f16")
    assert rms_error(llama_logits(tmp_path / "merged.gguf", IDS), wanted) < 0.02
    assert frozen_vocab.verify(tmp_path / "lora", tmp_path / "merged.gguf", base=moved, tokens=60).agrees


@pytest.mark.slow
def test_what_llama_cpp_cannot_apply_must_be_merged(tmp_path):
    base = write_pretrained(tmp_path / "base", "llama", architectures=["LlamaForCausalLM"])
    wanted = write_adapter(tmp_path / "dora", base, use_dora=True)
    assert "Pass --merge" in refusal("convert", tmp_path / "dora", tmp_path / "a.gguf")
    fv("convert", tmp_path / "dora", tmp_path / "a.gguf", "--merge", "--outtype", "f16")
    assert np.isfinite(wanted).all()
    assert rms_error(llama_logits(tmp_path / "a.gguf", IDS), wanted) < 0.02
