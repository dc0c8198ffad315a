// Logits from sign codes. Each nibble picks a precomputed sum of four query values with a shuffle, so a line of 64 code
// bytes costs four shuffles in place of 512 additions.
#pragma once

#include "../isa/chosen.h"

namespace {

// For the tokens of a group, in order.
using group_totals = i32v[4 * PARTS];

#ifdef FV_SHUFFLES_WORDS

// Shuffles of 16-bit words fetch whole entries and need no masks. Skylake, which has no VNNI, is slow at them.
FV_INLINE void add_entries(const uint8_t * line, const fv_code_query * query, int code_bytes, group_totals & totals) {
    constexpr int SPAN = 8; // lines whose entries add up within 16 bits
    static_assert(2 * SPAN * 2 * FV_TABLE_BIAS <= UINT16_MAX);

    const auto add_span = [&](int first, int count) FV_LAMBDA {
        u16v sums[2] = {};
        FV_UNROLL
        for (int i = 0; i < count; ++i, line += FV_LINE) {
            prefetch_ahead(line);
            u16v codes = load<u16v>(line);
            keep_in_register(codes);
            const auto & tables = query->whole[first + i];
            sums[0] += lookup_words(tables[0], codes) + lookup_words(tables[1], codes >> 4);
            sums[1] += lookup_words(tables[0], codes >> 8) + lookup_words(tables[1], codes >> 12);
            keep_in_register(sums[0]);
            keep_in_register(sums[1]);
        }
        FV_UNROLL
        for (int byte = 0; byte < 4; ++byte) {
            totals[byte] += i32v(byte / 2 ? u32v(sums[byte % 2]) >> 16 : u32v(sums[byte % 2]) & 0xffff);
        }
    };
    int byte = 0;
    for (; byte + SPAN <= code_bytes; byte += SPAN) {
        add_span(byte, SPAN);
    }
    for (; byte < code_bytes; ++byte) {
        add_span(byte, 1);
    }
}

#else

// Sums bytes in 16-bit lanes without unpacking: the even bytes' sum is recovered from the two totals at the end.
struct byte_sums {
    u16v pairs;
    u16v odd;

    FV_INLINE void add(u8v bytes) {
        pairs += u16v(bytes);
        odd += u16v(bytes) >> 8;
    }

    // The total for one byte of each 32-bit lane.
    FV_INLINE i32v of_byte(int byte) const {
        const u32v both = u32v(byte % 2 ? odd : pairs - (odd << 8));
        return i32v(byte / 2 ? both >> 16 : both & 0xffff);
    }
};

template <int LINES>
FV_INLINE void add_lines(const uint8_t * line, const fv_code_query * query, int first, byte_sums (&sums)[PARTS][2]) {
    u8v halves[PARTS][2] = {};
    FV_UNROLL
    for (int i = 0; i < LINES; ++i, line += FV_LINE) {
        prefetch_ahead(line);
        const auto & tables = query->tables[first + i];
        FV_UNROLL
        for (int part = 0; part < PARTS; ++part) {
            const u8v codes = load<u8v>(line + part * WIDTH);
            const u8v low = codes & 15, high = shift_bytes<4>(codes) & 15;
            FV_UNROLL
            for (int half = 0; half < 2; ++half) {
                halves[part][half] += lookup(tables[0][half], low) + lookup(tables[1][half], high);
                keep_in_register(halves[part][half]);
            }
        }
    }
    FV_UNROLL
    for (int i = 0; i < 2 * PARTS; ++i) {
        sums[i / 2][i % 2].add(halves[i / 2][i % 2]);
    }
}

FV_INLINE void add_entries(const uint8_t * line, const fv_code_query * query, int code_bytes, group_totals & totals) {
    byte_sums sums[PARTS][2] = {};
    for (int byte = 0; byte + 1 < code_bytes; byte += 2, line += 2 * FV_LINE) {
        add_lines<2>(line, query, byte, sums);
    }
    if (code_bytes % 2) {
        add_lines<1>(line, query, code_bytes - 1, sums);
    }
    FV_UNROLL
    for (int i = 0; i < 4 * PARTS; ++i) {
        const int byte = i / PARTS, part = i % PARTS;
        totals[i] += (sums[part][1].of_byte(byte) << FV_TABLE_BITS) + sums[part][0].of_byte(byte);
    }
}

#endif

void code_logits(const uint8_t * line, int n_groups, int code_bytes, const fv_code_query * query, const int16_t * prior,
                 float prior_step, float * logits) {
    const float step = query->step, offset = query->offset;
    for (int group = 0; group < n_groups; ++group, line += code_bytes * FV_LINE) {
        group_totals totals = {};
        add_entries(line, query, code_bytes, totals);
        FV_UNROLL
        for (int i = 0; i < 4 * PARTS; ++i) {
            const int token = group * FV_GROUP_TOKENS + i * LANES;
            f32v      value = __builtin_convertvector(totals[i] - 2 * code_bytes * FV_TABLE_BIAS, f32v) * step + offset;
            if (prior) {
                value += __builtin_convertvector(load_shorts_widened(prior + token), f32v) * prior_step;
            }
            prefetch(logits + token, FV_GROUP_TOKENS * 4 * sizeof(float));
            store(logits + token, value);
        }
    }
}

uint32_t read_lines(const uint8_t * line, size_t n_lines) {
    u32v sums[PARTS] = {};
    for (; n_lines > 0; --n_lines, line += FV_LINE) {
        prefetch_ahead(line);
        FV_UNROLL
        for (int part = 0; part < PARTS; ++part) {
            sums[part] += load<u32v>(line + part * WIDTH);
        }
    }
    uint32_t total = 0;
    for (int i = 0; i < PARTS * LANES; ++i) {
        total += sums[i / LANES][i % LANES];
    }
    return total;
}

} // namespace
