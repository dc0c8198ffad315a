// The table of weight formats that store each row on its own, which is every format but our two ternary ones.
//
// To add one, list it here and say how a block unpacks: in vector-formats.h, and again in scalar-formats.h.
#pragma once

#include <cstddef>

// The values are ggml's type ids.
enum fv_type {
    FV_F32    = 0,
    FV_F16    = 1,
    FV_Q4_0   = 2,
    FV_Q5_0   = 6,
    FV_Q8_0   = 8,
    FV_Q4_K   = 12,
    FV_Q5_K   = 13,
    FV_Q6_K   = 14,
    FV_IQ4_NL = 20,
    FV_BF16   = 30,
    FV_TQ1_0  = 34,
    FV_TQ2_0  = 35,
    FV_Q1_0   = 41,
    FV_Q2_0   = 42,
    FV_PQ2_0  = 142,
    FV_PTQ1_0 = 143,
};

struct fv_format {
    fv_type      type;
    const char * name;
    int          block_cols; // 1 for floats. An input is rounded to int8 with one step for each block.
    int          block_bytes;
};

constexpr fv_format FV_FORMATS[] = {
    {FV_F32, "F32", 1, 4},         {FV_F16, "F16", 1, 2},          {FV_BF16, "BF16", 1, 2},
    {FV_Q8_0, "Q8_0", 32, 34},     {FV_Q5_0, "Q5_0", 32, 22},      {FV_Q4_0, "Q4_0", 32, 18},
    {FV_IQ4_NL, "IQ4_NL", 32, 18}, {FV_Q6_K, "Q6_K", 256, 210},    {FV_Q5_K, "Q5_K", 256, 176},
    {FV_Q4_K, "Q4_K", 256, 144},   {FV_Q2_0, "Q2_0", 64, 18},      {FV_PQ2_0, "PQ2_0", 128, 34},
    {FV_TQ2_0, "TQ2_0", 256, 66},  {FV_PTQ1_0, "PTQ1_0", 128, 28}, {FV_TQ1_0, "TQ1_0", 256, 54},
    {FV_Q1_0, "Q1_0", 128, 18},
};

constexpr int FV_N_FORMATS = sizeof FV_FORMATS / sizeof *FV_FORMATS;

// Its place in the table, or -1.
constexpr int fv_find_format(int type) {
    for (int i = 0; i < FV_N_FORMATS; ++i) {
        if (FV_FORMATS[i].type == type) {
            return i;
        }
    }
    return -1;
}

template <fv_type TYPE> constexpr int FV_COLS  = FV_FORMATS[fv_find_format(TYPE)].block_cols;
template <fv_type TYPE> constexpr int FV_BYTES = FV_FORMATS[fv_find_format(TYPE)].block_bytes;

// The weights that IQ4_NL's sixteen codes stand for.
constexpr signed char FV_IQ4_WEIGHTS[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
