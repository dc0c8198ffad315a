// An attention mask as a bit for each entry, with where each token's cells begin and end. Its size does not follow the
// number of threads.
#pragma once

#include "op.h"

#include <bitset>

namespace fv {

inline int count_bits(uint64_t word) {
    return int(std::bitset<64>(word).count());
}

// The lowest so many, for any number.
inline uint64_t low_bits(int count) {
    return count >= 64 ? ~uint64_t(0) : (uint64_t(1) << std::max(count, 0)) - 1;
}

inline int lowest_bit(uint64_t word) {
    return count_bits((word & (0 - word)) - 1);
}

class mask_bits {
  public:
    struct token_view {
        int  count;
        int  oldest; // columns
        int  newest;
        bool has_bias; // some entry is neither 0 nor minus infinity
    };

    const int n_columns;

    mask_bits(const attention_step & step, scratch & memory)
        : n_columns(int(step.node->src[5] ? step.node->src[5]->ne[0] : step.node->src[1]->ne[1])),
          keys(step.node->src[1]), mask(step.node->src[3]), column_cells(step.node->src[5]), own_cells(step.own_cells),
          slice_tokens(int(step.node->src[0]->ne[1])), n_tokens(slice_tokens * int(step.node->src[0]->ne[3])),
          n_words(n_columns / 64 + 2), is_shared(int64_t(n_tokens) * n_columns > MOST_PRIVATE_ENTRIES),
          words(memory.shared_if<uint64_t>(is_shared, size_t(n_tokens) * n_words)),
          views(memory.shared_if<token_view>(is_shared, n_tokens)) {}

    // Each thread reads a small mask for itself, which saves a barrier.
    void read(team & threads) const {
        if (is_shared) {
            share_rows(threads, n_tokens, [&](int token) { read_row(token); });
            return threads.barrier();
        }
        for (int token = 0; token < n_tokens; ++token) {
            read_row(token);
        }
    }

    const token_view & view(int token) const { return views[token]; }

    // llama.cpp cuts a batch into equal slices, each with its own cache stream or its own list of cells.
    int slice_of(int token) const { return token / slice_tokens; }
    int slice_end(int token) const { return (slice_of(token) + 1) * slice_tokens; }

    const uint16_t * entries(int token) const {
        return row<uint16_t>(mask, token % slice_tokens, 0, slice_of(token) % mask->ne[3]);
    }

    // Null if each column is the cell of that number.
    const int32_t * cells_of(int token) const {
        return column_cells ? row<int32_t>(column_cells, slice_of(token)) : nullptr;
    }

    // The bits of 64 columns from that one, with zeros past the last.
    uint64_t bits_at(int token, int column) const {
        const uint64_t * two = words + size_t(token) * n_words + column / 64;
        return two[0] >> column % 64 | two[1] << 1 << (63 - column % 64);
    }

  private:
    static constexpr uint16_t HIDDEN               = 0xfc00; // minus infinity
    static constexpr int      MOST_PRIVATE_ENTRIES = 32768;

    const ggml_tensor *keys, *mask, *column_cells, *own_cells;
    const int          slice_tokens, n_tokens, n_words;
    const bool         is_shared;

    uint64_t *   words;
    token_view * views;

    static uint64_t read_word(const uint16_t * entries, int count, bool & has_bias) {
        uint16_t any = 0, any_seen = 0;
        for (int i = 0; i < count; ++i) {
            any |= entries[i];
            any_seen |= entries[i] ^ HIDDEN;
        }
        if (!any || !any_seen) {
            return any ? 0 : low_bits(count);
        }
        uint64_t word = 0;
        for (int i = 0; i < count; ++i) {
            word |= uint64_t(entries[i] != HIDDEN) << i;
            has_bias |= (entries[i] != HIDDEN) & ((entries[i] & 0x7fff) != 0);
        }
        return word;
    }

    static uint64_t listed_word(const int32_t * cells, int count) {
        uint64_t word = low_bits(count);
        if (std::accumulate(cells, cells + count, 0, [](int32_t all, int32_t cell) { return all | cell; }) < 0) {
            for (int i = 0; i < count; ++i) {
                word ^= uint64_t(cells[i] < 0) << i;
            }
        }
        return word;
    }

    void read_row(int token) const {
        const uint16_t * own_entries = mask ? entries(token) : nullptr;
        const int32_t *  listed      = mask ? cells_of(token) : nullptr;

        token_view seen = {};
        for (int i = 0; i < n_words; ++i) {
            const int first = std::min(64 * i, n_columns), count = std::min(64, n_columns - first);

            uint64_t word = mask ? read_word(own_entries + first, count, seen.has_bias) : low_bits(count);
            word &= listed && word ? listed_word(listed + first, count) : word;
            seen.count += count_bits(words[size_t(token) * n_words + i] = word);
        }
        if (seen.count > 0) {
            seen.newest = newest_column(token);
            seen.oldest = next_column(token, seen.newest + 1);
        }
        views[token] = seen;
    }

    // Going round past the last.
    int next_column(int token, int column) const {
        for (;; column = column >= n_columns ? 0 : std::min(column + 64, n_columns)) {
            if (const uint64_t word = bits_at(token, column)) {
                return column + lowest_bit(word);
            }
        }
    }

    // The last column that the token sees and that `accepts` does, or -1.
    template <class F> int last_column(int token, F accepts) const {
        for (int column = n_columns - 1; column >= 0; --column) {
            const uint64_t word = words[size_t(token) * n_words + column / 64];
            if (!word) {
                column -= column % 64;
            } else if (word >> column % 64 & 1 && accepts(column)) {
                return column;
            }
        }
        return -1;
    }

    int column_of(int token, int64_t cell) const {
        if (const int32_t * listed = cells_of(token)) {
            return last_column(token, [&](int column) { return listed[column] == cell; });
        }
        return cell >= 0 && cell < n_columns && bits_at(token, int(cell)) & 1 ? int(cell) : -1;
    }

    // A window's cache is a ring whose size follows the batch's, so the order of its cells would change the bits.
    // The newest cell that a token sees is its own, or without causal masking that of its slice's last token.
    int newest_column(int token) const {
        if (mask && own_cells) {
            const int64_t start = (keys->view_offs + (column_cells ? 0 : slice_of(token) * keys->nb[3])) / keys->nb[1];
            for (const int owner : {slice_end(token) - 1, token}) {
                if (const int column = column_of(token, row<int64_t>(own_cells)[owner] - start); column >= 0) {
                    return column;
                }
            }
        }
        return last_column(token, [](int) { return true; });
    }
};

} // namespace fv
