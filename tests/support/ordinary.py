"""Seeded two-layer GGUFs of llama.cpp's own architectures, with vocabularies large enough for an index to pay."""

import itertools
import string

import gguf
import numpy as np

WIDTH, TOKENS = 256, 16_300
N_SPECIAL = 3 + 256

_ATTENTION = "attn_norm attn_q attn_k attn_v attn_output ffn_up ffn_down"
_GATED = f"{_ATTENTION} ffn_norm ffn_gate"
# A layer's tensors, and how the architecture gets from its head to its logits.
LAYERS = {
    "llama": _GATED,  # a head of its own
    "gemma2": f"{_GATED} post_attention_norm post_ffw_norm",  # tied, and soft-capped
    "granite": _GATED,  # scaled
    "phi2": f"{_ATTENTION} attn_norm.bias attn_output.bias ffn_up.bias ffn_down.bias",  # with a bias
    "bitnet": f"{_GATED} attn_sub_norm ffn_sub_norm",  # the embedding itself, with no adapter hook
    "mamba": "attn_norm ssm_in ssm_conv1d ssm_conv1d.bias ssm_x ssm_dt ssm_dt.bias ssm_a ssm_d ssm_out",  # recurrent
    "chameleon": f"{_GATED} attn_q_norm attn_k_norm",  # partly overwritten
}


def word(token):
    """The text of a token past the special ones: a space and four letters."""
    return " " + "".join(string.ascii_lowercase[(token - N_SPECIAL) // 26**place % 26] for place in (3, 2, 1, 0))


def tensors_of(architecture, width=WIDTH, tokens=TOKENS, seed=0):
    random = np.random.RandomState(seed)  # whose stream numpy never changes

    def normal(*shape):
        return random.standard_normal(shape).astype(np.float32)

    def head():
        """As in a trained model, a few directions carry most of it. Logits have a standard deviation of about 5."""
        strengths = 1 / np.arange(4, width + 4) ** 0.7
        return normal(tokens, width) * (strengths * 5 / np.linalg.norm(strengths)).astype(np.float32)

    shapes = {"ssm_in": (4 * width, width), "ssm_conv1d": (2 * width, 4), "ssm_x": (64, 2 * width)}
    shapes |= {"ssm_dt": (2 * width, 32), "ssm_a": (2 * width, 16), "ssm_out": (width, 2 * width)}
    shapes |= dict.fromkeys(("ssm_conv1d.bias", "ssm_dt.bias", "ssm_d"), (2 * width,))
    shapes |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (4, width // 4))
    tensors = {"token_embd.weight": head(), "output_norm.weight": np.ones(width, np.float32)}
    for layer, name in itertools.product(range(2), LAYERS[architecture].split()):
        values = normal(*shapes.get(name, (width,) if "norm" in name or "bias" in name else (width, width)))
        values = 1 + values / 10 if name.endswith("norm") else values * np.float32(values.shape[-1] ** -0.5)
        suffix = "" if name.endswith(("bias", "ssm_a", "ssm_d")) else ".weight"
        # Large enough that a tied model does more than repeat its input.
        strength = 30 if name in ("attn_output", "ssm_out", "post_ffw_norm") else 1
        tensors[f"blk.{layer}.{name}{suffix}"] = -np.abs(values) if name == "ssm_a" else values * strength
    if architecture in ("llama", "phi2", "granite"):
        tensors["output.weight"] = head() * (8 if architecture == "granite" else 1)
    if architecture == "phi2":
        tensors |= {"output_norm.bias": normal(width) / 10, "output.bias": normal(tokens) * 4}
    return tensors


def write_model(path, architecture="llama", tensors=None, keys=None):
    tensors = tensors or tensors_of(architecture)
    tokens, width = tensors["token_embd.weight"].shape
    settings = {
        "context_length": 512,
        "embedding_length": width,
        "block_count": 2,
        "feed_forward_length": width,
        "attention.head_count": 4,
        "attention.layer_norm_epsilon": 1e-5,
        "attention.layer_norm_rms_epsilon": 1e-5,
    } | {
        "gemma2": {"final_logit_softcapping": 30.0},
        "granite": {"logit_scale": 8.0},
        "mamba": {"ssm.conv_kernel": 4, "ssm.inner_size": 2 * width, "ssm.state_size": 16, "ssm.time_step_rank": 32},
    }.get(architecture, {})
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (settings | (keys or {})).items():
        add = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool}[type(value)]
        add(f"{architecture}.{key}", value)
    words = (word(token).replace(" ", "▁") for token in range(N_SPECIAL, tokens))
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words])
    writer.add_token_types([2, 3, 3, *[6] * 256, *itertools.repeat(1, tokens - N_SPECIAL)])
    for name, values in tensors.items():
        is_matrix = values.ndim == 2 and values.shape[1] >= 32 and "norm" not in name
        writer.add_tensor(name, values.astype(np.float16 if is_matrix else np.float32))
    return finish(writer)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path
