// 512-bit VNNI with shuffles that reach over 128 bytes, which halve the work of looking up a grid.
#pragma once

#include "x86-512-dot.h"

#define FV_LOOKS_UP_PLANES

namespace {

constexpr int FEATURES = FV_CPU_AVX2 | FV_CPU_AVX512 | FV_CPU_AVX512_VNNI | FV_CPU_AVX512_VBMI;

// The first's upper bytes change places with the second's lower ones.
FV_INLINE void transpose_words(u16v & first, u16v & second) {
    constexpr uint64_t LOWER = 0x5555555555555555;

    const __m512i words[2] = {__m512i(first), __m512i(second)}, swap = __m512i(bytes_of_lane(1, 0, 3, 2));

    first  = u16v(_mm512_mask_shuffle_epi8(words[0], ~LOWER, words[1], swap));
    second = u16v(_mm512_mask_shuffle_epi8(words[1], LOWER, words[0], swap));
}

// By the indices' lower and upper bytes. Each bit past the seventh chooses between two results.
template <int ENTRIES> FV_INLINE u16v lookup_plane(const uint8_t * table, u16v lower, u16v upper) {
    if constexpr (ENTRIES == 128) {
        return u16v(_mm512_permutex2var_epi8(load<__m512i>(table), __m512i(lower), load<__m512i>(table + 64)));
    } else {
        const auto is_past = ENTRIES == 256 ? _mm512_movepi8_mask(__m512i(lower))
                                            : _mm512_test_epi8_mask(__m512i(upper), _mm512_set1_epi8(ENTRIES / 512));
        return u16v(_mm512_mask_blend_epi8(is_past, __m512i(lookup_plane<ENTRIES / 2>(table, lower, upper)),
                                           __m512i(lookup_plane<ENTRIES / 2>(table + ENTRIES / 2, lower, upper))));
    }
}

// Replaces two vectors of indices with their words, from a table of the lower bytes and one of the upper.
template <int ENTRIES> FV_INLINE void lookup_planes(const uint8_t (&planes)[2][ENTRIES], u16v & first, u16v & second) {
    transpose_words(first, second);
    const u16v lower = first, upper = second;

    first  = lookup_plane<ENTRIES>(planes[0], lower, upper);
    second = lookup_plane<ENTRIES>(planes[1], lower, upper);
    transpose_words(first, second);
}

} // namespace
