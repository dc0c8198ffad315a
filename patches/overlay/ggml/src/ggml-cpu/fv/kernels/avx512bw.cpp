#define FV_ISA FV_AVX512BW

#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avx512bw = FV_KERNEL_TABLE("avx512bw", nullptr);
