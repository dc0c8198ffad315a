import json
import os

import numpy as np
import pytest
from frozen_vocab.checkpoint.load import Hints
from frozen_vocab.evaluation.scorers import open_model
from frozen_vocab.evaluation.tasks import _Adapter
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from scipy.special import log_softmax
from support.agreement import reference_logits
from support.commands import FV, fv, refusal, run
from support.pretrained import write_pretrained
from support.tiny import TOKENS, byte_level_json, sentencepiece_model
from tokenizers import Tokenizer

pytestmark = pytest.mark.slow

TEXT = "The value of the “object” is returned by the function."


def losses_of(folder, text):
    ids = np.array(Tokenizer.from_str(byte_level_json()).encode(text).ids)
    return ids[1:], -log_softmax(reference_logits(folder, ids), axis=1)[np.arange(len(ids) - 1), ids[1:]]


def test_losses_and_their_buckets(tiny_folder, tiny_gguf, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, "utf-8")
    np.save(tmp_path / "counts.npy", counts := np.resize([0, 9, 10, 99, 1000], TOKENS))
    flags = ["--data", tmp_path / "text.txt", "--counts", tmp_path / "counts.npy"]
    report = json.loads(fv("eval", tiny_folder("B"), tiny_gguf("B"), *flags, "--json").stdout)
    targets, losses = losses_of(tiny_folder("B"), TEXT)
    buckets = {"never": [0], "1-9": [9], "10-99": [10, 99], "1,000-9,999": [1000]}
    wanted = {seen: losses[np.isin(counts[targets], among)].mean() for seen, among in buckets.items()}
    for loss in (model["loss"] for model in report["models"]):
        assert loss["characters"] == len(TEXT) - len("The")
        assert loss["per_token"] == pytest.approx(losses.mean(), abs=0.01)
        assert loss["per_character"] == pytest.approx(losses.sum() / loss["characters"], abs=0.01)
        assert {bucket["seen"]: bucket["loss"] for bucket in loss["by_frequency"]} == pytest.approx(wanted, abs=0.02)
    assert "seen 10-99 times" in fv("eval", tiny_gguf("B"), *flags, "--plot", tmp_path / "plot.svg").stdout
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_a_local_lm_eval_task(trained, tmp_path):
    folder = trained("C")
    prompts = ["The value of", "It is raised when", "This is used in", "Note that"]
    rows = [{"prompt": prompt, "choices": ["the", "zq"], "label": int(n == 3)} for n, prompt in enumerate(prompts)]
    for prompt in prompts:
        assert losses_of(folder, prompt + " the")[1].sum() < losses_of(folder, prompt + " zq")[1].sum()
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "prompt",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "local.yaml").write_text(json.dumps(task))
    fv("convert", folder, tmp_path / "c.gguf")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    flags = ["--tasks", "local", "--task-folder", tmp_path, "--json"]
    report = json.loads(run(*FV, "eval", folder, tmp_path / "c.gguf", *flags, env=offline).stdout)
    assert [model["tasks"] for model in report["models"]] == [{"local": {"acc": 0.75}}] * 2


@pytest.mark.parametrize("context", ["The value of", "", "<s>The value of"])
def test_tasks_get_the_tokens_that_lm_eval_gives_transformers(tmp_path, context):
    write_pretrained(tmp_path, "llama", eos_token_id=2)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model(add_dummy_prefix=True))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "add_bos_token": true}')
    fv("convert", tmp_path, tmp_path / "model.gguf", "--outtype", "f32")
    request = Instance("loglikelihood", {}, (context, " the object"), 0)
    ((wanted, _),) = HFLM(str(tmp_path), device="cpu", dtype="float32").loglikelihood([request])
    for source in (tmp_path, tmp_path / "model.gguf"):
        with open_model(str(source), Hints(), None, None) as model:
            assert _Adapter(model).loglikelihood([request])[0][0] == pytest.approx(wanted, abs=0.05)


def test_bad_input(tiny_gguf, tmp_path):
    assert "--data or --tasks" in refusal("eval", tiny_gguf("C"))
    (tmp_path / "text.txt").touch()
    assert "The data is empty" in refusal("eval", tiny_gguf("C"), "--data", tmp_path / "text.txt")
    np.save(tmp_path / "val.npy", [1, 2, TOKENS])
    assert "outside the vocabulary" in refusal("eval", tiny_gguf("C"), "--data", tmp_path / "val.npy")
