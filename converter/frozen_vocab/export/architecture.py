"""Says whether stock llama.cpp can run a model. Either way its architecture is upstream's."""

from ..checkpoint.model import Checkpoint
from ..design.design import ARMS
from ..progress import log
from ..tokenizer.splitting import OUR_PRE_TOKENIZERS
from ..tokenizer.vocabulary import Vocabulary


def suits_stock(checkpoint: Checkpoint, vocabulary: Vocabulary) -> bool:
    config, family = checkpoint.config, checkpoint.config.family
    scaling, local_scaling = config.rope_scaling, any(config.windowed) and config.local_rope_scaling
    if checkpoint.design != ARMS["A"]:
        return False
    if family.gguf_activation:
        lacking = f"{family.title}'s layers"
    elif local_scaling or (scaling and scaling.rope_type not in family.stock_rope_types):
        lacking = f"this RoPE scaling in {family.title}"
    elif vocabulary.pre_tokenizer in OUR_PRE_TOKENIZERS:
        lacking = "this tokenizer"
    else:
        return True
    log.warning("Stock llama.cpp has no match for %s, so the file will need the build that `fv build` makes.", lacking)
    return False
