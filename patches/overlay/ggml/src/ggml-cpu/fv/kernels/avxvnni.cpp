#define FV_ISA FV_AVXVNNI

#include "block-batch-x86.h"
#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avxvnni = FV_KERNEL_TABLE("avxvnni", nullptr, &ggml_products, block_matmul);
