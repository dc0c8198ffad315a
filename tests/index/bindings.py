"""Run by test_sampling.py, since the bindings choose their library when they are imported."""

import ctypes
import json
import sys

import llama_cpp

prompt, some, grammar = json.loads(sys.argv[2])
model = llama_cpp.Llama(sys.argv[1], n_ctx=256)
settings = [{}, {"grammar": llama_cpp.LlamaGrammar.from_string(grammar)}, {"logit_bias": dict.fromkeys(some, 60)}]
texts = [model(prompt, max_tokens=12, temperature=0, **each)["choices"][0]["text"] for each in settings]

library = llama_cpp.llama_cpp._lib
library.llama_fv_has_estimates.restype = ctypes.c_bool
library.llama_fv_get_estimated_logits_ith.restype = ctypes.POINTER(ctypes.c_float)
params = llama_cpp.llama_context_default_params()
params.n_ctx, params.n_seq_max, params.n_ubatch, params.kv_unified = 512, 2, 1, False
context = llama_cpp.llama_init_from_model(model.model, params)
estimated, logits = {}, []

# llama.cpp computes the first batch out of order, and the second one row at a time, on a graph like the third's.
for name, sequences in {"interleaved": [1, 0, 1, 0, 0, 1], "in pieces": [0] * 17, "alone": [0]}.items():
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), True)
    batch = llama_cpp.llama_batch_init(len(sequences), 0, 1)
    batch.n_tokens = len(sequences)
    for at, sequence in enumerate(sequences):
        batch.token[at], batch.pos[at], batch.logits[at] = 1 + 500 * at, sequences[:at].count(sequence), True
        batch.n_seq_id[at], batch.seq_id[at][0] = 1, sequence
    assert llama_cpp.llama_decode(context, batch) == 0
    handle, tokens = ctypes.c_void_p(context), (ctypes.c_int32 * (len(some) + 2))(-1, 10**6, *some)
    estimated[name] = [library.llama_fv_has_estimates(handle, at) for at in range(len(sequences))]
    for at in range(len(sequences)):
        library.llama_fv_exact_logits(handle, at, tokens, ctypes.c_size_t(len(tokens)))
        logits.append([library.llama_fv_get_estimated_logits_ith(handle, at)[token] for token in some])

# A caller that reads logits as upstream documents gets true ones, and what it writes among them stands.
row = llama_cpp.llama_get_logits_ith(context, 0)
rows = row[: model.n_vocab()]
for token in sorted(range(len(rows)), key=rows.__getitem__)[-3000:]:
    row[token] = float("-inf")
chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
llama_cpp.llama_sampler_chain_add(chain, llama_cpp.llama_sampler_init_dist(1))
draws = [llama_cpp.llama_sampler_sample(chain, context, 0) for _ in range(50)]
assert all(row[token] > float("-inf") for token in draws)

scorer = llama_cpp.Llama(sys.argv[1], n_ctx=256, logits_all=True)
logprobs = scorer("a b c d", max_tokens=1, temperature=0, logprobs=1, echo=True)["choices"][0]["logprobs"]
answers = {"texts": texts, "estimated": estimated, "logits": logits, "rows": rows, "after a ban": draws}
print(json.dumps(answers | {"logprobs": list(map(float, logprobs["token_logprobs"][1:]))}))
