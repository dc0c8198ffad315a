"""Runs a frozen-vocabulary model through the llama-cpp-python bindings, which load our build of the library.

    CMAKE_ARGS=-DLLAMA_BUILD=OFF pip install llama-cpp-python==0.3.38
    python examples/llama_cpp_python.py c.gguf "The water cycle"

That version's bindings match the pinned llama.cpp; other versions may not.
"""

import os
import sys

import frozen_vocab

os.environ["LLAMA_CPP_LIB_PATH"] = str(frozen_vocab.library_path())  # the bindings read it as they are imported

from llama_cpp import Llama

path, prompt = sys.argv[1:]
model = Llama(path, n_ctx=0, flash_attn=True, verbose=False)  # the fused attention needs flash_attn
answer = model.create_completion(prompt, max_tokens=32, temperature=0)
assert isinstance(answer, dict)  # not a stream
print(prompt + answer["choices"][0]["text"])
