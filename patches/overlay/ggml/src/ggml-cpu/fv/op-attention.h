// Attention over llama.cpp's half-precision cache.
//
// Only the cells that a token can see are read, once for up to four query heads. Values are summed in parts
// that depend only on the number of cells, so the result depends on neither the batch nor the thread count.
#pragma once

#include "op.h"

#include <functional>
#include <iterator>

namespace fv {

struct attend_op : op {
    static constexpr int      MIN_CELLS  = 12;     // scored in one task of a split bundle; a multiple of every tile
    static constexpr int      MIN_SLICE  = 32;     // output values mixed in one such task: a line of the cache
    static constexpr int      FIRST_ROWS = 16;     // fetched before a kernel starts on its own prefetching
    static constexpr uint16_t HIDDEN     = 0xfc00; // minus infinity in the mask

    const ggml_tensor *q, *keys, *values, *mask, *column_cells, *wanted, *own_cells;

    const int  head_size;
    const int  heads_per_kv;
    const int  bundles_per_kv; // a bundle is the query heads of one token that share one read of K and V
    const int  n_bundles;      // per token
    const int  n_columns;
    const bool split; // too few bundles to go round, so the threads share each one

    int32_t * cells;
    int *     n_cells;
    float *   scores;
    float *   weights;
    float *   partial; // sums of the parts after the first

    attend_op(const ggml_tensor * node, scratch & memory)
        : op(node), q(node->src[0]), keys(node->src[1]), values(node->src[2]), mask(node->src[3]),
          column_cells(node->src[4]), wanted(node->src[5]), own_cells(node->src[6]), head_size(int(keys->ne[0])),
          heads_per_kv(int(q->ne[0] / head_size / keys->ne[1])), bundles_per_kv(ceil_div(heads_per_kv, FV_QUERIES)),
          n_bundles(bundles_per_kv * int(keys->ne[1])), n_columns(int(mask->ne[0])),
          split(n_tokens * n_bundles < 2 * memory.n_threads) {
        const size_t lists = split ? n_tokens : 1;

        cells   = memory.shared_if<int32_t>(shares_lists(), lists * n_columns);
        n_cells = memory.shared_if<int>(shares_lists(), lists);
        scores  = memory.shared<float>(split ? lists * n_bundles * n_columns * FV_QUERIES : 0);
        weights = memory.own<float>(size_t(n_columns) * FV_QUERIES);
        partial = split ? memory.shared<float>(lists * n_bundles * (count_parts(n_columns) - 1) * bundle_size())
                        : memory.own<float>(bundle_size());
    }

    void run(team & threads, const fv_kernels & kernels) const {
        if (split) {
            run_split(threads, kernels);
            return;
        }
        int listed = -1;
        threads.share(n_tokens * n_bundles, [&](int task) {
            if (task / n_bundles != listed) {
                listed   = task / n_bundles;
                *n_cells = list_cells(listed, cells);
            }
            score(kernels, task, cells, *n_cells, weights);
            kernels.softmax(weights, *n_cells, params.scales[0], weights);
            for (int part = 0; part < count_parts(*n_cells); ++part) {
                mix(kernels, task, values_of(task, cells, *n_cells, part), cells, part ? partial : nullptr);
                if (part) {
                    add_part(task, partial, 0, head_size);
                }
            }
        });
    }

  private:
    // For a single token each thread makes its own list, which saves a barrier.
    bool shares_lists() const { return split && n_tokens > 1; }

    size_t bundle_size() const { return size_t(FV_QUERIES) * head_size; }

    // Threads take parts before they take slices: reading half of each row costs as much as reading all of it.
    static int count_parts(int count) { return count < 96 ? 1 : count < 384 ? 2 : count < 2048 ? 4 : 16; }

    const int32_t * list_of(int bundle) const { return cells + size_t(bundle / n_bundles) * n_columns; }
    int             count_of(int bundle) const { return n_cells[bundle / n_bundles]; }
    float *         scores_of(int bundle) const { return scores + size_t(bundle) * n_columns * FV_QUERIES; }

    float * partial_of(int bundle, int part) const {
        return part ? partial + (bundle * (count_parts(n_columns) - 1) + part - 1) * bundle_size() : nullptr;
    }

    static void fetch_first(const fv_half_rows & rows) {
        for (int r = 0; r < std::min(FIRST_ROWS, rows.count); ++r) {
            fetch(rows.base + rows.index[r] * rows.stride, rows.length * sizeof(uint16_t));
        }
    }

    void run_split(team & threads, const fv_kernels & kernels) const {
        const auto list = [&](int t) { n_cells[t] = list_cells(t, cells + size_t(t) * n_columns); };
        if (shares_lists()) {
            threads.share(n_tokens, list);
            threads.barrier();
        } else {
            list(0);
        }
        const int most = *std::max_element(n_cells, n_cells + n_tokens), total = n_tokens * n_bundles;
        score_split(threads, kernels, most);

        const int parts  = count_parts(most);
        const int slice  = ceil_div(ceil_div(head_size, ceil_div(threads.size, total * parts)), MIN_SLICE) * MIN_SLICE;
        const int slices = ceil_div(head_size, slice), n_tasks = total * parts * slices;

        const auto with_task = [&](int task, auto use) {
            const int bundle = task / slices / parts, part = task / slices % parts, first = task % slices * slice;
            if (task < n_tasks && part < count_parts(count_of(bundle))) {
                fv_half_rows rows = values_of(bundle, list_of(bundle), count_of(bundle), part);
                rows.base += first;
                rows.length = std::min(slice, head_size - first);
                use(bundle, part, first, rows);
            }
        };
        with_task(threads.first_task(n_tasks, threads.thread), [](int, int, int, auto & rows) { fetch_first(rows); });
        threads.barrier();

        int weighed = -1;
        threads.share(n_tasks, [&](int task) {
            with_task(task, [&](int bundle, int part, int first, const fv_half_rows & rows) {
                if (std::exchange(weighed, bundle) != bundle) {
                    kernels.softmax(scores_of(bundle), count_of(bundle), params.scales[0], weights);
                }
                mix(kernels, bundle, rows, list_of(bundle), partial_of(bundle, part), first);
            });
        });
        if (parts > 1) {
            threads.barrier();
            add_split(threads);
        }
    }

