"""Every family, body and vocabulary, against transformers. The weights are seeded and random."""

import json
import re

import frozen_vocab
import numpy as np
import pytest
import torch
from frozen_vocab.design.config import parse_config
from frozen_vocab.design.families import FAMILIES
from frozen_vocab.runtime.server import serving
from support.agreement import LIMITS, llama_logits, random_tokens, reference_logits, rms_error
from support.commands import fv, run
from support.indexed import complete, index_of, logits_of
from support.kernels import native_variants
from support.pretrained import FORMS, GEMMA, SIZES, seed_weights, transformers_logits, write_pretrained
from support.tiny import PROSE, TOKENS, byte_level_json, edit_json, write_folder
from transformers import AutoConfig, AutoModelForImageTextToText

IDS = random_tokens(70, TOKENS)
MODEL_TYPES = [family.model_types[0] for family in FAMILIES.values()]
SHAPES = {
    "tiny": {},
    "six heads on one": {"hidden_size": 192, "intermediate_size": 328, "num_attention_heads": 6}
    | {"num_key_value_heads": 1, "tie_word_embeddings": True},
    "unaligned": {"hidden_size": 72, "intermediate_size": 100, "num_attention_heads": 6, "num_key_value_heads": 3},
}
SCALINGS = {
    "linear": {"rope_type": "linear", "factor": 8.0},
    "llama3": {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    | {"original_max_position_embeddings": 32},
}


def agrees(folder, limit, batches=(1, 3, 70), **options):
    info = frozen_vocab.convert(folder, folder / "out.gguf", **{"outtype": "f16", "force": True} | options)
    wanted = transformers_logits(folder, IDS)
    assert 2.5 < wanted.std() < 4
    for batch in batches:
        assert rms_error(llama_logits(folder / "out.gguf", IDS, batch=batch), wanted) <= limit
    return info


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("model_type", ["bitnet", "llama"])
def test_ternary_models(tmp_path, model_type, form, shape):
    info = agrees(write_pretrained(tmp_path, model_type, form, **SHAPES[shape]), LIMITS["C"])
    assert (info.family, info.body, info.vocabulary, info.arm) == (model_type, "ternary", "learned", None)


def test_a_ternary_gemma(tmp_path):
    agrees(write_pretrained(tmp_path, "gemma3_text", "dividing"), LIMITS["C"])


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_float_models(tmp_path, model_type):
    info = agrees(write_pretrained(tmp_path, model_type), LIMITS["A"])
    assert (info.arm, info.architecture) == ("A", info.family)
    assert bool(info.format_version) == (model_type == "bitnet")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("model_type", "form"), [*((name, None) for name in MODEL_TYPES), *(("bitnet", form) for form in FORMS)]
)
def test_sixteen_bit_checkpoints_verify(tmp_path, model_type, form, dtype):
    def change(tensors):
        return {name: value.to(dtype) if value.is_floating_point() else value for name, value in tensors.items()}

    write_pretrained(tmp_path, model_type, form, change)
    edit_json(tmp_path / "config.json", dtype=str(dtype).removeprefix("torch."))
    frozen_vocab.convert(tmp_path, tmp_path / "out.gguf", outtype="f16")
    assert frozen_vocab.verify(tmp_path, tmp_path / "out.gguf", tokens=40).agrees


def test_the_limit_tells_a_ternary_body_from_its_master(tmp_path):
    frozen_vocab.convert(write_pretrained(tmp_path / "float", "bitnet"), tmp_path / "float.gguf", outtype="f16")
    wanted = transformers_logits(write_pretrained(tmp_path / "ternary", "bitnet", "master"), IDS)
    assert rms_error(llama_logits(tmp_path / "float.gguf", IDS), wanted) > 3 * LIMITS["C"]


def test_a_small_input_is_not_normed_as_arm_cs_is(tmp_path):
    """Norming it would hide this scale, which is 30 times too small."""

    def change(tensors):
        return {name: value / 30 if "v_proj.weight_scale" in name else value for name, value in tensors.items()}

    agrees(write_pretrained(tmp_path, "llama", "multiplying", change), LIMITS["C"])


