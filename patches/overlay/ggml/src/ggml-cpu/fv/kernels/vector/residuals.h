// Decodes the rows of a frozen vocabulary, and finishes its logits.
#pragma once

#include "../isa/chosen.h"

namespace {

// Transposes eight bytes as a square of bits, at every place in eight vectors or words.
template <class V> FV_INLINE void transpose_bits(V (&bits)[8]) {
    FV_UNROLL
    for (int distance = 1; distance < 8; distance *= 2) {
        const uint32_t lower = distance == 1 ? 0x55555555 : distance == 2 ? 0x33333333 : 0x0f0f0f0f;
        FV_UNROLL
        for (int i = 0; i < 8; ++i) {
            if (!(i & distance)) {
                const V differing = (bits[i] >> distance ^ bits[i + distance]) & lower;
                bits[i + distance] ^= differing;
                bits[i] ^= differing << distance;
            }
        }
    }
}

// A level is an odd number, so its planes are those of the index moved up by one, with the highest as the sign.
template <int DEPTH, class V> FV_INLINE void decode_chains(const uint8_t * planes, int plane_bytes, int8_t * levels) {
    const V path    = load<V>(planes);
    V       bits[8] = {~V{}, path << 1, path ^ path << 2};
    FV_UNROLL
    for (int plane = 1; plane < DEPTH; ++plane) {
        bits[plane + 2] = load<V>(planes + plane * plane_bytes);
    }
    const V is_negative = ~bits[DEPTH + 1];
    FV_UNROLL
    for (int place = DEPTH + 1; place < 8; ++place) {
        bits[place] = is_negative;
    }
    transpose_bits(bits);
    FV_UNROLL
    for (int eighth = 0; eighth < 8; ++eighth) {
        store(levels + eighth * plane_bytes, bits[eighth]);
    }
}

// The last piece overlaps the one before it.
template <int DEPTH, class V> FV_INLINE void decode_planes(const uint8_t * planes, int plane_bytes, int8_t * levels) {
    for (int at = 0; at < plane_bytes; at += sizeof(V)) {
        const int from = smaller(at, plane_bytes - sizeof(V));
        decode_chains<DEPTH, V>(planes + from, plane_bytes, levels + from);
    }
}

void decode_residual(const uint8_t * planes, int depth, int n, int8_t * levels) {
    typedef uint32_t four_chains __attribute__((vector_size(16)));

    with_constant<FV_MOST_DEPTH>(depth, [&](auto known) FV_LAMBDA {
        constexpr int DEPTH = decltype(known)::value;
        if (n / 8 >= WIDTH) {
            decode_planes<DEPTH, u32v>(planes, n / 8, levels);
        } else if (n / 8 >= int(sizeof(four_chains))) {
            decode_planes<DEPTH, four_chains>(planes, n / 8, levels);
        } else {
            decode_planes<DEPTH, uint32_t>(planes, n / 8, levels);
        }
    });
}

void residual_logits(const fv_residual_terms * given, int n, const float * scans, const float * dots, float * logits) {
    const fv_residual_terms terms = *given;
    for (int i = 0; i < n; i += LANES) {
        const f32v coded = multiply_add(load<f32v>(scans + i), load_halves(terms.code_scale + i),
                                        load<f32v>(terms.prior + i) + terms.offset);
        store(logits + i, multiply_add(load<f32v>(dots + i), load_halves(terms.steps + i), coded));
    }
}

} // namespace
