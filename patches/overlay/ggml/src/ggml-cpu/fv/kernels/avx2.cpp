#define FV_ISA FV_AVX2

#include "block-matmul-avx2.h"
#include "blocks-x86.h"
#include "lookup-avx2.h"
#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avx2 =
    FV_KERNEL_TABLE("avx2", &lookup_kernels, block_dot<FV_Q5_0>, block_dot<FV_Q8_0>, avx2_block_matmul);
