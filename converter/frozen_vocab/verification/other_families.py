"""The references for a checkpoint that llama.cpp's converter wrote, or that an adapter was merged into."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ..errors import FrozenVocabError
from ..location import LocalPath
from ..reference.source import asking_transformers, json_in
from ..runtime.client import serve

TEXTS = (
    "How long does it take to boil an egg?",
    "An egg is hard after ten minutes in boiling water.",
    "The river's level rose by 1,204.5 mm; nobody knew why!",
    "Über die Brücke läuft ein Kätzchen.",
    "def area(r): return 3.14 * r ** 2",
)


class WholeModel:
    """Gives logits as compare_logits takes them."""

    prior = None

    def __init__(self, model: Any) -> None:
        self._model = model

    def logits(self, ids: list[int]) -> Iterator[torch.Tensor]:
        with torch.inference_mode():
            logits = self._model(torch.tensor([ids])).logits[0]
        yield logits.clone()


def least_cosine(folder: Path, gguf: Path) -> float:
    """Between the two embeddings of each text."""
    with serve(gguf) as client:
        found = client.embed(TEXTS)
    with asking_transformers(str(folder)), torch.inference_mode():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
        states = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
        wanted = torch.nn.functional.normalize(torch.stack([_pooled(each, folder) for each in states])).numpy()
    return float(np.vecdot(found, wanted).min())


def _pooled(states: torch.Tensor, folder: Path) -> torch.Tensor:
    """As the modules of sentence-transformers would, or else by the mean."""
    import safetensors.torch

    modules: Any = json_in(LocalPath(folder / "modules.json"))
    pooled = states.mean(0)
    for module in modules:
        settings = json_in(LocalPath(folder / module["path"] / "config.json"))
        if module["type"].endswith("Pooling"):
            mode = settings.get("pooling_mode")
            pooled = states[0] if settings.get("pooling_mode_cls_token") or mode == "cls" else pooled
            pooled = states[-1] if settings.get("pooling_mode_lasttoken") or mode == "lasttoken" else pooled
        elif module["type"].endswith("Dense"):
            weights = safetensors.torch.load_file(folder / module["path"] / "model.safetensors")
            pooled = weights["linear.weight"].float() @ pooled + weights.get("linear.bias", 0)
            pooled = pooled.tanh() if settings.get("activation_function", "").endswith("Tanh") else pooled
    return pooled


def score_error(folder: Path, gguf: Path) -> float:
    """The RMS difference of a reranker's scores, with the first text as the query."""
    query, *documents = TEXTS
    with serve(gguf) as client:
        found = dict(client.rerank(query, documents))
    with asking_transformers(str(folder)), torch.inference_mode():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        kind = transformers.AutoModelForSequenceClassification
        model, loading = kind.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        if loading["missing_keys"]:
            raise FrozenVocabError("This reranker scores through a prompt, which `fv verify` cannot check.")
        wanted = [float(model(**tokenizer(query, each, return_tensors="pt")).logits[0, 0]) for each in documents]
    return float(np.sqrt(np.mean([(found[place] - score) ** 2 for place, score in enumerate(wanted)])))
