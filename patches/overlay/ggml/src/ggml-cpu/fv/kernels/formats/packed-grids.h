// ggml's grids, with each entry repacked into one word, which vectors can look up. A grid has few distinct values, and
// each weight becomes its rank among them, in an equal share of the word.
#pragma once

#include "../matmul.h"

struct alignas(FV_LINE) fv_grids {
    uint16_t iq1[2048];
    uint16_t iq2_xxs[256];
    uint16_t iq2_xs[512];
    uint16_t iq2_s[1024];
    uint16_t iq3_xxs[256];
    uint16_t iq3_s[512];
};

extern const fv_grids fv_packed_grids;
