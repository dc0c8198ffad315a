#include "packed-grids.h"

#define GGML_COMMON_IMPL_CPP
#include "ggml-common.h"

#include <numeric>

namespace {

template <class Entry, int ENTRIES> void pack(const Entry (&grid)[ENTRIES], fv_grid<ENTRIES> & to) {
    constexpr int WEIGHTS = sizeof(Entry);

    const auto value = [&](int i) { return int8_t(grid[i / WEIGHTS] >> 8 * (i % WEIGHTS)) + 128; };

    int ranks[257] = {};
    for (int i = 0; i < ENTRIES * WEIGHTS; ++i) {
        ranks[value(i) + 1] = 1;
    }
    std::partial_sum(ranks, ranks + 257, ranks);
    for (int i = 0; i < ENTRIES * WEIGHTS; ++i) {
        to.words[i / WEIGHTS] |= uint16_t(ranks[value(i)] << i % WEIGHTS * (16 / WEIGHTS));
    }
    for (int i = 0; i < ENTRIES; ++i) {
        to.planes[0][i] = uint8_t(to.words[i]);
        to.planes[1][i] = uint8_t(to.words[i] >> 8);
    }
}

} // namespace

const fv_grids fv_packed_grids = [] {
    fv_grids grids = {};
    pack(iq1s_grid, grids.iq1);
    pack(iq2xxs_grid, grids.iq2_xxs);
    pack(iq2xs_grid, grids.iq2_xs);
    pack(iq2s_grid, grids.iq2_s);
    pack(iq3xxs_grid, grids.iq3_xxs);
    pack(iq3s_grid, grids.iq3_s);
    return grids;
}();