    // Long tasks, since each starts with nothing prefetched.
    void score_split(team & threads, const fv_kernels & kernels, int most) const {
        const int task_cells = MIN_CELLS * std::max(1, ceil_div(most, MIN_CELLS * threads.size));
        const int chunks     = ceil_div(most, task_cells);
        threads.share(n_tokens * n_bundles * chunks, [&](int task) {
            const int bundle = task / chunks, first = task % chunks * task_cells;
            const int count = std::min(task_cells, count_of(bundle) - first);
            if (count > 0) {
                fetch_first(rows_of(keys, heads_of(bundle), list_of(bundle) + first, count));
                score(kernels, bundle, list_of(bundle) + first, count, scores_of(bundle) + first * FV_QUERIES);
            }
        });
    }

    void add_split(team & threads) const {
        const int length = ceil_div(ceil_div(head_size, threads.size), FV_HALF_MULTIPLE) * FV_HALF_MULTIPLE;
        const int pieces = ceil_div(head_size, length);
        threads.share_lightly(n_tokens * n_bundles * pieces, [&](int task) {
            const int bundle = task / pieces, first = task % pieces * length;
            for (int part = 1; part < count_parts(count_of(bundle)); ++part) {
                add_part(bundle, partial_of(bundle, part), first, std::min(length, head_size - first));
            }
        });
    }

    int source_token(int t) const { return wanted ? row<int32_t>(wanted)[t] : t; }

    // llama.cpp cuts a batch into equal slices, each with its own cache stream or its own list of cells.
    int slice_of(int token) const { return token / int(mask->ne[1]); }

    size_t stream_of(int token) const { return column_cells ? 0 : slice_of(token); }

    int list_cells(int t, int32_t * list) const {
        const int        token   = source_token(t);
        const uint16_t * hidden  = row<uint16_t>(mask, token);
        const int32_t *  columns = column_cells ? row<int32_t>(column_cells, slice_of(token)) : nullptr;

        int count = 0;
        for (int i = 0; i < n_columns; ++i) {
            list[count] = columns ? columns[i] : i;
            count += hidden[i] != HIDDEN;
        }
        // A window's cache is a ring whose size follows the batch's, so the list starts at the oldest cell.
        const auto own =
            std::find(std::make_reverse_iterator(list + count), std::make_reverse_iterator(list), own_cell(token));
        std::rotate(list, own.base(), list + count);
        return count;
    }

    // `own_cells` count through the whole cache, and a list from the start of its stream.
    int64_t own_cell(int token) const {
        const size_t start = keys->view_offs + stream_of(token) * keys->nb[3];
        return row<int64_t>(own_cells)[token] - int64_t(start / keys->nb[2]);
    }

    struct heads {
        int t;
        int kv_head;
        int at; // offset of the first query head in a row of q
        int count;
    };

    heads heads_of(int bundle) const {
        const int kv_head = bundle % n_bundles / bundles_per_kv, first = bundle % bundles_per_kv * FV_QUERIES;
        return {bundle / n_bundles, kv_head, (kv_head * heads_per_kv + first) * head_size,
                std::min(FV_QUERIES, heads_per_kv - first)};
    }

    fv_half_rows rows_of(const ggml_tensor * cache, const heads & h, const int32_t * list, int count) const {
        const size_t stream = stream_of(source_token(h.t));
        return {row<uint16_t>(cache, h.kv_head) + stream * cache->nb[3] / sizeof(uint16_t),
                cache->nb[2] / sizeof(uint16_t), list, count, head_size};
    }

    void score(const fv_kernels & kernels, int bundle, const int32_t * list, int count, float * to) const {
        const heads        h    = heads_of(bundle);
        const fv_half_rows rows = rows_of(keys, h, list, count);
        kernels.half_dot(&rows, row(q, source_token(h.t)) + h.at, head_size, h.count, to);
    }

    fv_half_rows values_of(int bundle, const int32_t * list, int count, int part) const {
        const auto start = [&](int of) { return int(int64_t(count) * of / count_parts(count)); };
        return rows_of(values, heads_of(bundle), list + start(part), start(part + 1) - start(part));
    }

    // Into `to`, or if that is null the output. `rows` start at value `first`, and are some of those in `list`.
    void mix(const fv_kernels & kernels, int bundle, const fv_half_rows & rows, const int32_t * list, float * to,
             int first = 0) const {
        const heads h = heads_of(bundle);
        kernels.half_mix(&rows, weights + (rows.index - list) * FV_QUERIES, h.count,
                         (to ? to : row(out, h.t) + h.at) + first, head_size);
    }

    void add_part(int bundle, const float * sums, int first, int length) const {
        const heads h = heads_of(bundle);
        for (int at = first; at < h.count * head_size; at += head_size) {
            float * y = row(out, h.t) + h.at + at;
            std::transform(y, y + length, sums + at, y, std::plus<float>());
        }
    }
};

} // namespace fv
