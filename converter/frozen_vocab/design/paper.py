"""The paper's model, whose checkpoints come with no config."""

from .config import BodyConfig
from .families import FAMILIES

# With its trained context: Gemma's 32,768 would cost 116 MB of cache.
PAPER = BodyConfig(
    family=FAMILIES["gemma3"],
    width=640,
    feed_forward=2048,
    heads=4,
    kv_heads=1,
    head_size=256,
    windowed=(True, True, True, True, True, False) * 3,
    window=512,
    context=1024,
    query_scalar=256,
    eos_ids=(1,),
)
PAPER_VOCABULARY = 262_144
PAPER_BITS = 512
PAPER_TOKENIZER = "hf://google/gemma-3-270m"
