import errno
import json
import os
import re
import shutil
import socket
import subprocess
import time

import frozen_vocab
import numpy as np
import pytest
import torch
from frozen_vocab import inspect
from frozen_vocab.corpus.rows import Rows
from frozen_vocab.formats.prior import from_counts
from frozen_vocab.training.run_folder import RunFolder
from safetensors.numpy import load_file, save_file
from support.commands import FV, attempt, fv, refusal
from support.pretrained import SIZES
from support.tiny import PROSE, TOKENS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

pytestmark = pytest.mark.slow


def record(folder):
    return json.loads((folder / "training.json").read_text())


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("arm", "ABC")
def test_a_trained_arm_beats_its_prior_in_both_runtimes(trained, tmp_path, arm):
    folder = trained(arm)
    loss = record(folder)["history"][-1]["validation_loss"]
    assert loss < record(folder)["prior_loss"] - 0.5
    fv("convert", folder / "model.safetensors", tmp_path / "out.gguf")
    assert inspect(tmp_path / "out.gguf").arm == arm
    assert re.sub(r"\d+$", "", str(inspect(tmp_path / "out.gguf").donor)) == ("None" if arm == "A" else "donor")
    pytorch, llama = json.loads(fv("eval", folder, tmp_path / "out.gguf", "--json").stdout)["models"]
    assert pytorch["loss"]["per_token"] == pytest.approx(loss, abs=1e-4)
    assert llama["loss"]["per_token"] == pytest.approx(pytorch["loss"]["per_token"], abs=0.01)
    assert "Warning" not in fv("verify", folder, tmp_path / "out.gguf").stderr


def test_verify_warns_of_a_table_in_the_wrong_bit_order(trained, tmp_path):
    folder, tensors = shutil.copytree(trained("C"), tmp_path / "C"), weights(trained("C"))
    tensors["table"] = np.packbits(np.unpackbits(tensors["table"], axis=1), axis=1, bitorder="little")
    save_file(tensors, folder / "model.safetensors")
    fv("convert", folder, tmp_path / "c.gguf")
    assert "wrong bit order" in fv("verify", folder, tmp_path / "c.gguf").stderr


def test_the_prior_is_fixed_in_b_and_trained_in_c(trained):
    prior = from_counts(np.load(trained("B") / "token_counts.npy"))
    assert np.array_equal(weights(trained("B"))["seal"], prior)
    assert np.abs(weights(trained("C"))["seal"] - prior).max() > 0.01


def test_one_seed_gives_every_arm_the_same_batches(training, tmp_path, monkeypatch):
    seen, take = [], Rows.take
    monkeypatch.setattr(Rows, "take", lambda *arguments: seen.append(take(*arguments)) or seen[-1])
    batches = []
    for arm, seed in [("A", 1), ("B", 1), ("C", 1), ("C", 2)]:
        fv(*training(arm, tmp_path / f"{arm}{seed}", "--steps", 3, "--seed", seed))
        batches.append(np.stack(seen[:3]).tolist())
        seen.clear()
    assert batches[0] == batches[1] == batches[2] != batches[3]


def test_a_killed_run_resumes_exactly(training, trained, tmp_path):
    arguments = training("C", tmp_path, "--steps", 250, "--save-every", 7)
    with subprocess.Popen([*FV, *map(str, arguments)]) as process:
        while not (tmp_path / "training_state.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert "Resuming after step" in fv(*arguments).stderr
    np.testing.assert_equal(weights(tmp_path), weights(trained("C")))
    assert "finished" in fv(*arguments).stderr


def started(arguments, folder, **options):
    process = subprocess.Popen([*FV, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options)
    while not (folder / "training_state.pt").exists():
        assert process.poll() is None
        time.sleep(0.01)
    return process


def test_a_second_run_in_the_folder_is_refused_and_a_signal_loses_nothing(training, tmp_path):
    arguments = training("B", tmp_path, "--steps", 100_000, "--save-every", 1)
    with started(arguments, tmp_path) as process:
        try:
            assert "Another run is training" in refusal(*arguments, "--force")
        finally:
            process.terminate()
        notes = process.communicate()[1]
    assert "Repeat the command" in notes
    assert "Traceback" not in notes
    assert torch.load(tmp_path / "training_state.pt")["step"] >= 1
    assert "Wrote" in fv("plot", tmp_path, "-o", tmp_path / "unfinished.png").stdout


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(errno.ENOSPC, "No space"), "Free some space"),
        (KeyboardInterrupt(), "after step 2"),
        (SystemExit(143), "after step 2"),
    ],
)
def test_a_save_that_fails_midway_leaves_the_last(training, tmp_path, monkeypatch, error, words):
    class Failing:
        def __init__(self, file):
            self.file, self.flush = file, file.flush

        def write(self, data):
            if self.file.tell() > 50_000:
                raise error
            return self.file.write(data)

    def failing(state, file):
        save(state, Failing(file) if state["step"] == 4 else file)

    save, arguments = torch.save, training("B", tmp_path, "--steps", 6, "--save-every", 2)
    monkeypatch.setattr(torch, "save", failing)
    result = attempt(*arguments)
    assert result.exit_code != 0
    assert words in result.stderr
    monkeypatch.undo()
    assert "Resuming after step 2" in fv(*arguments).stderr


