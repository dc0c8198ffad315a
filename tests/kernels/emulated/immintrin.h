// Stands in for the compiler's header, so that the x86 kernels run on a CPU that lacks their instructions.
#pragma once

#include <cmath>
#include <cstring>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

// What SIMDe 0.7 lacks or misdeclares, from the two 256-bit halves.
template <class To, class Part, class From, class F> To by_halves(From from, F convert) {
    Part halves[2];
    std::memcpy(halves, &from, sizeof halves);
    const decltype(convert(Part{})) results[2] = {convert(halves[0]), convert(halves[1])};
    To                              to;
    std::memcpy(&to, results, sizeof to);
    return to;
}

// SIMDe 0.7 keeps a byte whose sign is given as zero.
#undef _mm256_sign_epi8
#define _mm256_sign_epi8(a, b)                                                                                         \
    _mm256_andnot_si256(_mm256_cmpeq_epi8(b, _mm256_setzero_si256()), simde_mm256_sign_epi8(a, b))

#undef _mm512_madd_epi16
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi16_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)
#define _mm512_cvtepu8_epi32(a)                                                                                        \
    by_halves<__m512i, int64_t>(a, [](auto h) { return _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(h)); })
#define _mm512_cvtepi16_epi32(a) by_halves<__m512i, __m128i>(a, [](auto h) { return _mm256_cvtepi16_epi32(h); })
#define _mm512_cvtph_ps(a) by_halves<__m512, __m128i>(a, [](auto h) { return _mm256_cvtph_ps(h); })
#define _mm512_cvtps_ph(a, mode) by_halves<__m256i, __m256>(a, [](auto h) { return _mm256_cvtps_ph(h, mode); })

inline __m512i high_halves_of_products(__m512i a, __m512i b) {
    uint16_t x[32], y[32];
    std::memcpy(x, &a, sizeof x);
    std::memcpy(y, &b, sizeof y);
    for (int i = 0; i < 32; ++i) {
        x[i] = uint16_t(uint32_t(x[i]) * y[i] >> 16);
    }
    std::memcpy(&a, x, sizeof x);
    return a;
}
#undef _mm512_mulhi_epu16
#define _mm512_mulhi_epu16(a, b) high_halves_of_products(a, b)

#undef _mm256_dpwssd_epi32
#undef _mm512_dpwssd_epi32
#define _mm256_dpwssd_epi32(sums, a, b) _mm256_add_epi32(sums, _mm256_madd_epi16(a, b))
#define _mm512_dpwssd_epi32(sums, a, b) _mm512_add_epi32(sums, _mm512_madd_epi16(a, b))

// SIMDe rounds the product as well as the sum.
template <class V> V fused_multiply_add(V a, V b, V added) {
    for (size_t i = 0; i < sizeof(V) / sizeof(float); ++i) {
        added[i] = std::fma(a[i], b[i], added[i]);
    }
    return added;
}
#undef _mm256_fmadd_ps
#undef _mm512_fmadd_ps
#define _mm256_fmadd_ps(a, b, added) fused_multiply_add(a, b, added)
#define _mm512_fmadd_ps(a, b, added) fused_multiply_add(a, b, added)
