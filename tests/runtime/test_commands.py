"""The folder of tools and libraries."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from frozen_vocab import convert
from support.commands import run
from support.tiny import write_folder

LETTERS = "root ::= [a-z]{400}"
GREEDY = ["-n", 12, "--temp", 0, "--grammar", LETTERS]


@pytest.mark.slow
@pytest.mark.parametrize("tokenizer", ["tokenizer.json", "tokenizer.model"])
def test_chat_through_the_bindings_continues_a_base_models_prompt(tools, tmp_path, tokenizer):
    convert(write_folder(tmp_path, "C", tokenizer=tokenizer), tmp_path / "c.gguf")
    script = (
        "import json, sys, llama_cpp; model = llama_cpp.Llama(sys.argv[1], verbose=False);"
        f"options = dict(max_tokens=12, temperature=0, grammar=llama_cpp.LlamaGrammar.from_string({LETTERS!r}));"
        "chat = model.create_chat_completion([dict(role='user', content='The value')], **options);"
        "plain = model('The value', **options);"
        "print(json.dumps([[chat['usage'], chat['choices'][0]['message']['content']],"
        "[plain['usage'], plain['choices'][0]['text']]]))"
    )
    environment = os.environ | {"LLAMA_CPP_LIB_PATH": str(tools)}
    chat, plain = json.loads(run(sys.executable, "-c", script, tmp_path / "c.gguf", env=environment).stdout)
    assert chat == plain


def test_the_tools_can_be_moved_and_load_nothing_from_the_current_folder(tools, tiny_gguf, tmp_path):
    moved = shutil.copytree(tools, tmp_path / "moved", symlinks=True)
    for name in ("libggml-cpu-planted.so", "libggml-blas.so", "libstdc++.so.6", "libgomp.so.1"):
        (tmp_path / name).write_text("not a library")
    command = [moved / "llama-completion", "-m", tiny_gguf("C"), "-p", "The", *GREEDY]
    loaded = re.findall(
        r"(?:file=|calling init: )(\S+)",
        run(*command, cwd=tmp_path, env=os.environ | {"LD_DEBUG": "libs,files"}).stderr,
    )
    assert any(name.startswith(f"{moved}/libllama.") for name in loaded)
    assert not {Path(name).parent for name in loaded} & {tools, tmp_path}
