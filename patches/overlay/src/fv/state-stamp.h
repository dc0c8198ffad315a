// Ties a file of saved state, such as a prompt cache, to the weights that made it. llama.cpp checks only that the
// shapes fit, so another model of the same family would go on from a context that it never read.
#pragma once

#include "llama-adapter.h"
#include "llama-cparams.h"

// Takes the place of the file's version. The server changes adapters between requests, so it leaves them out.
uint32_t fv_state_stamp(uint32_t version, const llama_model & model, const llama_cparams & cparams,
                        const llama_adapter_loras * loras = nullptr, const llama_adapter_cvec * cvec = nullptr);
