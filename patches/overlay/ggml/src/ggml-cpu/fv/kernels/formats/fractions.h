// Ternary weights in bytes that are base-3 fractions of 256. The leading digit is 3 * byte / 256, and tripling drops
// it.
#pragma once

#include "format.h"

namespace {

inline int digit_of(int byte, int place) {
    static const int powers[5] = {1, 3, 9, 27, 81};
    return (byte * powers[place] & 255) * 3 >> 8;
}

// A block has three runs of bytes, of which the second is half and the third an eighth as long as the first.
struct fraction_format : block_format {
    static constexpr int LARGEST = 2;
    static constexpr int BIAS    = 1;
    static constexpr int RADIX   = 3;

    static float ternary(const uint8_t * bytes, int first_run, int col) {
        for (const int run : {first_run, first_run / 2}) {
            if (col < 5 * run) {
                return float(digit_of(bytes[col % run], col / run) - 1);
            }
            bytes += run;
            col -= 5 * run;
        }
        return float(digit_of(bytes[col % (first_run / 8)], col / (first_run / 8)) - 1);
    }

#ifdef FV_ISA
    // The digits go to the steps `first`, `first + spacing` and so on.
    template <int DIGITS, class Sink> static FV_INLINE void give_digits(Sink & to, u8v bytes, int first, int spacing) {
        // The two base-3 digits of a base-9 one.
        static constexpr uint8_t DIGIT_OF_PAIR[2][16] = {{0, 0, 0, 1, 1, 1, 2, 2, 2}, {0, 1, 2, 0, 1, 2, 0, 1, 2}};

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
#endif
};

} // namespace
