// FLASH_ATTN_EXT over an f16 or Q8_0 cache.
//
// Only the cells that a token can see are read, once for up to four queries: the heads that share a key head, and then
// the next tokens'. A token's cells are taken in parts of one length, from its oldest, and the parts are merged in
// order. So neither the batch nor the thread count changes a bit of the result.
#pragma once

#include "visible-cells.h"

#include <climits>
#include <cmath>

namespace fv {

class attention_op {
  public:
    attention_op(const step & step, scratch & memory)
        : out(step.node), q(out->src[0]), keys(out->src[1]), values(out->src[2]), sinks(out->src[4]),
          wanted(step.fused[0]), cap(op_param<float>(out, 2)), key_size(int(keys->ne[0])),
          value_size(int(values->ne[0])), n_tokens(int(q->ne[1] * q->ne[3])), n_heads(int(q->ne[2])),
          n_kv_heads(int(keys->ne[2])), group(n_heads / n_kv_heads),
          most_tokens(std::clamp(MOST_QUERIES / group, 1, visible_cells::MOST_TOKENS)),
          block_tokens(std::min(most_tokens, std::max(FV_QUERIES, n_tokens * n_kv_heads / TASKS / memory.n_threads))),
          n_blocks(ceil_div(n_tokens, block_tokens)),
          is_split(memory.n_threads > 1 && n_blocks * n_kv_heads < TASKS * memory.n_threads), seen(step, memory) {
        const size_t n_queries = size_t(std::min(most_tokens, n_tokens)) * group;
        const size_t n_parts   = is_split ? size_t(n_tokens) * n_heads * ceil_div(seen.most_cells(), PART) : 0;

        scores        = memory.own<float>(SPAN * FV_QUERIES);
        mixed         = memory.own<float>(size_t(FV_QUERIES) * value_size);
        queries       = memory.own<float>(n_queries * key_size);
        running       = memory.own<softmax_sums>(n_queries);
        copy_index    = memory.own<int32_t>(SPAN);
        copied_keys   = memory.own<uint16_t>(size_t(SPAN) * key_size);
        copied_values = memory.own<uint16_t>(size_t(SPAN) * value_size);
        part_sums     = memory.shared<softmax_sums>(n_parts);
        part_values   = memory.shared<float>(n_parts * value_size);
    }

    void run(team & threads, const fv_kernels & kernels) const {
        std::iota(copy_index, copy_index + SPAN, 0);
        int n_parts = 1;
        for (int t = 0; is_split && t < n_tokens; ++t) {
            n_parts = std::max(n_parts, ceil_div(seen.count(t), PART));
        }
        // With too few tasks even so, a key head's queries are shared out too.
        const int n_pieces = std::clamp(threads.size / (n_blocks * n_kv_heads * n_parts), 1, group);

        threads.share(n_blocks * n_kv_heads * n_pieces * n_parts, [&](int task) {
            const int part = task % n_parts, piece = task / n_parts % n_pieces, head = task / n_parts / n_pieces;
            const int first = head / n_kv_heads * block_tokens, limit = std::min(n_tokens, first + block_tokens);
            if (!is_split && !has_wanted(first, limit)) {
                return;
            }
            for (int t = first; t < limit; t += seen.n_tokens) {
                seen.list_run(t, limit);
                const int         all  = seen.n_tokens * group;
                const query_range some = {head % n_kv_heads, all * piece / n_pieces, all * (piece + 1) / n_pieces};
                load_queries(some);
                n_parts == 1 ? attend_whole(kernels, some) : keep_part(kernels, some, part, n_parts);
            }
        });
        if (n_parts > 1) {
            threads.barrier();
            threads.share_lightly(n_tokens * n_heads, [&](int output) { merge_parts(kernels, output, n_parts); });
        }
    }

  private:
    static constexpr int PART         = 128;
    static constexpr int SPAN         = PART + visible_cells::MOST_TOKENS; // one part of every token of a run
    static constexpr int MOST_QUERIES = 128;
    static constexpr int TASKS        = 4;  // wanted for each thread
    static constexpr int FEW_QUERIES  = 8;  // more repay copying rows out of the cache, where they share few cache sets
    static constexpr int FIRST_ROWS   = 16; // fetched before a kernel starts on its own prefetching

