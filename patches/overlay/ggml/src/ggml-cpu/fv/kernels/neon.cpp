#define FV_ISA FV_NEON

#include "vector-kernels.h"

extern const fv_kernels fv_kernels_neon = FV_KERNEL_TABLE("neon", nullptr);
