// How a block of each quantised format unpacks. LANES rows are transposed as they are read, so that a 32-bit lane holds
// a quad: four weights of one row. No sum is then horizontal, and the file needs no repacking.
//
// `unpack` tells its sink the block's scale, any multipliers and minimums, and then every quad. Groups may take turns,
// but each gives its first quad first and its last quad last, and group 0 is the first to end.
#pragma once

#include "block-dots.h"

namespace {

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

    FV_INLINE f32v half(int offset) const {
        u16h halves = {};
        FV_UNROLL
        for (int r = 0; r < LANES; ++r) {
            halves[r] = load<uint16_t>(first + offset + r * stride);
        }
        return floats_of(halves);
    }

    static FV_INLINE f32v floats_of(u16h halves) {
        uint16_t stored[LANES];
        store(stored, halves);
        return load_halves(stored);
    }

    static FV_INLINE f32v low_half(u32v lanes) { return floats_of(__builtin_convertvector(lanes, u16h)); }
};

// Moves bit `from` of each byte to `to`, and keeps what `mask` covers.
FV_INLINE u8v move_bits(u8v bytes, int from, int to, uint8_t mask) {
    return u8v(from > to ? u16v(bytes) >> (from - to) : u16v(bytes) << (to - from)) & mask;
}

FV_INLINE u8v nibbles(u8v bytes, int which) {
    return move_bits(bytes, 4 * which, 0, 15);
}

// Stored weights lie in [0, LARGEST]. A quad holds every INTERLEAVE-th column, and inputs are laid out to match.
template <fv_type TYPE, int LARGEST, int BIAS_, int INTERLEAVE_ = 1, int GROUPS = 1, bool HAS_MINIMUMS = false>
struct small_weights {
    using layout = block_layout<byte_dots, FV_COLS<TYPE>, GROUPS, BIAS_ != 0, HAS_MINIMUMS>;

    static constexpr int BIAS       = BIAS_;
    static constexpr int INTERLEAVE = INTERLEAVE_;

    static constexpr int UNIFORM_STEPS = 0; // so many of the first steps come from read_uniform

    static_assert((BIAS > LARGEST - BIAS ? BIAS : LARGEST - BIAS) * 2 * 127 * layout::GROUP_STEPS <= INT16_MAX);
};

// Weights are signed bytes.
struct byte_weights {
    using layout = block_layout<whole_byte_dots, 32, 1, DOT_TAKES_ANY_BYTE, false>;

    static constexpr int BIAS          = DOT_TAKES_ANY_BYTE ? 128 : 0;
    static constexpr int INTERLEAVE    = 4 / layout::STEP_COLS;
    static constexpr int UNIFORM_STEPS = layout::STEPS;

    template <class Sink> static FV_INLINE void give(Sink & to, int quad, u8v bytes) {
        if constexpr (layout::STEP_COLS == 2) {
            to.step(quad, u8v(u16v(bytes) << 8));
            to.step(8 + quad, u8v(u16v(bytes) & 0xff00));
        } else {
            to.step(quad, bytes ^ uint8_t(BIAS));
        }
    }
};

template <fv_type TYPE> struct format;

template <> struct format<FV_Q8_0> : byte_weights {
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(0));
        FV_UNROLL
        for (int piece = 0; piece < 2; ++piece) {
            u8v bytes[4];
            rows.read_uniform(2 + 16 * piece, bytes);
            FV_UNROLL
            for (int i = 0; i < 4; ++i) {
                give(to, 4 * piece + i, bytes[i]);
            }
        }
    }
};

// Sixteen bytes whose low nibbles come first. Calls use(quad, nibbles).
template <class F> FV_INLINE void each_nibble_quad(block_rows rows, int offset, F use) {
    u8v bytes[4];
    rows.read_uniform(offset, bytes);
    FV_UNROLL
    for (int i = 0; i < 8; ++i) {
        use(i / 2 + i % 2 * 4, nibbles(bytes[i / 2], i % 2));
    }
}

template <> struct format<FV_Q4_0> : small_weights<FV_Q4_0, 15, 8> {
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(0));
        each_nibble_quad(rows, 2, [&](int quad, u8v codes) FV_LAMBDA { to.step(quad, codes); });
    }
};

template <> struct format<FV_IQ4_NL> : byte_weights {
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        const auto * weights = reinterpret_cast<const uint8_t *>(FV_IQ4_WEIGHTS);
        to.scale(rows.half(0));
        each_nibble_quad(rows, 2, [&](int quad, u8v codes) FV_LAMBDA { give(to, quad, lookup(weights, codes)); });
    }
};

