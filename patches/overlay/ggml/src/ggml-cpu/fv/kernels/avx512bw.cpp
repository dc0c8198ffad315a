#define FV_ISA FV_AVX512BW

#include "block-batch-x86.h"
#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avx512bw = FV_KERNEL_TABLE("avx512bw", nullptr, &ggml_products, block_matmul);
