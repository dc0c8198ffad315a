// Which instruction set a file is compiled for: the one that it names as FV_ISA, or else the compiler's best.
#pragma once

#define FV_AVX2 1
#define FV_AVXVNNI 2
#define FV_AVX512BW 3
#define FV_AVX512VNNI 4
#define FV_NEON 5
#define FV_NEONDOT 6

#ifndef FV_ISA
#if defined(__AVX512BW__) && defined(__AVX512VNNI__)
#define FV_ISA FV_AVX512VNNI
#elif defined(__AVX512BW__)
#define FV_ISA FV_AVX512BW
#elif defined(__AVXVNNI__)
#define FV_ISA FV_AVXVNNI
#elif defined(__AVX2__)
#define FV_ISA FV_AVX2
#elif defined(__ARM_FEATURE_DOTPROD)
#define FV_ISA FV_NEONDOT
#elif defined(__aarch64__)
#define FV_ISA FV_NEON
#else
#error "The vector kernels need AVX2 or NEON"
#endif
#endif

constexpr int FV_VECTOR_BYTES = FV_ISA >= FV_NEON ? 16 : FV_ISA >= FV_AVX512BW ? 64 : 32;
