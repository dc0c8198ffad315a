"""BitNet b1.58: squared ReLU, and a norm before each branch's last matrix."""

from ..family import Family


class BitNet(Family):
    name, title = "bitnet", "BitNet"
    model_types = ("bitnet",)
    defaults = {
        "hidden_size": 2560,
        "intermediate_size": 6912,
        "num_hidden_layers": 30,
        "num_attention_heads": 20,
        "num_key_value_heads": 5,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
        "rope_theta": 5e5,
    }
    activations = ("relu2",)
    gguf_activation = "relu2"
    norms = {
        "input_layernorm": ("attn_norm", "width"),
        "post_attention_layernorm": ("ffn_norm", "width"),
        "self_attn.attn_sub_norm": ("attn_sub_norm", "query_size"),
        "mlp.ffn_sub_norm": ("ffn_sub_norm", "feed_forward"),
    }


FAMILY = BitNet()
