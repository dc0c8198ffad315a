// ggml's grids, with each entry repacked into one word, which vectors can look up. A grid has few distinct values, and
// each weight becomes its rank among them, in an equal share of the word.
#pragma once

#include "../matmul.h"

template <int ENTRIES> struct alignas(FV_LINE) fv_grid {
    uint16_t words[ENTRIES];
    uint8_t  planes[2][ENTRIES]; // their lower bytes, and their upper ones
};

struct fv_grids {
    fv_grid<2048> iq1;
    fv_grid<256>  iq2_xxs;
    fv_grid<512>  iq2_xs;
    fv_grid<1024> iq2_s;
    fv_grid<256>  iq3_xxs;
    fv_grid<512>  iq3_s;
};

extern const fv_grids fv_packed_grids;
