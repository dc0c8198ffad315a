"""Tiny seeded checkpoints, laid out as the paper's release is, and tokenizers for them."""

import functools
import io
import json
from dataclasses import replace
from pydoc_data.topics import topics

import sentencepiece
import torch
from frozen_vocab.design.config import BodyConfig
from frozen_vocab.design.families import FAMILIES
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

TOKENS, BITS, DONOR_WIDTH = 600, 128, 144
PROSE = "\n".join(topics[name] for name in sorted(topics))
MIXED_TEXTS = [
    "The water cycle describes how water moves, and it's been 4,500,000,000 years.",
    "def f(x):\n\tif x >= 10_000:\n        return {'a': [1, 2.5e-3]}  # done\r\n",
    "  two leading,   three inner and trailing    ",
    " " * 70 + "x\n\n\n\n" + "\t" * 5,
    "水の循環は地球上の水の移動です。한국어 中文，标点！",
    "Family 👨‍👩‍👧‍👦, flags 🇳🇿🇯🇵, skin 👍🏽 and é or e\u0301.",
]

TINY = BodyConfig(
    family=FAMILIES["gemma3"],
    width=64,
    feed_forward=128,
    heads=4,
    kv_heads=2,
    head_size=16,
    windowed=(True, False),
    window=8,
    context=256,
    query_scalar=24,
    rope_base=5e4,
    local_rope_base=300.0,
)
# Wide enough for large batches to go by table lookup, and for a matrix to need two sets of tables.
WIDE = replace(TINY, width=528, feed_forward=1100, head_size=80)


@functools.cache
def sentencepiece_model(size=TOKENS, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE[:60_000].splitlines()),
        model_writer=model,
        vocab_size=size,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **{"add_dummy_prefix": False} | options,
    )
    return model.getvalue()


@functools.cache
def byte_level_json(size=TOKENS):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([PROSE[:60_000]], trainer)
    return tokenizer.to_str()


def tensors_of(arm, config=TINY, tokens=TOKENS, bits=BITS, seed=0):
    """Logits have a standard deviation of about 3, and norm gains are far from 1, so that a dropped norm shows."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    def gain(name, length):
        level = {"q_norm": 1.0, "k_norm": 1.0, "input_layernorm": 2.5, "pre_feedforward_layernorm": 0.4}
        values = level.get(name.split(".")[-2], 1.0) * (0.25 * normal(length)).exp()
        return values - int(config.family.name == "gemma3")

    body = {
        name: gain(name, *shape) if len(shape) == 1 else normal(*shape) * shape[1] ** -0.5
        for name, shape in config.body_shapes().items()
    }
    head_spread = 2.8 / config.width**0.5
    if arm == "A":
        body["embed_tokens.weight"] = normal(tokens, config.width) * head_spread
        return {f"model.{name}": value for name, value in body.items()}
    return {f"body.{name}": value for name, value in body.items()} | {
        "inp.weight": normal(config.width, bits) * bits**-0.5,
        "out.weight": normal(bits, config.width) * head_spread,
        "table": torch.randint(2, (tokens, bits), generator=generator, dtype=torch.int8) * 2 - 1,
        "seal": normal(tokens).log_softmax(0),
        "table_mu": normal(DONOR_WIDTH) * 0.1,
        "table_W": normal(DONOR_WIDTH, bits) * 0.1,
    }


def write_folder(folder, arm, tensors=None, config=TINY, tokenizer="tokenizer.json", tokens=TOKENS, says_arm=True):
    folder.mkdir(parents=True, exist_ok=True)
    tensors = tensors_of(arm, config, tokens) if tensors is None else tensors
    save_file(tensors, folder / "model.safetensors", {"format": "pt"} | ({"arm": arm} if says_arm else {}))
    if config:
        (folder / "config.json").write_text(json.dumps(config.to_json() | {"vocab_size": tokens}))
    if tokenizer == "tokenizer.json":
        (folder / tokenizer).write_text(byte_level_json(tokens), "utf-8")
    elif tokenizer:
        (folder / tokenizer).write_bytes(sentencepiece_model(tokens))
    return folder


def edit_json(path, **changes):
    """A value of None removes the key."""
    content = json.loads(path.read_bytes()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if changes.get(key, 0) is not None}))
