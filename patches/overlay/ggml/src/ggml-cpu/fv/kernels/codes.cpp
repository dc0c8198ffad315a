// Work on the code table that is too small to need a vector version.
#include "kernels.h"

#include <algorithm>
#include <cmath>

void fv_prepare_code_query(const float * query, int bits, float offset, fv_code_query * out) {
    float peak = 1e-30f;
    float zero = 0.0f;
    for (int i = 0; i < bits; i += 4) {
        const float * q     = query + i;
        const float   reach = std::fabs(q[0]) + std::fabs(q[1]) + std::fabs(q[2]) + std::fabs(q[3]);
        peak                = std::max(peak, reach);
        zero += reach * 0.0f;
    }
    // A query that is not finite must show in the logits, and must not reach a cast to int.
    const bool finite = zero == 0.0f;
    out->step         = finite ? peak / FV_TABLE_BIAS / std::sqrt(float(bits)) : NAN;
    out->offset       = offset;

    static const float signs[4][16] = {
        {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1},
        {-1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1},
        {-1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1},
        {-1, -1, -1, -1, -1, -1, -1, -1, 1, 1, 1, 1, 1, 1, 1, 1},
    };
    const float per_step = FV_TABLE_BIAS / peak;
    for (int i = 0; i < bits; i += 4) {
        // Bits run highest first, so a byte's first four values are its high nibble.
        auto & table = out->tables[i / 8][i % 8 == 0];
        auto & whole = out->whole[i / 8][i % 8 == 0];
        float  q[4];
        for (int bit = 0; bit < 4; ++bit) {
            q[bit] = finite ? query[i + 3 - bit] * per_step : 0.0f;
        }
        for (int v = 0; v < 16; ++v) {
            const float sum   = signs[0][v] * q[0] + signs[1][v] * q[1] + signs[2][v] * q[2] + signs[3][v] * q[3];
            const int   entry = int(sum + (FV_TABLE_BIAS + 0.5f));
            whole[v]          = uint16_t(entry);
            table[0][v]       = uint8_t(entry % (1 << FV_TABLE_BITS));
            table[1][v]       = uint8_t(entry >> FV_TABLE_BITS);
        }
    }
}

void fv_expand_code(const uint8_t * groups, int bits, int token, float size, float * signs) {
    const int       member = token % FV_GROUP_TOKENS;
    const uint8_t * column = groups + size_t(token - member) * (bits / 8) + member % 16 * 4 + member / 16;
    for (int byte = 0; byte < bits / 8; ++byte) {
        const int value = column[byte * FV_LINE];
        for (int bit = 0; bit < 8; ++bit) {
            signs[byte * 8 + bit] = float((value >> (7 - bit) & 1) * 2 - 1) * size;
        }
    }
}
