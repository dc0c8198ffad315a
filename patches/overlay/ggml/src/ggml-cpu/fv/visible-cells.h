// Reads an attention mask as lists of the cache's cells, oldest first.
//
// Consecutive tokens of a sequence see nearly the same cells. They form a run, with one list of which each sees a
// range.
#pragma once

#include "op.h"

#include <iterator>

namespace fv {

class visible_cells {
  public:
    static constexpr int MOST_TOKENS = 32; // in a run; no range starts later than this in the list

    int  first_token = -1;
    int  n_tokens    = 0;
    int  begin[MOST_TOKENS], end[MOST_TOKENS];
    bool has_bias = false; // some entry of the mask is neither 0 nor minus infinity

    int32_t * columns; // of the mask
    int32_t * cells;

    visible_cells(const step & step, scratch & memory)
        : keys(step.node->src[1]), mask(step.node->src[3]), column_cells(step.node->src[5]), own_cells(step.indices),
          slice_tokens(int(step.node->src[0]->ne[1])),
          n_columns(int(column_cells ? column_cells->ne[0] : keys->ne[1])) {
        columns   = memory.own<int32_t>(n_columns + MOST_TOKENS);
        cells     = memory.own<int32_t>(n_columns + MOST_TOKENS);
        candidate = memory.own<int32_t>(n_columns);
    }

    int most_cells() const { return n_columns; }

    // llama.cpp cuts a batch into equal slices, each with its own cache stream or its own list of cells.
    int slice_of(int token) const { return token / slice_tokens; }

    const uint16_t * mask_row(int token) const {
        return row<uint16_t>(mask, token % slice_tokens, 0, slice_of(token) % mask->ne[3]);
    }

    // Lists the longest run that starts at `first` and ends by `limit`.
    void list_run(int first, int limit) {
        if (first == first_token) {
            return;
        }
        first_token = first;
        has_bias    = false;
        begin[0]    = 0;
        int length = end[0] = list(first, columns);

        limit = std::min(limit, (slice_of(first) + 1) * slice_tokens);
        for (n_tokens = 1; first + n_tokens < limit; ++n_tokens) {
            const int count = list(first + n_tokens, candidate), latest = std::min(length, MOST_TOKENS);
            const int from  = int(std::find(columns + begin[n_tokens - 1], columns + latest, *candidate) - columns);
            const int known = std::min(count, length - from);
            if (count == 0 || from == latest || !std::equal(candidate, candidate + known, columns + from)) {
                break;
            }
            std::copy(candidate + known, candidate + count, columns + length);
            length += count - known;
            begin[n_tokens] = from;
            end[n_tokens]   = from + count;
        }
        const int32_t * listed = cells_of(first);
        std::transform(columns, columns + length, cells, [&](int32_t i) { return listed ? listed[i] : i; });
    }

    // At least as many as the token sees.
    int count(int token) const {
        return mask ? n_columns - int(std::count(mask_row(token), mask_row(token) + n_columns, HIDDEN)) : n_columns;
    }

  private:
    static constexpr uint16_t HIDDEN = 0xfc00; // minus infinity

    const ggml_tensor *keys, *mask, *column_cells;
    const int64_t *    own_cells;
    int                slice_tokens, n_columns;
    int32_t *          candidate;

    const int32_t * cells_of(int token) const {
        return column_cells ? row<int32_t>(column_cells, slice_of(token)) : nullptr;
    }

    int list(int token, int32_t * to) {
        if (!mask) {
            std::iota(to, to + n_columns, 0);
            return n_columns;
        }
        const uint16_t * entries = mask_row(token);
        const int32_t *  listed  = cells_of(token);

        int count = 0, biases = 0;
        for (int i = 0; i < n_columns; ++i) {
            to[count] = i;
            count += (entries[i] != HIDDEN) & (!listed || listed[i] >= 0);
        }
        for (int i = 0; i < n_columns; ++i) {
            biases |= entries[i] == HIDDEN ? 0 : entries[i] & 0x7fff;
        }
        has_bias |= biases != 0;
        if (own_cells) {
            start_at_oldest(token, to, count);
        }
        return count;
    }

    // A window's cache is a ring whose size follows the batch's, so the order of its cells would change the bits.
    // The newest cell that a token sees is its own, or without causal masking that of its slice's last token.
    void start_at_oldest(int token, int32_t * list, int count) const {
        const int32_t * listed = cells_of(token);
        const int       slice  = slice_of(token);
        const int64_t   start  = int64_t((keys->view_offs + (listed ? 0 : slice * keys->nb[3])) / keys->nb[1]);

        const std::reverse_iterator<int32_t *> last(list + count), first(list);
        for (const int owner : {(slice + 1) * slice_tokens - 1, token}) {
            const auto is_own = [&](int32_t i) { return (listed ? listed[i] : i) == own_cells[owner] - start; };
            if (const auto newest = std::find_if(last, first, is_own); newest != first) {
                std::rotate(list, newest.base(), list + count);
                return;
            }
        }
    }
};

} // namespace fv
