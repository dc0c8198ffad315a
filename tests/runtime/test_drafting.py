"""A drafted answer is the undrafted one, on seeded weights."""

import json
import re
import shutil
from dataclasses import replace

import frozen_vocab
import gguf
import numpy as np
import psutil
import pytest
from frozen_vocab.benchmark.qwen import write_qwen
from frozen_vocab.runtime.command_line import CommandLine
from support.commands import FV, fv, run
from support.hub import serving_hub
from support.indexed import index_of
from support.ordinary import finish, word
from support.qwen import KINDS, SHAPES
from support.serving import ask, fv_serve
from support.tiny import PROSE

REQUEST = {"prompt": [1, 700, 900, 321], "n_predict": 24, "temperature": 0, "ignore_eos": True, "return_tokens": True}
GRAMMAR = "root ::= (" + " | ".join(f'"{word(token)}"' for token in range(300, 16_000, 400)) + "){99}"
PHRASE = [f"<[{token}]>" for token in range(300, 330)]
PHRASES = f"root ::= ({' '.join(PHRASE)} (<[400]> | <[401]> | <[402]> <[403]>)){{12}}"
EAGER = ["-c", 512, "--spec-draft-p-min", 0]


def test_a_draft_and_its_target_each_use_their_own_index(indexed):
    model, draft = indexed("llama", "F32"), indexed("llama", "Q8_0")
    with frozen_vocab.serve(model, "-md", draft, *EAGER) as drafted, frozen_vocab.serve(model, "-c", 512) as plain:
        props = ask(drafted, "/props")
        assert (props["code_index"], props["draft_code_index"]) == (str(index_of(model)), str(index_of(draft)))
        for settings in ({}, {"grammar": GRAMMAR, "ignore_eos": False}, {"temperature": 0.8, "seed": 5}):
            found, wanted = (ask(server, "/completion", REQUEST | settings) for server in (drafted, plain))
            assert found["tokens"] == wanted["tokens"]
            assert "grammar" in settings or found["timings"]["draft_n_accepted"] > 0


def test_a_draft_from_the_hub(indexed, tmp_path):
    (tmp_path / "repository").mkdir()
    shutil.copy(indexed("llama", "Q8_0"), tmp_path / "repository/draft-Q8_0.gguf")
    with serving_hub(tmp_path / "repository") as hub:
        with fv_serve(indexed(), "-md", "lab/draft:Q8_0", *EAGER, environment=hub.environment) as server:
            assert server.request("/completion", REQUEST)["timings"]["draft_n_accepted"] > 0
        chat = [*FV, "chat", indexed(), "hello", "-st", "-n", 12, "--temp", 0, "--no-show-timings", *EAGER]
        drafted, plain = (run(*chat, *more, env=hub.environment).stdout for more in (["-md", "lab/draft"], []))
    assert drafted.rpartition("hello")[2] == plain.rpartition("hello")[2]


@pytest.mark.slow
def test_a_models_own_head_drafts_through_the_index(tmp_path):
    shape = replace(SHAPES["qwen35"], tokens=20_000, hadamard_size=0, has_multi_token_head=True)
    write_qwen(model := tmp_path / "model.gguf", shape, KINDS["Q8_0"])
    frozen_vocab.index(model)
    flags, answers = [*EAGER, "--code-index", index_of(model), "--log-file", tmp_path / "log"], []
    for more in (["--spec-type", "none"], ["--spec-type", "draft-mtp"]):
        with frozen_vocab.serve(model, *flags, *more) as server:
            assert ask(server, "/props")["code_index"]
            answers.append(ask(server, "/completion", REQUEST))
    assert answers[1]["tokens"] == answers[0]["tokens"]
    assert answers[1]["timings"]["draft_n"] > 0
    assert "plain head, because" not in (tmp_path / "log").read_text()


def hybrid(path, **changes):
    write_qwen(path, replace(SHAPES["qwen35"], hadamard_size=0, **changes), KINDS["Q8_0"])
    return path


def passes_of(result):
    """Those of one token."""
    return int(re.search(r"(\d+) runs", result.stderr)[1])


def drafts_of(server):
    return ask(server, "/props")["speed_ups"]["draft"]


@pytest.mark.slow
@pytest.mark.parametrize("has_head", [False, True])
def test_a_hybrid_is_drafted_with_no_flag(tmp_path, has_head):
    """The grammar repeats a long phrase with one free word in it, so that drafts are right for a while and then not."""
    model = hybrid(tmp_path / "model.gguf", has_multi_token_head=has_head)
    settings = {"n_predict": 300, "temperature": 1, "seed": 2, "grammar": PHRASES, "ignore_eos": False, "n_probs": 2}
    with frozen_vocab.serve(model, "-c", 1024) as drafted, frozen_vocab.serve(model, "--spec-type", "none") as plain:
        assert drafts_of(drafted)["kinds"] == "lookups in the context" + ", draft-mtp" * has_head
        for _ in range(2):
            found, wanted = (ask(server, "/completion", REQUEST | settings) for server in (drafted, plain))
            assert found["completion_probabilities"] == wanted["completion_probabilities"]
            assert 30 < found["timings"]["draft_n_accepted"] < found["timings"]["draft_n"]

    command = [*FV, "run", model, "a", "-n", 300, "--seed", 3, "--grammar", PHRASES, "--perf", "-c", 1024]
    found, wanted = run(*command), run(*command, "--spec-type", "none")
    assert found.stdout == wanted.stdout
    assert passes_of(found) < passes_of(wanted)


