#define FV_ISA FV_AVXVNNI

#include "vector-kernels.h"

extern const fv_kernels fv_kernels_avxvnni = FV_KERNEL_TABLE("avxvnni", nullptr);
