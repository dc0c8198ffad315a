#define FV_ISA FV_AVX2

#include "lookup-avx2.h"
#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avx2 = FV_KERNEL_TABLE("avx2", &lookup_kernels);