@pytest.mark.slow
def test_the_head_beside_a_model_drafts_with_no_flag(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    hybrid(folder / "model-Q8_0.gguf")
    head = hybrid(folder / "mtp-model-Q8_0.gguf", has_multi_token_head=True)
    with fv_serve(folder, "-c", 512) as server:
        assert server.request("/props")["speed_ups"]["draft"]["model"] == str(head)
        assert server.request("/completion", REQUEST)["timings"]["draft_n"] > 0
    command = [*FV, "run", folder, "a", "-n", 24, "--seed", 3, "--ignore-eos", "-c", 512]
    wanted = run(*command, "--spec-type", "none")
    assert run(*command).stdout == wanted.stdout

    # One that belongs to another model, or is broken, is passed over in silence.
    for spoil in (lambda: hybrid(head, has_multi_token_head=True, tokens=600), lambda: head.write_text("GGUF")):
        spoil()
        found = run(*command)
        assert (found.stdout, found.stderr.count("\n")) == (wanted.stdout, wanted.stderr.count("\n"))


@pytest.mark.slow
def test_a_head_takes_no_memory_that_the_context_needs(tmp_path):
    model = hybrid(tmp_path / "model.gguf", has_multi_token_head=True)
    with fv_serve(model, "--fit-target", psutil.virtual_memory().total >> 20) as server:
        assert server.request("/props")["speed_ups"]["draft"]["kinds"] == "lookups in the context"


@pytest.mark.slow
def test_bench_measures_it(indexed):
    result = fv(
        "bench", indexed(), "--draft", indexed("llama", "Q8_0"), "--only", "code", "-r", 1, "--patched", "--json"
    )
    *_, undrafted, drafted = json.loads(result.stdout)["models"]
    assert (undrafted["draft"], drafted["same_text"]) == (None, True)
    assert drafted["code"]["median"] > 0


@pytest.mark.parametrize(
    ("name", "architecture", "tensor", "kind"),
    [
        ("small", "llama", "blk.0.ffn_up", "simple"),
        ("head", "qwen35", "blk.0.nextn.eh_proj", "mtp"),
        ("head", "gemma4-assistant", "blk.0.ffn_up", "mtp"),
        ("mtp-head", "other", "blk.0.ffn_up", "mtp"),
        ("head", "eagle3", "blk.0.ffn_up", "eagle3"),
        ("head", "dflash", "blk.0.ffn_up", "dflash"),
    ],
)
def test_the_kind_of_draft_follows_the_file(tools, tmp_path, monkeypatch, name, architecture, tensor, kind):
    writer = gguf.GGUFWriter(tmp_path / f"{name}.gguf", architecture)
    writer.add_block_count(1)
    writer.add_tensor(f"{tensor}.weight", np.zeros(32, np.float32))
    monkeypatch.setenv("FV_DEFAULTS", "1")
    words = ["-md", str(finish(writer))]
    assert CommandLine(tools / "llama-server", words).settings.draft_kinds == f"draft-{kind}"
    assert "draft" not in CommandLine(tools / "llama-server", [*words, "--spec-type", "none"]).settings.draft_kinds


@pytest.mark.slow
def test_a_repeated_text_is_drafted_with_no_flag(real_gguf):
    model, text = real_gguf("smollm", "q8_0"), " ".join(PROSE.split())[:700]
    prompt = f"{text}\n\n{text}\n\n{text[:80]}"
    with frozen_vocab.serve(model) as drafted, frozen_vocab.serve(model, "--spec-type", "none") as plain:
        assert "lookups" in ask(drafted, "/props")["speed_ups"]["draft"]["kinds"]
        for settings in ({"temperature": 0, "n_probs": 2}, {"temperature": 0.9, "seed": 3}):
            request = {"prompt": prompt, "n_predict": 100, "return_tokens": True} | settings
            found, wanted = (ask(server, "/completion", request) for server in (drafted, plain))
            assert (found["tokens"], found.get("completion_probabilities")) == (
                wanted["tokens"],
                wanted.get("completion_probabilities"),
            )
            assert found["timings"]["draft_n_accepted"] > 0
            assert "draft_n" not in wanted["timings"]

    command = [*FV, "run", model, prompt, "-n", 100, "--seed", 3, "--perf"]
    found, wanted = run(*command), run(*command, "--spec-type", "none")
    assert found.stdout == wanted.stdout
    assert passes_of(found) < passes_of(wanted)


def test_nothing_is_drafted_where_the_batch_could_change_the_answer(indexed, monkeypatch):
    def reason(model, *flags):
        with frozen_vocab.serve(model, *flags) as server:
            return ask(server, "/props")["speed_ups"]["draft"]["reason"]

    assert reason(indexed()) is None
    assert "size of the batch" in reason(indexed(), "-fa", "off")
    monkeypatch.setenv("FV_KERNEL", "ggml")
    assert "size of the batch" in reason(indexed())