template <> struct format<FV_Q5_0> : small_weights<FV_Q5_0, 31, 16> {
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v head[4]; // the scale, then 32 fifth bits
        rows.read(0, head);
        to.scale(block_rows::low_half(u32v(head[0])));
        each_nibble_quad(rows, 6, [&](int quad, u8v codes) FV_LAMBDA {
            const int byte = 2 + quad / 2;
            const u8v bits = u8v((0x08040201u << quad % 2 * 4) + u32v{});
            to.step(quad, codes | (u8v((repeat_byte(head[byte / 4], byte % 4) & bits) == bits) & 16));
        });
    }
};

FV_INLINE f32v byte_as_float(u8v bytes, int which) {
    return __builtin_convertvector(i32v(u32v(bytes) >> 8 * which & 255), f32v);
}

// Q4_K and Q5_K open alike: two f16 scales, then eight multipliers and eight minimums of six bits.
template <int BIAS, class Sink> FV_INLINE void unpack_k_scales(block_rows rows, Sink & to) {
    u8v head[4];
    rows.read(0, head);
    const f32v scale = block_rows::low_half(u32v(head[0])), fall = -block_rows::low_half(u32v(head[0]) >> 16);

    const u8v multipliers[2] = {head[1] & 63, nibbles(head[3], 0) | move_bits(head[1], 6, 4, 0x30)};
    const u8v minimums[2]    = {head[2] & 63, nibbles(head[3], 1) | move_bits(head[2], 6, 4, 0x30)};
    to.scale(scale);
    FV_UNROLL
    for (int g = 0; g < 8; ++g) {
        const f32v minimum = byte_as_float(minimums[g / 4], g % 4) * fall;
        to.multiplier(g, byte_dots::multiplier(multipliers[g / 4], g % 4));
        // The file has no bias. One that only keeps the sums in range is given back here.
        to.minimum(g, BIAS ? multiply_add(byte_as_float(multipliers[g / 4], g % 4), scale * float(BIAS), minimum)
                           : minimum);
    }
}

// Each 32 bytes hold two groups, one in the low nibbles and one in the high. Calls use(group, quad in it, nibbles).
template <class F> FV_INLINE void each_k_quad(block_rows rows, int offset, F use) {
    FV_UNROLL
    for (int piece = 0; piece < 8; ++piece) {
        u8v bytes[4];
        rows.read(offset + 16 * piece, bytes);
        FV_UNROLL
        for (int i = 0; i < 8; ++i) {
            use(piece / 2 * 2 + i % 2, piece % 2 * 4 + i / 2, nibbles(bytes[i / 2], i % 2));
        }
    }
}

template <> struct format<FV_Q4_K> : small_weights<FV_Q4_K, 15, 0, 1, 8, true> {
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        unpack_k_scales<BIAS>(rows, to);
        each_k_quad(rows, 16, [&](int group, int quad, u8v codes) FV_LAMBDA { to.step(8 * group + quad, codes); });
    }
};

template <> struct format<FV_Q5_K> : small_weights<FV_Q5_K, 31, 16, 1, 8, true> {
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        unpack_k_scales<BIAS>(rows, to);
        u8v fifth_bits[2][4];
        rows.read(16, fifth_bits[0]);
        rows.read(32, fifth_bits[1]);
        each_k_quad(rows, 48, [&](int group, int quad, u8v codes) FV_LAMBDA {
            to.step(8 * group + quad, codes | move_bits(fifth_bits[quad / 4][quad % 4], group, 4, 16));
        });
    }
};

template <> struct format<FV_Q6_K> : small_weights<FV_Q6_K, 63, 32, 1, 16> {
    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v multipliers[4];
        rows.read(192, multipliers);
        to.scale(rows.half(208));
        // Sixteen bytes of high bits serve four groups, which lie 32 columns apart.
        FV_UNROLL
        for (int piece = 0; piece < 4; ++piece) {
            u8v high[4], low[4];
            rows.read(128 + 16 * piece, high);
            FV_UNROLL
            for (const int field : {0, 2, 1, 3}) {
                if (field < 2) {
                    rows.read(piece / 2 * 64 + field * 32 + piece % 2 * 16, low);
                }
                const int group = piece / 2 * 8 + 2 * field + piece % 2;
                to.multiplier(group, byte_dots::multiplier(multipliers[group / 4], group % 4));
                FV_UNROLL
                for (int i = 0; i < 4; ++i) {
                    to.step(4 * group + i, nibbles(low[i], field / 2) | move_bits(high[i], 2 * field, 4, 0x30));
                }
            }
        }
    }
};

// Sixteen bytes of 2-bit fields. Calls use(quad of bytes, field, codes).
template <class F> FV_INLINE void each_field(block_rows rows, int offset, F use) {
    u8v bytes[4];
    rows.read_uniform(offset, bytes);
    FV_UNROLL
    for (int i = 0; i < 16; ++i) {
        use(i % 4, i / 4, move_bits(bytes[i % 4], i / 4 * 2, 0, 3));
    }
}

