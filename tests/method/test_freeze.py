"""`fv freeze`, and training from its fit. Seeded weights test agreement; one test has real ones."""

import json
import re
import shutil

import frozen_vocab
import numpy as np
import pytest
import torch
from frozen_vocab.freezing.folder import compare
from frozen_vocab.freezing.search import CodeSearch
from frozen_vocab.runtime.probe import Probe
from frozen_vocab.training.run_folder import RunFolder
from safetensors.numpy import load_file
from support import real
from support.agreement import llama_logits, random_tokens
from support.commands import FV, fv, refusal, run
from support.indexed import divergences
from support.pretrained import transformers_logits, write_pretrained
from support.tiny import TOKENS

pytestmark = pytest.mark.slow

IDS = random_tokens(60, TOKENS)
QUICK = ["--tokens", 1024]


@pytest.fixture(scope="module")
def frozen(trained, shared):
    return shared("frozen", lambda folder: fv("freeze", trained("A"), folder, "--bits", 64, *QUICK))


def weights(folder):
    return load_file(folder / "model.safetensors")


def kl_from_transformers(source, folder):
    frozen_vocab.convert(folder, gguf := folder.with_suffix(".gguf"), outtype="f16")
    return divergences(llama_logits(gguf, IDS), transformers_logits(source, IDS)).mean()


def test_the_search_beats_rounding_and_ends_where_no_flip_helps():
    random = torch.Generator().manual_seed(0)
    code_map, targets = torch.randn(100, 40, generator=random) / 10, torch.randn(50, 40, generator=random)
    search = CodeSearch(code_map, 0.1)
    rounded, guessed = (search.relaxed @ targets.T).sign(), search.first_guess(targets)
    assert search.errors(guessed, targets).mean() < search.errors(rounded, targets).mean() / 2
    errors = search.errors(codes := search.improve(guessed, targets, sweeps=30), targets)
    for flip in 1 - 2 * torch.eye(100):
        assert (search.errors(codes * flip[:, None], targets) >= errors - 1e-4).all()


@pytest.mark.parametrize(
    ("model_type", "form", "tied"),
    [("llama", None, False), ("qwen3", None, True), ("gemma3_text", None, True), ("bitnet", "dividing", True)],
)
def test_any_family_stays_near_its_donor(tmp_path, model_type, form, tied):
    source = write_pretrained(tmp_path / "in", model_type, form, tie_word_embeddings=tied)
    report = frozen_vocab.freeze(source, tmp_path / "out", tokens=1024)
    assert (report.bits, report.positions) == (512, 2048)
    assert 0 < report.mean_kl < 0.1
    assert kl_from_transformers(source, tmp_path / "out") < 0.1
    assert frozen_vocab.verify(tmp_path / "out", tmp_path / "out.gguf", tokens=40).agrees


