"""Run by test_ecosystem.py: each model's logits for two texts, one context after the other and then both at once."""

import hashlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import llama_cpp
import numpy as np


def digest(model, first_token):
    params = llama_cpp.llama_context_default_params()
    params.n_ctx, params.n_threads, params.n_threads_batch = 256, 2, 2
    context, logits = llama_cpp.llama_init_from_model(model.model, params), hashlib.sha256()
    for token in range(first_token, first_token + 100):
        tokens = (llama_cpp.llama_token * 1)(token)  # a batch only points at them
        assert llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, 1)) == 0
        logits.update(np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (model.n_vocab(),)))
    llama_cpp.llama_free(context)
    return logits.hexdigest()


results = []
for path in sys.argv[1:]:
    models, starts = [llama_cpp.Llama(path, n_ctx=256, verbose=False)] * 2, [10, 300]
    with ThreadPoolExecutor(2) as pool:
        results.append([list(map(digest, models, starts)), list(pool.map(digest, models, starts))])
print(json.dumps(results))
