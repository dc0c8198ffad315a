import json

import pytest
from frozen_vocab import convert
from support.tiny import write_folder


@pytest.fixture(scope="session")
def instruct(tmp_path_factory):
    """Only Jinja can apply its template."""
    folder = write_folder(tmp_path_factory.mktemp("instruct"), "A")
    template = "{% for message in messages %}{{ message.role }} says {{ message.content }}{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return convert(folder, folder / "model.gguf").path
