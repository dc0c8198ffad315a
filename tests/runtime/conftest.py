import functools
import json

import pytest
from frozen_vocab import convert
from frozen_vocab.benchmark.qwen import write_qwen
from support.commands import run
from support.qwen import KINDS, LOW_BITS, SHAPES
from support.tiny import write_folder


@pytest.fixture(scope="session")
def qwen(tmp_path_factory, tools):
    """A type that Python cannot pack comes from llama-quantize."""

    @functools.cache
    def make(shape, kind, as_floats=False):
        path = tmp_path_factory.mktemp("qwen") / "model.gguf"
        if kind in (*LOW_BITS, "Q8_0", "F32"):
            write_qwen(path, SHAPES[shape], KINDS[kind], as_floats)
        else:
            source = make(shape, kind) if as_floats else make(shape, "F32")
            run(tools / "llama-quantize", "--allow-requantize", source, path, "F32" if as_floats else kind)
        return path

    return make


@pytest.fixture(scope="session")
def instruct(tmp_path_factory):
    """Only Jinja can apply its template."""
    folder = write_folder(tmp_path_factory.mktemp("instruct"), "A")
    template = "{% for message in messages %}{{ message.role }} says {{ message.content }}{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return convert(folder, folder / "model.gguf").path
