"""Picks the architecture that the most builds of llama.cpp can run a model under."""

from ..checkpoint.model import Checkpoint
from ..design.design import ARMS
from ..design.paper import PAPER
from ..formats.types import ARCHITECTURE, PAPER_ARCHITECTURE
from ..progress import log
from ..tokenizer.splitting import OUR_PRE_TOKENIZERS
from ..tokenizer.vocabulary import Vocabulary


def choose_architecture(checkpoint: Checkpoint, vocabulary: Vocabulary) -> str:
    config, family = checkpoint.config, checkpoint.config.family
    scaling, local_scaling = config.rope_scaling, any(config.windowed) and config.local_rope_scaling
    if checkpoint.design != ARMS["A"]:
        is_papers = checkpoint.design.arm and family is PAPER.family and not scaling and not local_scaling
        return PAPER_ARCHITECTURE if is_papers else ARCHITECTURE
    if family.stock_architecture is None:
        lacking = f"{family.title}'s layers"
    elif local_scaling or (scaling and scaling.rope_type not in family.stock_rope_types):
        lacking = f"this RoPE scaling in {family.title}"
    elif vocabulary.pre_tokenizer in OUR_PRE_TOKENIZERS:
        lacking = "this tokenizer"
    else:
        return family.stock_architecture
    log.warning("Stock llama.cpp has no match for %s, so the file will need the build that `fv build` makes.", lacking)
    return ARCHITECTURE
