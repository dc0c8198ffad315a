// Lists the cache's cells that some tokens see, oldest first, a window at a time.
//
// Consecutive tokens of a sequence see nearly the same cells. They form a run, with one list of which each sees a
// range. A position is a column counted from the run's oldest, going round past the last.
#pragma once

#include "mask-bits.h"

namespace fv {

class visible_cells {
  public:
    static constexpr int MOST_TOKENS = 32; // in a run; no range starts later than this in the list

    int  first_token = -1;
    int  n_tokens    = 0;
    int  begin[MOST_TOKENS], end[MOST_TOKENS];
    bool has_bias = false;

    visible_cells(const mask_bits & mask, scratch & memory)
        : mask(mask), listed_columns(memory.own<int32_t>(WINDOW + 128)),
          listed_cells(memory.own<int32_t>(WINDOW + 128)) {}

    // Finds the longest run that starts at `first` and ends by `limit`.
    void find_run(int first, int limit) {
        if (first == first_token) {
            return;
        }
        first_token = first;
        origin      = mask.view(first).oldest;
        has_bias    = mask.view(first).has_bias;
        begin[0]    = 0;
        end[0]      = mask.view(first).count;
        window      = {};
        for (n_tokens = 1; first + n_tokens < std::min(limit, mask.slice_end(first)) && takes(first + n_tokens);) {
            has_bias |= mask.view(first + n_tokens++).has_bias;
        }
    }

    bool has_listed(int first, int last) const {
        return first >= window.first && std::min(last, end[n_tokens - 1]) <= window.first + window.count;
    }

    // Makes sure of those places in the run's list, which must be no more than a window.
    void list(int first, int last) {
        if (has_listed(first, last)) {
            return;
        }
        window = first < window.first ? listing{} : window;
        for (int count; window.first + (count = count_bits(run_bits(window.position))) <= first;
             window.position += 64) {
            window.first += count;
        }
        window.count = 0;
        for (int position = window.position; window.count < std::min(WINDOW + 64, end[n_tokens - 1] - window.first);
             position += 64) {
            list_word(position);
        }
        if (const int32_t * cells = mask.cells_of(first_token)) {
            std::transform(listed_columns, listed_columns + window.count, listed_cells,
                           [&](int32_t i) { return cells[i]; });
        }
    }

    const int32_t * columns(int place) const { return listed_columns + (place - window.first); }
    const int32_t * cells(int place) const {
        return (mask.cells_of(first_token) ? listed_cells : listed_columns) + (place - window.first);
    }

  private:
    static constexpr int WINDOW = 1280;

    struct listing {
        int position = 0;
        int first    = 0; // the place of the first cell from that position
        int count    = 0;
    };

    const mask_bits & mask;

    int32_t * listed_columns;
    int32_t * listed_cells;
    int       origin = 0;
    listing   window;

    int position_of(int column) const { return column - origin + (column < origin ? mask.n_columns : 0); }
    int column_at(int position) const {
        return origin + position - (position >= mask.n_columns - origin ? mask.n_columns : 0);
    }

    // Of up to 64 positions, and none from `limit` on.
    uint64_t bits(int token, int position, int limit) const {
        const int      column = column_at(position), left = mask.n_columns - column;
        const uint64_t word = mask.bits_at(token, column) | (left < 64 ? mask.bits_at(token, 0) << left : 0);
        return word & low_bits(limit - position);
    }

    uint64_t run_bits(int position) const {
        uint64_t word = 0;
        for (int t = 0; t < n_tokens; ++t) {
            word |= bits(first_token + t, position, mask.n_columns);
        }
        return word;
    }

    void list_word(int position) {
        uint64_t word = run_bits(position);
        if (const int column = column_at(position); word == low_bits(64) && column + 64 <= mask.n_columns) {
            std::iota(listed_columns + window.count, listed_columns + window.count + 64, column);
            window.count += 64;
            return;
        }
        for (; word; word &= word - 1) {
            listed_columns[window.count++] = column_at(position + lowest_bit(word));
        }
    }

    // Whether the token sees what the one before does, but for a few of the oldest cells and any newer ones.
    bool takes(int token) {
        const mask_bits::token_view &own = mask.view(token), &before = mask.view(token - 1);
        if (own.count == 0 || before.count == 0) {
            return false;
        }
        const int start = position_of(before.oldest), first = position_of(own.oldest),
                  limit = position_of(before.newest) + 1;
        if (first < start || first >= limit || position_of(own.newest) + 1 < limit) {
            return false;
        }
        for (int position = first; position < limit; position += 64) {
            if (bits(token, position, limit) != bits(token - 1, position, limit)) {
                return false;
            }
        }
        begin[n_tokens] = begin[n_tokens - 1];
        for (int position = start; position < first; position += 64) {
            begin[n_tokens] += count_bits(bits(token - 1, position, first));
        }
        end[n_tokens] = begin[n_tokens] + own.count;
        return begin[n_tokens] < MOST_TOKENS;
    }
};

} // namespace fv