template <fv_type TYPE> struct consecutive_fields : small_weights<TYPE, 3, 1, 4> {
    static constexpr int UNIFORM_STEPS = FV_COLS<TYPE> / 4;

    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(0));
        FV_UNROLL
        for (int piece = 0; piece < FV_COLS<TYPE> / 64; ++piece) {
            each_field(rows, 2 + 16 * piece,
                       [&](int i, int field, u8v codes) FV_LAMBDA { to.step(16 * piece + 4 * field + i, codes); });
        }
    }
};

template <> struct format<FV_Q2_0> : consecutive_fields<FV_Q2_0> {};
template <> struct format<FV_PQ2_0> : consecutive_fields<FV_PQ2_0> {};

template <> struct format<FV_TQ2_0> : small_weights<FV_TQ2_0, 3, 1> {
    static constexpr int UNIFORM_STEPS = 64;

    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(64));
        FV_UNROLL
        for (int piece = 0; piece < 4; ++piece) {
            each_field(rows, 16 * piece, [&](int i, int field, u8v codes) FV_LAMBDA {
                to.step(piece / 2 * 32 + 8 * field + piece % 2 * 4 + i, codes);
            });
        }
    }
};

// A sign is stored as 0 or 2. A lookup takes one instruction, where shifting and masking take two.
constexpr uint8_t BIT_OF_NIBBLE[4][16] = {
    {0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2, 0, 2},
    {0, 0, 2, 2, 0, 0, 2, 2, 0, 0, 2, 2, 0, 0, 2, 2},
    {0, 0, 0, 0, 2, 2, 2, 2, 0, 0, 0, 0, 2, 2, 2, 2},
    {0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 2, 2, 2, 2, 2, 2},
};

template <> struct format<FV_Q1_0> : small_weights<FV_Q1_0, 2, 1, 8> {
    static constexpr int UNIFORM_STEPS = 32;

    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v bytes[4];
        rows.read_uniform(2, bytes);
        to.scale(rows.half(0));
        FV_UNROLL
        for (int step = 0; step < 32; ++step) {
            to.step(step, lookup(BIT_OF_NIBBLE[step / 4 % 4], nibbles(bytes[step % 4], step / 16)));
        }
    }
};

// The two base-3 digits of a base-9 one.
constexpr uint8_t DIGIT_OF_PAIR[2][16] = {{0, 0, 0, 1, 1, 1, 2, 2, 2}, {0, 1, 2, 0, 1, 2, 0, 1, 2}};

// A byte is a base-3 fraction of 256. Its digits go to the quads `first`, `first + spacing` and so on.
template <int DIGITS, class Sink> FV_INLINE void give_digits(Sink & to, u8v bytes, int first, int spacing) {
    fractions rest(bytes);
    FV_UNROLL
    for (int digit = 0; digit + 1 < DIGITS; digit += 2) {
        const u8v pair = rest.take_digit(9);
        to.step(first + digit * spacing, lookup(DIGIT_OF_PAIR[0], pair));
        to.step(first + (digit + 1) * spacing, lookup(DIGIT_OF_PAIR[1], pair));
    }
    if constexpr (DIGITS % 2 == 1) {
        to.step(first + (DIGITS - 1) * spacing, rest.take_digit(3));
    }
}

template <> struct format<FV_TQ1_0> : small_weights<FV_TQ1_0, 2, 1> {
    static constexpr int UNIFORM_STEPS = 60;

    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        to.scale(rows.half(52));
        u8v bytes[4];
        FV_UNROLL
        for (int i = 0; i < 12; ++i) {
            if (i % 4 == 0) {
                rows.read_uniform(4 * i, bytes);
            }
            give_digits<5>(to, bytes[i % 4], i < 8 ? i : 32 + i, i < 8 ? 8 : 4);
        }
        rows.read(36, bytes);
        give_digits<4>(to, bytes[3], 60, 1);
    }
};

template <> struct format<FV_PTQ1_0> : small_weights<FV_PTQ1_0, 2, 1> {
    static constexpr int UNIFORM_STEPS = 20;

    template <class Sink> static FV_INLINE void unpack(block_rows rows, Sink & to) {
        u8v bytes[4];
        rows.read_uniform(0, bytes);
        FV_UNROLL
        for (int i = 0; i < 4; ++i) {
            give_digits<5>(to, bytes[i], i, 4);
        }
        rows.read(12, bytes);
        give_digits<5>(to, bytes[1], 20, 2);
        give_digits<5>(to, bytes[2], 21, 2);
        to.scale(block_rows::low_half(u32v(bytes[3]) >> 16));

        // The last two bytes fill a quad with their first two digits, and another with the rest.
        fractions rest(u8v((u32v(bytes[3]) & 0xffff) | u32v(triple(bytes[3])) << 16));
        to.step(30, rest.take_digit(3));
        rest.take_digit(3);
        to.step(31, rest.take_digit(3));
    }
};

} // namespace