    static_assert(SPAN <= FV_SOFTMAX_ROWS);

    // Query i of a run is its token i / group, and that head of the group.
    struct query_range {
        int kv_head;
        int first;
        int last;
    };

    struct cell_range {
        int first;
        int last;

        int  size() const { return last - first; }
        bool is_empty() const { return last <= first; }
    };

    // The largest score so far, and the sum of exp(score - peak).
    struct softmax_sums {
        float peak  = 0;
        float total = 0;
    };

    const ggml_tensor * out, *q, *keys, *values, *sinks;
    const ggml_tensor * wanted; // lists the tokens whose results are read; null for all

    const float cap;
    const int   key_size, value_size, n_tokens, n_heads, n_kv_heads, group, most_tokens, block_tokens, n_blocks;
    const bool  is_split; // there are too few heads and tokens to go round, so each part is a task

    mutable visible_cells seen;

    float *        scores;
    float *        mixed;
    float *        queries;
    softmax_sums * running;
    int32_t *      copy_index;
    uint16_t *     copied_keys;
    uint16_t *     copied_values;
    softmax_sums * part_sums;
    float *        part_values;

    bool has_wanted(int first, int limit) const {
        const auto is_here = [&](int32_t token) { return token >= first && token < limit; };
        return !wanted || std::any_of(row<int32_t>(wanted), row<int32_t>(wanted) + wanted->ne[0], is_here);
    }

    int token_of(int query) const { return seen.first_token + query / group; }
    int head_of(const query_range & some, int query) const { return some.kv_head * group + query % group; }
    int output_of(const query_range & some, int query) const {
        return token_of(query) * n_heads + head_of(some, query);
    }

    void load_queries(const query_range & some) const {
        const float scale = op_param<float>(out, 0) / (cap != 0 ? cap : 1);
        for (int i = some.first; i < some.last; ++i) {
            const float * from = row(q, token_of(i) % q->ne[1], head_of(some, i), seen.slice_of(token_of(i)));
            std::transform(from, from + key_size, queries + i * key_size, [&](float value) { return value * scale; });
        }
    }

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
        const int stream = cache->ne[3] > 1 ? seen.slice_of(seen.first_token) : 0;
        return {row<uint16_t>(cache, 0, kv_head, stream),
                cache->nb[1] / sizeof(uint16_t),
                seen.cells + cells.first,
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

    // Calls use(query, sums, values) for each query that has this part.
    template <class F> bool attend_part(const fv_kernels & kernels, const query_range & some, int part, F use) const {
        const cell_range span  = cells_of(some.first, some.last, part),
                         later = cells_of(some.first, some.last, part + 1);
        if (span.is_empty()) {
            return false;
        }
        fv_half_rows key_rows = rows_of(keys, some.kv_head, span), value_rows = rows_of(values, some.kv_head, span);
        const fv_half_rows next_keys = later.is_empty() ? rows_of(keys, std::min(some.kv_head + 1, n_kv_heads - 1),
                                                                  cells_of(some.first, some.last, 0))
                                                        : rows_of(keys, some.kv_head, later);
        if (some.last - some.first > FEW_QUERIES || keys->type != GGML_TYPE_F16 || values->type != GGML_TYPE_F16) {
            key_rows   = copy_rows(kernels, keys->type, key_rows, copied_keys);
            value_rows = copy_rows(kernels, values->type, value_rows, copied_values);
        } else {
            fetch_rows(key_rows, 0, FIRST_ROWS, key_size * sizeof(uint16_t));
            key_rows.next   = &value_rows;
            value_rows.next = &next_keys;
        }
        for (int first = some.first; first < some.last; first += FV_QUERIES) {
            const query_range bundle = {some.kv_head, first, std::min(first + FV_QUERIES, some.last)};
            const cell_range  cells  = cells_of(bundle.first, bundle.last, part);
            if (cells.is_empty()) {
                continue;
            }
            const auto narrowed = [&](fv_half_rows rows) {
                rows.index += cells.first - span.first;
                rows.count = cells.size();
                return rows;
            };
            const fv_half_rows own_keys = narrowed(key_rows), own_values = narrowed(value_rows);

            float peaks[FV_QUERIES], totals[FV_QUERIES];
            kernels.half_dot(&own_keys, queries + first * key_size, key_size, bundle.last - first, scores);
            adjust_scores(kernels, bundle, part, cells);
            kernels.exponentiate(scores, cells.size(), peaks, totals);
            kernels.half_mix(&own_values, scores, bundle.last - first, mixed, value_size);
            for (int i = 0; i < bundle.last - first; ++i) {
                use(first + i, softmax_sums{peaks[i], totals[i]}, mixed + i * value_size);
            }
        }
        return true;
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
                const uint16_t * mask  = seen.mask_row(token_of(i));
                const float      slope = alibi_slope(head_of(bundle, i));
                for (int cell = own.first; cell < own.last; ++cell) {
                    score(cell) = std::fma(slope, ggml_fp16_to_fp32(mask[seen.columns[cell]]), score(cell));
                }
            }
        }
    }