@pytest.mark.parametrize("model_type", ["bitnet", "llama"])
def test_ternary_logits_do_not_depend_on_batch_threads_or_packing(tmp_path, tools, monkeypatch, model_type):
    folder = write_pretrained(tmp_path, model_type, "dividing")
    for variant in native_variants(tools):
        monkeypatch.setenv("FV_KERNEL", variant)
        found = []
        for ternary, batch, threads in [("2bit", 1, 1), ("1.6bit", 3, 5), ("1.6bit", 70, 2), ("2bit", 9, 3)]:
            frozen_vocab.convert(folder, folder / "out.gguf", outtype="f32", ternary=ternary, force=True)
            found.append(llama_logits(folder / "out.gguf", IDS, batch=batch, threads=threads))
        assert rms_error(found[0], transformers_logits(folder, IDS)) <= LIMITS["C"], variant
        # The head is ggml's, whose sums follow the batch.
        assert np.abs(np.array(found) - found[0]).max() < 1e-4, variant


@pytest.mark.parametrize("options", [("--flash-attn", "0"), ("--cache-type", "f32")])
def test_other_caches(tmp_path, options):
    folder = write_pretrained(tmp_path, "bitnet", "dividing", rope_scaling=SCALINGS["llama3"])
    frozen_vocab.convert(folder, folder / "out.gguf", outtype="f16")
    found = llama_logits(folder / "out.gguf", IDS, batch=16, options=options)
    assert rms_error(found, transformers_logits(folder, IDS)) <= LIMITS["C"]


@pytest.mark.parametrize("arm", "BC")
@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize("scaling", [None, "llama3"])
def test_frozen_codes_on_any_family(tmp_path, model_type, arm, scaling):
    settings = {"model_type": model_type, "rope_scaling": SCALINGS.get(scaling)}
    config = parse_config(SIZES | (GEMMA if "gemma" in model_type else {}) | settings, "a test")
    info = frozen_vocab.convert(write_folder(tmp_path, arm, config=config), tmp_path / "out.gguf", outtype="f16")
    assert (info.arm, info.architecture) == (arm, config.family.name)
    for batch in (1, 70):
        found = llama_logits(tmp_path / "out.gguf", IDS, batch=batch)
        assert rms_error(found, reference_logits(tmp_path, IDS)) <= LIMITS[arm]


def sharper_attention(tensors):
    """So that positions matter more than rounding does."""
    return tensors | {name: value / 1.5 for name, value in tensors.items() if name.endswith("q_proj.weight_scale")}


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("form", [None, "dividing"])
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_rope_scaling(tmp_path, model_type, form, scaling):
    layers = {"layer_types": ["sliding_attention", *["full_attention"] * 3]} if "gemma" in model_type else {}
    settings = {"num_hidden_layers": 4, "rope_theta": 1e3, **layers}
    folder = write_pretrained(tmp_path, model_type, form, sharper_attention, **settings)
    unscaled = transformers_logits(folder, IDS)
    edit_json(folder / "config.json", rope_parameters=None, rope_theta=1e3, rope_scaling=SCALINGS[scaling])
    info = agrees(folder, LIMITS["C" if form else "A"], batches=(1, 70))
    assert rms_error(unscaled, transformers_logits(folder, IDS)) > 2 * LIMITS["C"]
    on_stock = not form and model_type != "bitnet" and (model_type == "llama" or scaling == "linear")
    assert (info.format_version is None) == on_stock


def test_windowed_layers_with_a_scaling_of_their_own(tmp_path):
    ropes = {"full_attention": SCALINGS["llama3"], "sliding_attention": SCALINGS["linear"]}
    folder = write_pretrained(tmp_path, "gemma3_text", rope_parameters=json.loads(json.dumps(ropes)))
    agrees(folder, LIMITS["A"])
    assert "will need the build" in fv("convert", folder, tmp_path / "noted.gguf").stderr


@pytest.mark.parametrize("original_names", [True, False])
def test_the_text_model_of_a_multimodal_gemma(tmp_path, original_names):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = SIZES | GEMMA | {"rope_scaling": SCALINGS["linear"]}
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    model = seed_weights(AutoModelForImageTextToText.from_config(config))
    model.save_pretrained(tmp_path, save_original_format=original_names)
    (tmp_path / "tokenizer.json").write_text(byte_level_json(), "utf-8")
    assert agrees(tmp_path, LIMITS["A"]).architecture == "gemma3"
    assert "Leaving out the vision tower" in fv("convert", tmp_path, tmp_path / "noted.gguf").stderr


