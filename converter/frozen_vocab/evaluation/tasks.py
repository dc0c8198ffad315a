"""Benchmarks through lm-eval, an optional extra."""

from pathlib import Path
from typing import Any

from lm_eval import simple_evaluate
from lm_eval.api.model import TemplateLM
from lm_eval.tasks import TaskManager

from ..errors import FrozenVocabError, first_line, listed
from ..progress import progress
from .scorers import OpenModel

PAPER_TASKS = ("lambada_openai", "hellaswag", "arc_easy", "piqa")


class Tasks:
    def __init__(self, names: str, folder: Path | None) -> None:
        self.names = [
            task for name in names.split(",") for task in (PAPER_TASKS if name == "paper" else [name.strip()])
        ]
        self.manager = TaskManager(include_path=folder and str(folder), include_defaults=False)
        if not set(self.names) <= set(self.manager.all_tasks):  # indexing lm-eval's own tasks takes many seconds
            self.manager = TaskManager(include_path=folder and str(folder))
        if unknown := [name for name in self.names if name not in self.manager.all_tasks]:
            raise FrozenVocabError(f"lm-eval has no task {listed(unknown)}. For your own, pass --task-folder.")

    def run(self, model: OpenModel, limit: int | None) -> dict[str, dict[str, float]]:
        """Each task's metrics, with no examples in the prompt."""
        try:
            report = simple_evaluate(
                _Adapter(model), tasks=self.names, task_manager=self.manager, limit=limit, bootstrap_iters=0
            )
        except FrozenVocabError:
            raise
        except Exception as error:  # a missing data set surfaces as any of several libraries' errors
            raise FrozenVocabError(f"lm-eval could not run {listed(self.names)}: {first_line(error)}") from error
        return {
            task: {
                key.removesuffix(",none"): float(value)
                for key, value in metrics.items()
                if "," in key and "stderr" not in key
            }
            for task, metrics in report["results"].items()
        }


class _Adapter(TemplateLM):
    def __init__(self, model: OpenModel) -> None:
        super().__init__()
        self.model = model

    @property
    def eot_token_id(self) -> int:
        return self.model.end_token

    @property
    def prefix_token_id(self) -> int:
        return self.model.start_token

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        """As lm-eval does for transformers: with the tokenizer's BOS, unless the text brings its own."""
        ids = self.model.scorer.encode(string, as_prompt=add_special_tokens is not False).tolist()
        return ids[1:] if add_special_tokens is None and ids[:2] == [self.prefix_token_id] * 2 else ids

    def _loglikelihood_tokens(self, requests: list[Any], **_: Any) -> list[tuple[float, bool]]:
        return [self._score(*tokens) for _, *tokens in progress(requests, self.model.name, leave=False)]

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = False) -> list[float]:
        return [self._score([], self.tok_encode(request.args[0]))[0] for request in requests]

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        raise FrozenVocabError("Tasks that generate text are not supported; only those that score given text.")

    def _score(self, context: list[int], continuation: list[int]) -> tuple[float, bool]:
        tokens, size = (context or [self.prefix_token_id]) + continuation, self.model.context
        total, greedy = 0.0, True
        for start in range(len(tokens) - len(continuation), len(tokens), size):
            end = min(start + size, len(tokens))
            scores, likeliest = self.model.scorer.score(tokens[max(0, end - size - 1) : end])
            total += float(scores[start - end :].sum())
            greedy &= bool(likeliest[start - end :].all())
        return total, greedy
