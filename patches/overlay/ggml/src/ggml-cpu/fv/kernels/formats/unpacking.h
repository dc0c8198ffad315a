// What formats unpack their blocks with. LANES rows are transposed as they are read, so that a 32-bit lane holds a
// quad: four weights of one row. No sum is then horizontal, and the file needs no repacking.
//
// A format's `unpack` tells its sink:
//
//   scale(values)
//   multiplier(group, bytes, which)   a signed byte of each lane, before that group's last step
//   minimum(group, values)
//   step(index, quads)                for every four columns
//   level(index, codes)               the same, for codes of four bits that stand for the format's LEVELS
//
// Groups may take turns, but each gives its first step first and its last step last.
#pragma once

#include "../isa/chosen.h"

namespace {

FV_INLINE f32v floats_of(u16h halves) {
    uint16_t stored[LANES];
    store(stored, halves);
    return load_halves(stored);
}

FV_INLINE f32v low_half(u32v lanes) {
    return floats_of(__builtin_convertvector(lanes, u16h));
}

// How the sink wants the weights of uniform steps. BY_ROWS leaves it to transpose their sums instead.
enum class uniform_order { TRANSPOSED, BY_ROWS, IN_PAIRS };

// Where one block lies in LANES rows.
struct block_rows {
    const uint8_t * first;
    size_t          stride;
    uniform_order   order = uniform_order::TRANSPOSED;

    // Sixteen bytes of each row.
    FV_INLINE void read(int offset, u8v (&quads)[4]) const {
        load_rows(first + offset, stride, quads);
        transpose_quads(quads);
    }

    // The same, for four vectors that will be treated alike and give four steps in a row.
    FV_INLINE void read_uniform(int offset, u8v (&quads)[4]) const {
        load_rows(first + offset, stride, quads);
        if (order == uniform_order::TRANSPOSED) {
            transpose_quads(quads);
        }
#ifdef FV_DOTS_IN_PAIRS
        if (order == uniform_order::IN_PAIRS) {
            pair_rows(quads);
        }
#endif
    }

    // Four bytes of each row, where twelve more follow in the block.
    FV_INLINE u32v lanes(int offset) const {
        u8v quads[4];
        read(offset, quads);
        return u32v(quads[0]);
    }

    FV_INLINE f32v half(int offset) const {
#ifdef FV_NEON
        return half_by_scalars(offset);
#else
        u16h halves = {};
        FV_UNROLL
        for (int r = 0; r < LANES; ++r) {
            halves[r] = word(offset, r);
        }
        return floats_of(halves);
#endif
    }

    // More instructions, but fewer for the vector units.
    FV_INLINE f32v half_by_scalars(int offset) const {
        typedef uint64_t fours __attribute__((vector_size(sizeof(u16h))));

        const auto four = [&](int i) FV_LAMBDA {
            return gather_four([&](int r) FV_LAMBDA { return word(offset, 4 * i + r); });
        };
#if FV_VECTOR_BYTES == 64
        return floats_of(u16h(fours{four(0), four(1), four(2), four(3)}));
#elif FV_VECTOR_BYTES == 32
        return floats_of(u16h(fours{four(0), four(1)}));
#else
        return floats_of(u16h(fours{four(0)}));
#endif
    }

    FV_INLINE uint16_t word(int offset, int row) const { return load<uint16_t>(first + offset + row * stride); }
};

// Moves bit `from` of each byte to `to`, and keeps what `mask` covers.
FV_INLINE u8v move_bits(u8v bytes, int from, int to, uint8_t mask) {
#ifdef FV_NEON
    const u8v     moved = from > to ? bytes >> (from - to) : bytes << (to - from);
    const uint8_t left  = uint8_t(from > to ? 255 >> (from - to) : 255 << (to - from));
    return left & ~mask ? moved & mask : moved;
#else
    return u8v(from > to ? u16v(bytes) >> (from - to) : u16v(bytes) << (to - from)) & mask;
#endif
}

// The same, into codes that have none of those bits set.
FV_INLINE u8v with_bits(u8v codes, u8v bytes, int from, int to, uint8_t mask) {
#ifdef FV_NEON
    return select_bits(mask, move_bits(bytes, from, to, 255), codes);
#else
    return codes | move_bits(bytes, from, to, mask);
#endif
}

FV_INLINE u8v nibbles(u8v bytes, int which) {
    return move_bits(bytes, 4 * which, 0, 15);
}

FV_INLINE u8v repeat_byte(u8v lanes, int which) {
    return shuffle_bytes(lanes, bytes_of_lane(which, which, which, which));
}

// Adds the bit `set` to each code whose own bit of `pattern` is set in the lane's byte `which`.
FV_INLINE u8v with_spread_bits(u8v codes, u8v lanes, int which, uint32_t pattern, uint8_t set) {
    const u8v bits = u8v(pattern + u32v{});
#ifdef FV_NEON
    return select_bits(set, u8v((repeat_byte(lanes, which) & bits) != 0), codes);
#elif FV_VECTOR_BYTES == 64
    return add_where_set(codes, repeat_byte(lanes, which), bits, set);
#else
    return codes | (u8v((repeat_byte(lanes, which) & bits) == bits) & set);
#endif
}

FV_INLINE f32v byte_as_float(u8v bytes, int which) {
    return __builtin_convertvector(i32v(u32v(bytes) >> 8 * which & 255), f32v);
}

// Sixteen bytes whose low nibbles come first. Calls use(quad, nibbles).
template <class F> FV_INLINE void each_nibble_quad(block_rows rows, int offset, F use) {
    u8v bytes[4];
    rows.read_uniform(offset, bytes);
    FV_UNROLL
    for (int i = 0; i < 8; ++i) {
        use(i / 2 + i % 2 * 4, nibbles(bytes[i / 2], i % 2));
    }
}

// Sixteen bytes of 2-bit fields. Calls use(quad of bytes, field, codes).
template <class F> FV_INLINE void each_field(block_rows rows, int offset, F use) {
    u8v bytes[4];
    rows.read_uniform(offset, bytes);
    FV_UNROLL
    for (int i = 0; i < 16; ++i) {
        use(i % 4, i / 4, move_bits(bytes[i % 4], i / 4 * 2, 0, 3));
    }
}

} // namespace