@pytest.fixture(scope="module")
def bitnet(tmp_path_factory):
    folder = write_pretrained(tmp_path_factory.mktemp("bitnet"), "bitnet", "multiplying", tie_word_embeddings=True)
    template = "{% for message in messages %}{{ message.role }} says {{ message.content }}{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    assert "ternary bitnet, 2 layers in FV_T2" in fv("convert", folder, folder / "model.gguf").stdout
    return folder / "model.gguf"


@pytest.mark.parametrize("outtype", ["f32", "f16", "bf16", "q8_0", "q4_0"])
def test_outtype_sets_the_embedding(bitnet, tmp_path, outtype):
    info = frozen_vocab.convert(bitnet.parent, tmp_path / "out.gguf", outtype=outtype, ternary="1.6bit")
    assert {tensor.name: tensor.type for tensor in info.tensors}["token_embd.weight"] == outtype.upper()
    assert info.body_type == "FV_T1"
    assert frozen_vocab.verify(bitnet.parent, tmp_path / "out.gguf", tokens=60).agrees


def test_the_tools_run_it_with_its_template(tools, bitnet, tmp_path):
    greedy = {"temperature": 0, "max_tokens": 12, "grammar": "root ::= [a-z]{400}"}
    with serving(tools, bitnet, ["-c", 256]) as server:
        wanted = server.request("/v1/completions", greedy | {"prompt": "user says hello"})["choices"][0]["text"]
        chat = server.request("/v1/chat/completions", greedy | {"messages": [{"role": "user", "content": "hello"}]})
    assert chat["choices"][0]["message"]["content"] == wanted != ""
    flags = ["-m", bitnet, "-p", "hello", "-n", 12, "--temp", 0, "--grammar", greedy["grammar"]]
    assert wanted in run(tools / "llama-cli", *flags, "--single-turn").stdout
    assert "FV_T2" in run(tools / "llama-bench", "-m", bitnet, "-p", 8, "-n", 2, "-r", 1).stdout
    (tmp_path / "text").write_text(PROSE[:3000], "utf-8")
    report = run(tools / "llama-perplexity", "-m", bitnet, "-f", tmp_path / "text", "-c", 64, "--chunks", 2)
    assert re.search(r"Final estimate: PPL = \d", report.stdout + report.stderr)
    run(tools / "llama-quantize", "--allow-requantize", bitnet, tmp_path / "q", "Q4_0")
    assert frozen_vocab.inspect(tmp_path / "q").body_type == "FV_T2"


def test_stock_refuses_it(stock_tools, bitnet):
    result = run(stock_tools / "llama-bench", "-m", bitnet, "-v", check=False)  # the others may lose their last lines
    assert result.returncode == 1
    assert "invalid ggml type 291" in result.stderr


def test_new_words_keep_it_the_same_model(bitnet, tmp_path):
    (tmp_path / "words").write_text("zyzzyva\n")
    fv("extend", bitnet.parent, tmp_path / "words", tmp_path / "extended")
    found = transformers_logits(tmp_path / "extended", IDS)
    assert found[:, :TOKENS] == pytest.approx(transformers_logits(bitnet.parent, IDS), abs=1e-4)
    assert frozen_vocab.convert(tmp_path / "extended", tmp_path / "out.gguf").vocabulary_size == TOKENS + 1


def test_it_takes_a_code_index(tools, tmp_path):
    def change(tensors):
        """As in a trained model, a few directions carry most of the head."""
        strengths = torch.arange(4, 260) ** -0.7
        return tensors | {"lm_head.weight": tensors["lm_head.weight"] * (30 * strengths / strengths.norm())}

    folder = write_pretrained(tmp_path, "bitnet", "dividing", change, hidden_size=256, vocab_size=16_300)
    content = json.loads(byte_level_json())
    content["model"]["vocab"] |= {f"word{token}": token for token in range(TOKENS, 16_300)}
    (folder / "tokenizer.json").write_text(json.dumps(content))
    model = folder / "model.gguf"
    assert "same top token" in fv("convert", folder, model, "--index").stdout
    text, (line,) = complete(tools, model)
    assert "using" in line
    assert text == complete(tools, model, FV_INDEX="off")[0]
    found, wanted = logits_of(model, IDS, index_of(model)), logits_of(model, IDS)
    assert 0.03 < np.mean(found == wanted) < 0.5
    assert np.array_equal(found.argmax(1), wanted.argmax(1))