    float alibi_slope(int head) const {
        const int   even_heads = 1 << std::ilogb(n_heads); // the others take the slopes in between
        const float steps      = head < even_heads ? float(head + 1) : float(head - even_heads) + 0.5f;
        return std::exp2(-op_param<float>(out, 1) * steps / float(even_heads));
    }

    float * output(int index) const { return row(out) + size_t(index) * value_size; }

    void merge(const fv_kernels & kernels, softmax_sums & sums, float * y, softmax_sums more, const float * x) const {
        if (more.total == 0) {
            return;
        }
        if (sums.total == 0) {
            sums = more;
            std::copy_n(x, value_size, y);
            return;
        }
        const float peak = std::max(sums.peak, more.peak);
        const float kept = std::exp(sums.peak - peak), added = std::exp(more.peak - peak);
        kernels.blend(x, added, kept, value_size, y);
        sums = {peak, std::fma(sums.total, kept, more.total * added)};
    }

    // A sink takes its share of the softmax, and has no value.
    void finish(softmax_sums sums, int index) const {
        float * y = output(index);
        if (sums.total == 0) {
            std::fill_n(y, value_size, 0.0f);
            return;
        }
        const float share = 1 / (sums.total + (sinks ? std::exp(row(sinks)[index % n_heads] - sums.peak) : 0));
        std::transform(y, y + value_size, y, [&](float value) { return value * share; });
    }

    void attend_whole(const fv_kernels & kernels, const query_range & some) const {
        std::fill(running + some.first, running + some.last, softmax_sums{});
        const auto add = [&](int query, softmax_sums sums, const float * x) {
            merge(kernels, running[query], output(output_of(some, query)), sums, x);
        };
        for (int part = 0; attend_part(kernels, some, part, add);) {
            ++part;
        }
        for (int i = some.first; i < some.last; ++i) {
            finish(running[i], output_of(some, i));
        }
    }

    void keep_part(const fv_kernels & kernels, const query_range & some, int part, int n_parts) const {
        const auto place = [&](int query) { return size_t(output_of(some, query)) * n_parts + part; };
        for (int i = some.first; i < some.last; ++i) {
            part_sums[place(i)] = {};
        }
        attend_part(kernels, some, part, [&](int query, softmax_sums sums, const float * x) {
            part_sums[place(query)] = sums;
            std::copy_n(x, value_size, part_values + place(query) * value_size);
        });
    }

    void merge_parts(const fv_kernels & kernels, int index, int n_parts) const {
        softmax_sums sums;
        for (size_t place = size_t(index) * n_parts; place < size_t(index + 1) * n_parts; ++place) {
            merge(kernels, sums, output(index), part_sums[place], part_values + place * value_size);
        }
        finish(sums, index);
    }
};

} // namespace fv
