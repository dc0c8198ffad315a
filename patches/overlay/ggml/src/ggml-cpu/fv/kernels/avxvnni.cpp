#define FV_ISA FV_AVXVNNI

#include "blocks-x86.h"
#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avxvnni =
    FV_KERNEL_TABLE("avxvnni", nullptr, block_dot<FV_Q5_0>, block_dot<FV_Q8_0>, block_matmul);
