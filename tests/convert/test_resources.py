"""Interruptions, a full disk, and memory."""

import json
import math
import resource
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from frozen_vocab.design.paper import PAPER
from frozen_vocab.errors import HEAVY_PACKAGES
from support.commands import FV, peak_megabytes, run
from support.tiny import TOKENS, byte_level_json, write_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """Arm A with ten times the paper's body. Its 4 GB of zeros are a hole in the file."""
    folder, config = tmp_path_factory.mktemp("huge"), replace(PAPER, windowed=PAPER.windowed * 10)
    header, end = {}, 0
    for name, shape in (config.body_shapes() | {"embed_tokens.weight": (TOKENS, config.width)}).items():
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [end, end := end + 4 * math.prod(shape)]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    (folder / "config.json").write_text(json.dumps(config.to_json()))
    (folder / "tokenizer.json").write_text(byte_level_json(), "utf-8")
    return folder


def test_memory_does_not_follow_the_model(huge, tmp_path):
    assert peak_megabytes(*FV, "convert", huge, tmp_path / "a.gguf") < 150
    assert (tmp_path / "a.gguf").stat().st_size > 1e9
    (tmp_path / "a.gguf").unlink()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interruption_leaves_the_earlier_output(huge, tmp_path, ending):
    """A background job inherits some signals ignored, so they are restored."""
    (output := tmp_path / "a.gguf").write_text("earlier")
    with subprocess.Popen(
        [*FV, "convert", huge, output, "--force"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)],
    ) as process:
        while not any(path.stat().st_size > 1e6 for path in tmp_path.glob(".*/*/*.gguf")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(ending)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert output.read_text() == "earlier"
    assert ending == signal.SIGKILL or list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("room", [1000, 50_000])
def test_running_out_of_room_leaves_the_earlier_output(tiny_folder, tmp_path, room):
    (output := tmp_path / "a.gguf").write_text("earlier")
    command = [*FV, "convert", tiny_folder("A"), output, "--force"]
    result = run(*command, check=False, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert "a.gguf cannot be written" in result.stderr
    assert list(tmp_path.iterdir()) == [output]
    assert output.read_text() == "earlier"


WITHOUT_HEAVY = (
    f"import sys; sys.modules.update(dict.fromkeys({HEAVY_PACKAGES})); from frozen_vocab.cli.main import main; main()"
)


def test_light_commands_need_no_heavy_package(tiny_gguf, indexed, tmp_path):
    source, model = write_folder(tmp_path, "A", tokenizer="tokenizer.model"), tmp_path / "a.gguf"
    for arguments in (
        ["--help"],
        ["--version"],
        ["convert", source, model],
        ["convert", write_folder(tmp_path / "c", "C"), tmp_path / "c.gguf"],
        ["index", indexed(), "-o", tmp_path / "index"],
        ["inspect", tiny_gguf("C")],
        ["run", model, "-p", "a", "-n", 1],
    ):
        assert run(sys.executable, "-c", WITHOUT_HEAVY, *arguments).stdout


def test_a_heavy_command_says_what_to_install(tiny_folder, tiny_gguf):
    result = run(sys.executable, "-c", WITHOUT_HEAVY, "verify", tiny_folder("C"), tiny_gguf("C"), check=False)
    assert result.stderr.endswith("leaves out. Run `pip install frozen-vocab`.\n")