def test_another_runs_state_is_never_resumed(training, tmp_path, monkeypatch):
    monkeypatch.setattr(RunFolder, "finish", lambda *_: None)
    for seed in (1, 2):
        fv(*training("B", tmp_path / str(seed), "--steps", 2, "--save-every", 1, "--seed", seed))
    shutil.copy(tmp_path / "1/training_state.pt", tmp_path / "2")
    assert "comes from a run that differs in seed" in refusal(*training("B", tmp_path / "2", "--steps", 2, "--seed", 2))


def test_the_validation_loss_is_evals_on_whatever_data_is_given(donor, tmp_path):
    files = []
    for number, length in enumerate((1000, 333, 2100)):
        files.append(tmp_path / f"{number}.txt")
        files[-1].write_text(PROSE[300_000:][length : 2 * length], "utf-8")
    options = {"arm": "B", "tokenizer": donor, "codes": donor / "codes.npz", "config": donor, "context": 64, "steps": 5}
    losses = []
    for validation in (files[:2], files[2]):
        result = frozen_vocab.train(donor / "corpus.txt", tmp_path / "run", validation=validation, **options)
        (scored,) = frozen_vocab.evaluate(tmp_path / "run", data=validation)
        assert result.validation_loss == pytest.approx(scored.loss.per_token, abs=1e-4)
        losses.append(result.validation_loss)
    assert abs(losses[0] - losses[1]) > 0.001
    assert frozen_vocab.evaluate(tmp_path / "run")[0].loss.per_token == pytest.approx(losses[0], abs=1e-4)


def test_seeing_a_run(training, trained, tmp_path):
    flags = ["--steps", 4, "--eval-every", 2, "--tracker", "tensorboard", "--threads", 1]
    fv(*training("C", tmp_path / "run", *flags, "--plot", tmp_path / "run/losses.png"))
    events = EventAccumulator(str(tmp_path / "run/logs/run")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(
        record(tmp_path / "run")["losses"], abs=1e-3
    )
    assert [event.step for event in events.Scalars("validation_loss")] == [2, 4]
    assert (tmp_path / "run/losses.png").read_bytes().startswith(b"\x89PNG")
    fv("plot", trained("A"), trained("B"), tmp_path / "run", "-o", tmp_path / "all.svg")
    assert all(colour in (tmp_path / "all.svg").read_text() for colour in ("#8c8c8c", "#e69f00", "#0072b2"))
    assert "no tracker absent" in refusal(*training("C", tmp_path / "other", "--tracker", "absent"))


def test_two_processes_train_what_one_does(training, tmp_path):
    flags = ["--steps", 12, "--batch-size", 5, "--micro-batch", 2]  # shared unevenly
    fv(*training("B", tmp_path / "one", *flags))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    command = [*FV, *map(str, training("B", tmp_path / "two", *flags))]
    processes = [
        subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    notes = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], notes
    assert "on 2 x cpu" in notes[0]
    for name, value in weights(tmp_path / "one").items():
        assert weights(tmp_path / "two")[name] == pytest.approx(value, abs=2e-3), name
    assert record(tmp_path / "two")["history"][-1] == pytest.approx(record(tmp_path / "one")["history"][-1], abs=1e-3)


def test_token_shards(training, tmp_path):
    np.save(shard := tmp_path / "train_0.npy", np.arange(3000, dtype=np.uint32) % 30)
    fv(*training("C", tmp_path / "run", "--steps", 2, "--validation", shard, data=shard))
    assert np.load(tmp_path / "run" / "token_counts.npy").tolist() == [100] * 30 + [0] * (TOKENS - 30)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.txt", b"", "is empty"),
        ("a.txt", b" \r\n", "is empty"),
        ("a.txt", b"Too short.", "Give more text"),
        ("a.txt", "text".encode("utf-16"), "UTF-8"),
        ("a.npy", np.full(999, TOKENS), "token id 600, outside the vocabulary"),
        ("a.npy", np.full(999, -1), "token id -1"),
        ("a.npy", np.ones(999), "not a flat stream"),
    ],
    ids=range(7),
)
def test_bad_data(training, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content) if isinstance(content, bytes) else np.save(tmp_path / name, content)
    assert words in refusal(*training("C", tmp_path / "run", data=tmp_path / name))
    assert not (tmp_path / "run").exists()


def test_other_folders_are_left_alone(training, trained, donor):
    assert "differs in arm" in refusal(*training("B", trained("C"), "--steps", 250))
    assert "not a training run's" in refusal(*training("B", donor, "--force"))


def test_a_runs_shape_is_recorded_as_version_1_did(trained):
    """Or its folders could not be resumed."""
    assert record(trained("A"))["settings"]["shape"] == (
        "{'family': 'gemma3', 'width': 64, 'feed_forward': 128, 'heads': 4, 'kv_heads': 2, 'head_size': 16, "
        "'windowed': (True, False), 'window': 8, 'context': 64, 'query_scalar': 24, 'rope_base': 50000.0, "
        "'local_rope_base': 300.0, 'norm_eps': 1e-06, 'tied': True, 'eos_ids': ()}"
    )


@pytest.mark.parametrize("model_type", ["llama", "bitnet"])
def test_arm_c_on_another_family(training, tmp_path, model_type):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | {"model_type": model_type}))
    fv(*training("C", tmp_path / "run", "--steps", 5, "--config", tmp_path))
    assert "arm C" in fv("convert", tmp_path / "run", tmp_path / "c.gguf").stdout
    assert inspect(tmp_path / "c.gguf").family == model_type
    fv("verify", tmp_path / "run", tmp_path / "c.gguf")
