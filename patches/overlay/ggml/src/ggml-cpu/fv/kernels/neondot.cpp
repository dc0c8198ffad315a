#define FV_ISA FV_NEONDOT

#include "vector-kernels.h"

extern const fv_kernels fv_kernels_neondot = FV_KERNEL_TABLE("neondot", nullptr);
