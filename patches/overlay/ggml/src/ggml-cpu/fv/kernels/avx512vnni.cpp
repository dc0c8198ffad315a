#define FV_ISA FV_AVX512VNNI

#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avx512vnni = FV_KERNEL_TABLE("avx512vnni", nullptr);
