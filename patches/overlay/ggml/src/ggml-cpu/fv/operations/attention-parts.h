// Attends a run's queries to one part of their cells. A part is PART cells, counted from each token's oldest.
//
// A cell is read once for up to four queries: the heads that share a key head, and then the next tokens'.
#pragma once

#include "softmax-tree.h"
#include "visible-cells.h"

#include <climits>

namespace fv {

// Query i of a run is its token i / group, and that head of the group.
struct query_range {
    int kv_head;
    int first;
    int last;
};

class attention_parts {
  public:
    static constexpr int PART = 128;

    visible_cells seen;

    attention_parts(const ggml_tensor * node, const mask_bits & mask, int n_queries, scratch & memory)
        : seen(mask, memory), out(node), q(out->src[0]), keys(out->src[1]), values(out->src[2]), mask(mask),
          cap(op_param<float>(out, 2)), key_size(int(keys->ne[0])), value_size(int(values->ne[0])),
          n_heads(int(q->ne[2])), group(n_heads / int(keys->ne[2])), scores(memory.own<float>(SPAN * FV_QUERIES)),
          mixed(memory.own<float>(size_t(FV_QUERIES) * value_size)),
          queries(memory.own<float>(size_t(n_queries) * key_size)), copy_index(memory.own<int32_t>(SPAN)),
          copied_keys(memory.own<uint16_t>(size_t(SPAN) * key_size)),
          copied_values(memory.own<uint16_t>(size_t(SPAN) * value_size)) {}

    int token_of(int query) const { return seen.first_token + query / group; }
    int head_of(const query_range & some, int query) const { return some.kv_head * group + query % group; }

    void load_queries(const query_range & some) const {
        const float scale = op_param<float>(out, 0) / (cap != 0 ? cap : 1);
        for (int i = some.first; i < some.last; ++i) {
            const float * from = row(q, token_of(i) % q->ne[1], head_of(some, i), mask.slice_of(token_of(i)));
            std::transform(from, from + key_size, queries + i * key_size, [&](float value) { return value * scale; });
        }
    }

    // Calls use(query, result) for each query that may have this part. False if none has.
    template <class F> bool attend(const fv_kernels & kernels, const query_range & some, int part, F use) {
        const cell_range span = cells_of(some.first, some.last, part);
        if (span.is_empty()) {
            return false;
        }
        seen.list(span.first, (part + 1) * PART + SPAN);
        find_rows(kernels, some, part, span);
        for (int first = some.first; first < some.last; first += FV_QUERIES) {
            const query_range bundle = {some.kv_head, first, std::min(first + FV_QUERIES, some.last)};
            if (const cell_range cells = cells_of(bundle.first, bundle.last, part); !cells.is_empty()) {
                attend_bundle(kernels, bundle, part, span, cells, use);
            }
        }
        return true;
    }

  private:
    static constexpr int SPAN        = PART + visible_cells::MOST_TOKENS; // one part of every token of a run
    static constexpr int FEW_QUERIES = 8;  // more repay copying rows out of the cache, where they share few cache sets
    static constexpr int FIRST_ROWS  = 16; // fetched before a kernel starts on its own prefetching

    static_assert(SPAN <= FV_SOFTMAX_ROWS);

    struct cell_range {
        int first;
        int last;

        int  size() const { return last - first; }
        bool is_empty() const { return last <= first; }
    };

    const ggml_tensor *out, *q, *keys, *values;
    const mask_bits &  mask;
    const float        cap;
    const int          key_size, value_size, n_heads, group;

    float *    scores;
    float *    mixed;
    float *    queries;
    int32_t *  copy_index;
    uint16_t * copied_keys;
    uint16_t * copied_values;

    fv_half_rows key_rows, value_rows, next_keys; // of the part in hand

    cell_range cells_of(int query, int part) const {
        const int first = seen.begin[query / group] + part * PART;
        return {first, std::min(first + PART, seen.end[query / group])};
    }

    // The shortest range that holds that part of each of the queries.
    cell_range cells_of(int first_query, int last_query, int part) const {
        cell_range all = {INT_MAX, 0};
        for (int i = first_query; i < last_query; i += group - i % group) {
            if (const cell_range own = cells_of(i, part); !own.is_empty()) {
                all = {std::min(all.first, own.first), std::max(all.last, own.last)};
            }
        }
        return all;
    }

    // For a Q8_0 cache this says only where the rows lie.
    fv_half_rows rows_of(const ggml_tensor * cache, int kv_head, cell_range cells) const {
        const int stream = cache->ne[3] > 1 ? mask.slice_of(seen.first_token) : 0;
        return {row<uint16_t>(cache, 0, kv_head, stream),
                cache->nb[1] / sizeof(uint16_t),
                seen.cells(cells.first),
                cells.size(),
                int(cache->ne[0]),
                nullptr};
    }

