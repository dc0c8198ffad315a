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

// Where one block lies in LANES rows.
struct block_rows {
    const uint8_t * first;
    size_t          stride;
    bool            folds = false; // the sink transposes the sums of uniform steps, and not their weights

    // Sixteen bytes of each row.
    FV_INLINE void read(int offset, u8v (&quads)[4]) const {
        load_rows(first + offset, stride, quads);
        transpose_quads(quads);
    }

    // The same, for four vectors that will be treated alike and give four steps in a row.
    FV_INLINE void read_uniform(int offset, u8v (&quads)[4]) const {
        folds ? load_rows(first + offset, stride, quads) : read(offset, quads);
    }

    // Four bytes of each row, where twelve more follow in the block.
    FV_INLINE u32v lanes(int offset) const {
        u8v quads[4];
        read(offset, quads);
        return u32v(quads[0]);
    }

    FV_INLINE f32v half(int offset) const {
        u16h halves = {};
        FV_UNROLL
        for (int r = 0; r < LANES; ++r) {
            halves[r] = load<uint16_t>(first + offset + r * stride);
        }
        return floats_of(halves);
    }
};

// Moves bit `from` of each byte to `to`, and keeps what `mask` covers.
FV_INLINE u8v move_bits(u8v bytes, int from, int to, uint8_t mask) {
    return u8v(from > to ? u16v(bytes) >> (from - to) : u16v(bytes) << (to - from)) & mask;
}

FV_INLINE u8v nibbles(u8v bytes, int which) {
    return move_bits(bytes, 4 * which, 0, 15);
}

FV_INLINE u8v repeat_byte(u8v lanes, int which) {
    return shuffle_bytes(lanes, bytes_of_lane(which, which, which, which));
}

// `set` in each byte whose own bit of `pattern` is set in the lane's byte `which`.
FV_INLINE u8v spread_bits(u8v lanes, int which, uint32_t pattern, uint8_t set) {
    const u8v bits = u8v(pattern + u32v{});
    return u8v((repeat_byte(lanes, which) & bits) == bits) & set;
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
