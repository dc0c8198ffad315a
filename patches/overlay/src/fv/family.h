// What sets a family's layers apart. Each file in families/ defines one, as fv_family_<the file's name>.
#pragma once

#include "ggml-fv.h"

// Every family norms the input of both branches. These are the norms that it may have besides.
enum fv_norms {
    FV_HEAD_NORMS   = 1, // on each query and key, before RoPE
    FV_INNER_NORMS  = 2, // before a branch's last matrix
    FV_OUTPUT_NORMS = 4, // on a branch's output
};

struct fv_family {
    const char *       name;
    ggml_fv_activation activation;
    int                norms;
    bool               scales_embedding; // a learned one, by the square root of the width
};