def test_it_keeps_the_context_template_and_licence_and_a_seeds_result(tmp_path):
    source = write_pretrained(tmp_path / "in", "llama")
    (source / "tokenizer_config.json").write_text('{"chat_template": "{{ messages[0].content }}"}')
    (source / "README.md").write_text("---\nlicense: mit\n---\n")
    results = [fv("freeze", source, tmp_path / str(n), "--bits", 64, "--seed", n // 2, *QUICK) for n in range(3)]
    assert re.search(r"mean KL +\d.*\nsame top token +\d.*\nsize as a GGUF +\d", results[0].stdout)
    assert "100%" in results[0].stderr
    first, second, third = ({k: v.tobytes() for k, v in weights(tmp_path / str(n)).items()} for n in range(3))
    assert first == second != third
    info = frozen_vocab.convert(tmp_path / "0", tmp_path / "b.gguf")
    assert (info.arm, info.code_bits, info.context, info.license, info.donor) == ("B", 64, 256, "mit", "in")
    assert "chat_template" in (tmp_path / "0/tokenizer_config.json").read_text()


def test_data_is_favoured(tmp_path):
    source, found = write_pretrained(tmp_path / "in", "llama"), []
    frozen_vocab.convert(source, tmp_path / "a.gguf")
    np.save(tmp_path / "few.npy", ids := np.random.default_rng(0).integers(100, 130, 4096))
    for name, data in (("own", ()), ("few", tmp_path / "few.npy")):
        frozen_vocab.freeze(source, tmp_path / name, bits=128, data=data, tokens=1024)
        frozen_vocab.convert(tmp_path / name, tmp_path / f"{name}.gguf")
        found.append(compare(tmp_path / "a.gguf", tmp_path / f"{name}.gguf", ids[None, ::-1][:, :200], 1)[0])
    assert found[1] < 0.8 * found[0]


def test_what_cannot_be_frozen(trained, frozen, tiny_gguf, tmp_path):
    (short := tmp_path / "short.txt").write_text("Too short.")
    assert "frozen already" in refusal("freeze", frozen, tmp_path / "out")
    assert "already a GGUF" in refusal("freeze", tiny_gguf("A"), tmp_path / "out")
    assert "multiple of 8" in refusal("freeze", trained("A"), tmp_path / "out", "--bits", 100)
    assert "Give more" in refusal("freeze", trained("A"), tmp_path / "out", "--data", short)
    assert "new or empty" in refusal("freeze", trained("A"), tmp_path, "--force")
    assert list(tmp_path.iterdir()) == [short]
    assert "--force" in refusal("freeze", trained("A"), shutil.copytree(frozen, tmp_path / "again"))
    fv("freeze", trained("A"), tmp_path / "again", "--force", "--bits", 8, *QUICK)
    assert weights(tmp_path / "again")["table"].shape == (TOKENS, 1)


def test_new_words_need_no_donor(frozen, tmp_path):
    (tmp_path / "words").write_text("zyzzyva\n")
    fv("extend", frozen, tmp_path / "words", tmp_path / "first", "--vector", "first")
    frozen_vocab.convert(frozen, tmp_path / "b.gguf")
    with Probe(tmp_path / "b.gguf") as probe:
        first_piece = probe.encode(" zyzzyva")[0]
    tensors = weights(tmp_path / "first")
    rows = (np.unpackbits(tensors["table"], axis=1) * 2.0 - 1) @ tensors["inp.weight"].T
    assert np.linalg.norm(rows[:TOKENS] - rows[TOKENS], axis=1).argmin() == first_piece
    assert np.array_equal(tensors["table"][:TOKENS], weights(frozen)["table"])


def train(donor, source, out, *flags):
    return fv("train", donor / "corpus.txt", "-o", out, "--init", source, "--context", 32, *flags)


def test_no_steps_saves_the_start_with_its_context(donor, frozen, tmp_path):
    train(donor, frozen, tmp_path, "--steps", 0)
    np.testing.assert_equal(weights(tmp_path), weights(frozen))
    assert frozen_vocab.convert(tmp_path, tmp_path / "b.gguf").context == 256


def test_distilling_nears_the_donor(donor, trained, frozen, tmp_path):
    train(donor, frozen, tmp_path / "run", "--steps", 60)
    record = json.loads((tmp_path / "run/training.json").read_text())
    assert record["validation_kl"] < 0.95 * record["start"]["validation_kl"]

    ids = np.load(tmp_path / "run/validation.npy")[:65]
    with torch.no_grad():
        found, wanted = (frozen_vocab.load(f)(torch.tensor(ids[None, :-1])).logits[0] for f in (frozen, trained("A")))
    np.save(tmp_path / "row.npy", ids)
    options = {"init": frozen, "steps": 0, "context": 64, "validation": tmp_path / "row.npy"}
    start = frozen_vocab.train(donor / "corpus.txt", tmp_path / "start", **options)
    assert start.validation_kl == pytest.approx(divergences(found.numpy(), wanted.numpy()).mean(), rel=1e-3)


def test_warnings(donor, frozen, tmp_path):
    assert "Warning" not in train(donor, frozen, tmp_path / "good", "--steps", 0).stderr
    assert "made the KL from the teacher worse" in (
        train(donor, frozen, tmp_path / "bad", "--steps", 3, "--learning-rate", 0.5).stderr
    )
    np.save(tmp_path / "few.npy", np.arange(70))
    flags = ["-o", tmp_path / "few", "--init", frozen, "--context", 32, "--steps", 8, "--teacher", "none"]
    assert "pass over this corpus 64 times" in fv("train", tmp_path / "few.npy", *flags).stderr


def test_a_donor_that_has_gone(donor, trained, frozen, tmp_path):
    source = shutil.copytree(frozen, tmp_path / "b")
    (source / "freeze.json").write_text(json.dumps({"donor": str(tmp_path / "gone")}))
    command = ["train", donor / "corpus.txt", "-o", tmp_path / "run", "--init", source, "--steps", 0, "--context", 32]
    assert "Name it with --teacher" in refusal(*command)
    assert "another vocabulary" in refusal(*command, "--teacher", write_pretrained(tmp_path, "llama", vocab_size=700))
    assert "KL from the teacher" in fv(*command, "--teacher", trained("A")).stderr


def interrupted(monkeypatch, *arguments):
    with monkeypatch.context() as changed:
        changed.setattr(RunFolder, "finish", lambda *_: None)
        train(*arguments)


@pytest.mark.parametrize("is_earlier", [False, True])
def test_an_interrupted_start_from_an_ordinary_model_resumes(donor, trained, tmp_path, monkeypatch, is_earlier):
    """Release 0.1 began such a run with the codes that `fv codes` derives, and recorded no teacher."""
    flags, start = ["--arm", "B", "--steps", 3, "--save-every", 2], []
    if is_earlier:
        fv("codes", trained("A"), tmp_path / "codes.npz", "--bits", frozen_vocab.load(trained("A")).config.hidden_size)
        start = ["--codes", tmp_path / "codes.npz", "--teacher", "none"]
    train(donor, trained("A"), tmp_path / "whole", *flags, *start)
    interrupted(monkeypatch, donor, trained("A"), tmp_path / "cut", *flags, *start)
    record = json.loads((tmp_path / "cut/training.json").read_text())
    record["settings"] = {name: value for name, value in record["settings"].items() if value or name != "teacher"}
    (tmp_path / "cut/training.json").write_text(json.dumps(record))
    assert "Resuming after step 2" in train(donor, trained("A"), tmp_path / "cut", *flags).stderr
    np.testing.assert_equal(weights(tmp_path / "cut"), weights(tmp_path / "whole"))
    assert ("table_W" in weights(tmp_path / "cut")) == is_earlier


def test_a_finished_run_lasts_until_the_one_that_replaces_it_ends(donor, frozen, tmp_path, monkeypatch):
    train(donor, frozen, tmp_path, "--steps", 0)
    old = weights(tmp_path)
    interrupted(monkeypatch, donor, frozen, tmp_path, "--steps", 2, "--force")
    np.testing.assert_equal(weights(tmp_path / "replaced-model"), old)
    assert frozen_vocab.load(tmp_path / "replaced-model")
    train(donor, frozen, tmp_path, "--steps", 2)
    assert not (tmp_path / "replaced-model").exists()


def test_a_ternary_start_keeps_most_of_a_small_donor(donor, trained, tmp_path):
    result = frozen_vocab.train(donor / "corpus.txt", tmp_path, init=trained("A"), arm="C", steps=0, context=64)
    donors = json.loads((trained("A") / "training.json").read_text())["validation_loss"]
    assert result.validation_loss < (donors + result.prior_loss) / 2


def test_a_real_model_still_writes_sense(real_gguf, tmp_path):
    """With half the usual sample, on text that fitted nothing."""
    frozen_vocab.freeze(real.smollm_instruct(), tmp_path / "b", tokens=4096)
    frozen_vocab.convert(tmp_path / "b", model := tmp_path / "b.gguf")
    with Probe(model) as probe:
        rows = probe.encode(real.held_out_texts()["English"].read_text("utf-8")[:9000])[:1024].reshape(8, -1)
    assert compare(real_gguf("smollm_instruct"), model, rows, 1)[0] < 0.35
    assert "Paris" in run(*FV, "run", model, "What is the capital of France?", "-n", 16, "--temp", 0).stdout
