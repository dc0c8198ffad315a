// Looks a block's indices up in a grid, as many at a time as suits the instruction set.
#pragma once

#include "packed-grids.h"
#include "unpacking.h"

namespace {

// Takes the indices in order, two in a lane at a time, and gives the sink their steps. It does not keep the sink, whose
// sums would follow it into memory.
template <class Format, int ENTRIES> class grid_reader {
  public:
    FV_INLINE grid_reader(Format, const fv_grid<ENTRIES> & from) : grid(from) {}

    template <class Sink> FV_INLINE void give(Sink & to, int first_step, u16v indices, u8v signs) {
        const int place = first_step / Format::PAIR_STEPS % HELD;

        words[place]      = indices;
        held_signs[place] = signs;
        if (place < HELD - 1) {
            return;
        }
        look_up();
        FV_UNROLL
        for (int i = 0; i < HELD; ++i) {
            const int step = first_step - (place - i) * Format::PAIR_STEPS;
            Format::template give_entries<Format>(to, step, u8v(words[i]), held_signs[i]);
        }
    }

  private:
#if defined(FV_LOOKS_UP_PLANES)
    static constexpr int HELD = 2;

    FV_INLINE void look_up() { lookup_planes(grid.planes, words[0], words[1]); }
#elif FV_VECTOR_BYTES == 32
    // A whole block's, since a word that is loaded soon after its vector was stored waits for it.
    static constexpr int HELD = Format::FORMAT.block_cols / 4 / Format::PAIR_STEPS;

    FV_INLINE void look_up() { lookup_in_place(grid.words, words, HELD); }
#else
    static constexpr int HELD = 1;

    FV_INLINE void look_up() { words[0] = lookup_grid<ENTRIES>(grid.words, words[0]); }
#endif

    const fv_grid<ENTRIES> & grid;

    u16v words[HELD];
    u8v  held_signs[HELD];
};

} // namespace