    static void fetch_rows(const fv_half_rows & rows, int first, int count, size_t n_bytes) {
        for (int r = first; r < std::min(first + count, rows.count); ++r) {
            fetch(rows.base + rows.index[r] * rows.stride, n_bytes);
        }
    }

    fv_half_rows copy_rows(const fv_kernels & kernels, ggml_type type, const fv_half_rows & rows, uint16_t * to) const {
        const size_t n_bytes = ggml_row_size(type, rows.length);
        std::iota(copy_index, copy_index + rows.count, 0);
        fetch_rows(rows, 0, FIRST_ROWS, n_bytes);
        for (int r = 0; r < rows.count; ++r) {
            fetch_rows(rows, r + FIRST_ROWS, 1, n_bytes);
            const uint16_t * from = rows.base + rows.index[r] * rows.stride;
            if (type == GGML_TYPE_F16) {
                std::memcpy(to + r * rows.length, from, n_bytes);
            } else {
                kernels.q8_0_to_half(reinterpret_cast<const uint8_t *>(from), rows.length, to + r * rows.length);
            }
        }
        return {to, size_t(rows.length), copy_index, rows.count, rows.length, nullptr};
    }

    void find_rows(const fv_kernels & kernels, const query_range & some, int part, cell_range span) {
        key_rows   = rows_of(keys, some.kv_head, span);
        value_rows = rows_of(values, some.kv_head, span);
        if (some.last - some.first > FEW_QUERIES || keys->type != GGML_TYPE_F16 || values->type != GGML_TYPE_F16) {
            key_rows   = copy_rows(kernels, keys->type, key_rows, copied_keys);
            value_rows = copy_rows(kernels, values->type, value_rows, copied_values);
            return;
        }
        fetch_rows(key_rows, 0, FIRST_ROWS, key_size * sizeof(uint16_t));
        key_rows.next = &value_rows;

        // After a head's last part comes the next head's first.
        const cell_range later = cells_of(some.first, some.last, part + 1);
        const cell_range next  = later.is_empty() ? cells_of(some.first, some.last, 0) : later;
        if (seen.has_listed(next.first, next.last)) {
            next_keys       = rows_of(keys, std::min<int>(some.kv_head + later.is_empty(), int(keys->ne[2]) - 1), next);
            value_rows.next = &next_keys;
        }
    }

    template <class F>
    void attend_bundle(const fv_kernels & kernels, const query_range & bundle, int part, cell_range span,
                       cell_range cells, F use) const {
        const auto narrowed = [&](fv_half_rows rows) {
            rows.index += cells.first - span.first;
            rows.count = cells.size();
            return rows;
        };
        const fv_half_rows own_keys = narrowed(key_rows), own_values = narrowed(value_rows);
        const int          count = bundle.last - bundle.first;

        float peaks[FV_QUERIES], totals[FV_QUERIES];
        kernels.half_dot(&own_keys, queries + bundle.first * key_size, key_size, count, scores);
        adjust_scores(kernels, bundle, part, cells);
        kernels.exponentiate(scores, cells.size(), peaks, totals);
        kernels.half_mix(&own_values, scores, count, mixed, value_size);
        for (int i = 0; i < count; ++i) {
            use(bundle.first + i, softmax_tree::result{{peaks[i], totals[i]}, mixed + i * value_size});
        }
    }

    // Caps them, adds the mask, and hides from each query the cells that only its neighbours see.
    void adjust_scores(const fv_kernels & kernels, const query_range & bundle, int part, cell_range cells) const {
        if (cap != 0) {
            kernels.soft_cap(scores, cells.size(), cap);
        }
        for (int i = bundle.first; i < bundle.last; ++i) {
            const auto score = [&](int cell) -> float & {
                return scores[(cell - cells.first) * FV_QUERIES + i - bundle.first];
            };
            const auto hide = [&](int from, int to) {
                for (int cell = std::max(from, cells.first); cell < std::min(to, cells.last); ++cell) {
                    score(cell) = -INFINITY;
                }
            };
            const cell_range own = cells_of(i, part);
            hide(cells.first, own.first);
            hide(own.last, cells.last);
            if (seen.has_bias) {
                const uint16_t * entries = mask.entries(token_of(i));
                const float      slope   = alibi_slope(head_of(bundle, i));
                for (int cell = own.first; cell < own.last; ++cell) {
                    score(cell) = std::fma(slope, ggml_fp16_to_fp32(entries[*seen.columns(cell)]), score(cell));
                }
            }
        }
    }

    float alibi_slope(int head) const {
        const int   even_heads = 1 << std::ilogb(n_heads); // the others take the slopes in between
        const float steps      = head < even_heads ? float(head + 1) : float(head - even_heads) + 0.5f;
        return std::exp2(-op_param<float>(out, 1) * steps / float(even_heads));
    }
};

} // namespace fv
