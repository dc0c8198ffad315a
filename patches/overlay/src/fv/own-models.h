// Tells the files that fv-convert writes for this build alone from ordinary ones. docs/format.md specifies their keys.
#pragma once

#include "gguf.h"

constexpr uint32_t FV_FORMAT_VERSION = 2;

inline bool fv_is_own_model(const gguf_context * file) {
    return gguf_find_key(file, "fv.format_version") >= 0;
}

constexpr uint32_t FV_VOCABULARY_VERSION = 1;

// Any model that `fv freeze` has given a frozen vocabulary.
inline bool fv_is_frozen(const gguf_context * file) {
    return gguf_find_key(file, "fv-vocabulary.format_version") >= 0;
}

// Gives a file of version 1, which has an architecture of its own, the keys of version 2. No tensor changes.
void fv_upgrade_keys(gguf_context * file);
