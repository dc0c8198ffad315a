// The three kinds of format. Each format's file gives its geometry, its scalar twin, which reads one weight as the
// format's definition does, and, when compiled for an instruction set, how its bytes unpack into vectors.
#pragma once

#include "../matmul.h"
#include "halves.h"

#include <initializer_list>

#ifdef FV_ISA
#include "unpacking.h"
#endif

namespace {

// weight(bytes), and load_weights(bytes) for a vector of them.
struct float_format {};

// Our ternary types, whose blocks hold STRIP_COLS columns of a whole strip. digit(block, row, col) is a weight plus
// one, and each_quad(block, use) calls use(quad, part, digits) for each four columns.
struct strip_format {
    static constexpr int  STRIP_COLS    = 64;
    static constexpr bool HAS_FRACTIONS = false;
};

// The order in which a format's steps take columns: field by field, where each of so many bytes holds FIELDS columns.
template <int FIELDS, int BYTES> struct field_order {
    static constexpr int COLS = FIELDS * BYTES;

    static constexpr int column(int place) { return place % BYTES * FIELDS + place / BYTES; }
};

// weight(block, col), and unpack(rows, sink). unpacking.h describes the second. Once unpacked, a weight is
// scale * multiplier[group] * (stored - BIAS) + minimum[group]. A format overrides what differs from this.
struct block_format {
    static constexpr int  LARGEST      = 0; // stored weight; 0 if they are signed bytes
    static constexpr int  BIAS         = 0;
    static constexpr int  GROUPS       = 1; // if there is one, it has no multiplier
    static constexpr bool HAS_MINIMUMS = false;

    using order = field_order<1, 4>;

    static constexpr int UNIFORM_STEPS = 0; // so many of the first steps come from read_uniform

    // An input is rounded to int8 with one step for each block. Where stock rounds more finely, runs of INPUT_RUN
    // columns take turns among groups with a multiplier each, so that an outlier coarsens only 32 values.
    // The steps of each four must then belong to the groups in order.
    static constexpr int INPUT_GROUPS = 1;
    static constexpr int INPUT_RUN    = 32;

    // 2 or 3 if the weights are, or nearly always are, signs or ternary. Large batches can then be looked up.
    static constexpr int RADIX = 0;
};

inline int word_at(const uint8_t * bytes) {
    return bytes[0] | bytes[1] << 8;
}

inline float half_at(const uint8_t * bytes) {
    return float_of(uint16_t(word_at(bytes)));
}

inline int bit_at(const uint8_t * bytes, int index) {
    return bytes[index / 8] >> index % 8 & 1;
}

// Each run of bytes holds its first columns in the low nibbles, and as many more in the high ones.
inline int nibble_at(const uint8_t * bytes, int run, int col) {
    return bytes[col / (2 * run) * run + col % run] >> (col / run % 2 * 4) & 15;
}

// Likewise with four fields of two bits.
inline int field_at(const uint8_t * bytes, int run, int col) {
    return bytes[col / (4 * run) * run + col % run] >> (col / run % 4 * 2) & 3;
}

} // namespace
