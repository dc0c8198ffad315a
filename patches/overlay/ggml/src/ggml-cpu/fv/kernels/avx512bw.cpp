#define FV_ISA FV_AVX512BW

#include "blocks-x86.h"
#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avx512bw =
    FV_KERNEL_TABLE("avx512bw", nullptr, block_dot<FV_Q5_0>, block_dot<FV_Q8_0>, block_matmul);
