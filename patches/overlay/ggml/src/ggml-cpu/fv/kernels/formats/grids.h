// What the IQ types of three bits or fewer share: an index names four or eight weights in one of ggml's grids.
#pragma once

#include "format.h"
#include "packed-grids.h"

#ifdef FV_ISA
#include "grid-reader.h"
#endif

#define GGML_COMMON_IMPL_CPP
#include "ggml-common.h"

namespace {

// An odd number of up to five bits, from its upper four.
inline float odd_multiplier(int bits) {
    return float(2 * bits + 1);
}

template <class Entry> int grid_weight(Entry entry, int place, int signs = 0) {
    const int value = int8_t(entry >> 8 * (place % sizeof entry));
    return signs >> place & 1 ? -value : value;
}

// Four sets of seven signs, and a multiplier, in four bytes. ggml's table adds the eighth sign.
inline int packed_signs(const uint8_t * bytes, int which) {
    return ksigns_iq2xs[(uint32_t(word_at(bytes)) | uint32_t(word_at(bytes + 2)) << 16) >> 7 * which & 127];
}

#ifdef FV_ISA

// Two of a lane's bytes, as its words.
FV_INLINE u16v words_of(u8v bytes, int first, int second) {
    return u16v(shuffle_bytes(bytes, bytes_of_lane(first, NONE, second, NONE)));
}

FV_INLINE u16v pair_of(u8v bytes, int which) {
    return words_of(bytes, 2 * which, 2 * which + 1);
}

FV_INLINE u16v shift_words_left(u16v words, int first, int second) {
    return words * u16v((1u << first | 1u << (16 + second)) + u32v{});
}

FV_INLINE u8v odd_multipliers(u8v bits) {
    return bits + bits + 1;
}

// The eighth sign makes the number of them even.
FV_INLINE u8v with_eighth_sign(u8v sevens) {
    static constexpr uint8_t PARITY[16] = {0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
    return sevens | lookup(PARITY, (sevens ^ shift_bytes<4>(sevens)) & 15);
}

FV_INLINE u8v unpack_signs(u8v packed) {
    const u32v all = u32v(packed), halves = (all & 0x3fff) | (all << 2 & 0x3fff0000);
    return with_eighth_sign(u8v((halves & 0x007f007f) | (halves << 1 & 0x7f007f00)));
}

#endif

// Entries of eight weights, each one of three values and changed by a bit of its own.
struct eights_format : block_format {
    static constexpr int PAIR_STEPS = 4;

    using order = field_order<4, 4>;

#ifdef FV_ISA
    // By a weight's two bits, and those of its own and a neighbour's signs: for the first of the two, and the second.
    template <class Format> struct signed_values {
        uint8_t stored[2][16] = {};

        constexpr signed_values() {
            for (int i = 0; i < 32; ++i) {
                const int value        = Format::VALUES[i % 4 % 3];
                stored[i / 16][i % 16] = uint8_t(Format::BIAS + Format::with_sign(value, i >> (2 + i / 16) & 1));
            }
        }
    };

    // Two entries, as the four steps from `first`. The low byte of each word of `signs` has its entry's.
    template <class Format, class Sink>
    static FV_INLINE void give_entries(Sink & to, int first, u8v entries, u8v signs) {
        static constexpr signed_values<Format> values;

        const u8v by_byte = signs | u8v(u16v(signs) << 4);
        FV_UNROLL
        for (int field = 0; field < 4; ++field) {
            const u8v codes = with_bits(move_bits(entries, 2 * field, 0, 3), by_byte, field / 2 * 2, 2, 12);
            to.step(first + field, lookup(values.stored[field % 2], codes));
        }
    }
#endif
};

struct iq2_format : eights_format {
    static constexpr int LARGEST  = 86;
    static constexpr int BIAS     = 43;
    static constexpr int VALUES[] = {8, 25, 43};

    static constexpr int with_sign(int value, bool is_negative) { return is_negative ? -value : value; }
};

// In eighths. The sign is that of a shift, which an entry's weights share.
struct iq1_format : eights_format {
    static constexpr int LARGEST  = 18;
    static constexpr int BIAS     = 9;
    static constexpr int VALUES[] = {-1, 0, 1};

    static constexpr int with_sign(int value, bool is_negative) { return 8 * value + (is_negative ? -1 : 1); }
};

// Entries of four weights, each one of eight values. A format's LEVELS are those, and then their negatives.
struct fours_format : block_format {
    static constexpr int GROUPS     = 8;
    static constexpr int PAIR_STEPS = 2;

    using order = field_order<2, 4>;

#ifdef FV_ISA
    // Two entries, as the two steps from `first`. A lane of `signs` has a byte for each such pair of the group.
    template <class, class Sink> static FV_INLINE void give_entries(Sink & to, int first, u8v entries, u8v signs) {
        const int which = first / PAIR_STEPS % 4;
        FV_UNROLL
        for (int field = 0; field < 2; ++field) {
            to.level(first + field, with_spread_bits(nibbles(entries, field), signs, which, 0x40100401u << field, 8));
        }
    }
#endif
};

} // namespace
