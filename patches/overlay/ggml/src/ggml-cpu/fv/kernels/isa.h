// The chosen instruction set's primitives, over which the vector kernels are written.
#pragma once

#include "isa-choice.h"

#if FV_ISA == FV_AVX2
#include "isa-avx2.h"
#elif FV_ISA == FV_AVXVNNI
#include "isa-avxvnni.h"
#elif FV_ISA == FV_AVX512BW
#include "isa-avx512bw.h"
#elif FV_ISA == FV_AVX512VNNI
#include "isa-avx512vnni.h"
#elif FV_ISA == FV_NEON
#include "isa-neon.h"
#elif FV_ISA == FV_NEONDOT
#include "isa-neondot.h"
#endif
