// Attention over llama.cpp's half-precision cache.
//
// Only the cells that a token can see are read, once for up to four query heads. Every sum runs in cell order
// whatever the split, so the result depends on neither the batch nor the thread count.
#pragma once

#include "op.h"

namespace fv {

struct rotate_store_op : op {
    enum { Q, K, V, Q_GAIN, K_GAIN, TURNS, K_CACHE, V_CACHE, K_CELLS, V_CELLS };

    const int head_size;
    float *   head;

    rotate_store_op(const ggml_tensor * node, scratch & memory)
        : op(node), head_size(int(node->src[TURNS]->ne[0])), head(memory.own<float>(head_size)) {}

    void run(team & threads, const fv_kernels & kernels) const {
        const ggml_tensor * const * src = out->src;
        share_tokens(threads, [&](int t) {
            const auto turn = [&](int source, int gain, int at, float * to) {
                const float * from = row(src[source], t) + at;
                if (src[gain]) {
                    kernels.rms_norm(from, row(src[gain]), nullptr, params.eps, head_size, head);
                }
                kernels.rotate(src[gain] ? head : from, row(src[TURNS], t), head_size, to);
            };
            const auto cell = [&](int cache, int cells) {
                return row<uint16_t>(src[cache], row<int64_t>(src[cells])[t]);
            };
            for (int at = 0; at < src[Q]->ne[0]; at += head_size) {
                turn(Q, Q_GAIN, at, row(out, t) + at);
            }
            for (int at = 0; at < src[K]->ne[0]; at += head_size) {
                turn(K, K_GAIN, at, head);
                kernels.to_half(head, head_size, cell(K_CACHE, K_CELLS) + at);
            }
            kernels.to_half(row(src[V], t), int(src[V]->ne[0]), cell(V_CACHE, V_CELLS));
        });
    }
};

struct attend_op : op {
    static constexpr int      MIN_CELLS = 12;     // scored in one task of a split bundle; a multiple of every tile
    static constexpr int      MIN_SLICE = 32;     // output values mixed in one such task: a line of the cache
    static constexpr uint16_t HIDDEN    = 0xfc00; // minus infinity in the mask

    const ggml_tensor *q, *keys, *values, *mask, *column_cells, *wanted;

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

    attend_op(const ggml_tensor * node, scratch & memory)
        : op(node), q(node->src[0]), keys(node->src[1]), values(node->src[2]), mask(node->src[3]),
          column_cells(node->src[4]), wanted(node->src[5]), head_size(int(keys->ne[0])),
          heads_per_kv(int(q->ne[0] / head_size / keys->ne[1])), bundles_per_kv(ceil_div(heads_per_kv, FV_QUERIES)),
          n_bundles(bundles_per_kv * int(keys->ne[1])), n_columns(int(mask->ne[0])),
          split(n_tokens * n_bundles < 2 * memory.n_threads) {
        const size_t lists = split ? n_tokens : 1;

        cells   = shares_lists() ? memory.shared<int32_t>(lists * n_columns) : memory.own<int32_t>(n_columns);
        n_cells = shares_lists() ? memory.shared<int>(lists) : memory.own<int>(1);
        scores  = memory.shared<float>(split ? lists * n_bundles * n_columns * FV_QUERIES : 0);
        weights = memory.own<float>(size_t(n_columns) * FV_QUERIES);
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
            mix(kernels, task, cells, *n_cells, weights, 0, head_size);
        });
    }

  private:
    // For a single token each thread makes its own list, which saves a barrier.
    bool shares_lists() const { return split && n_tokens > 1; }

    void run_split(team & threads, const fv_kernels & kernels) const {
        const auto list = [&](int t) { n_cells[t] = list_cells(t, cells + size_t(t) * n_columns); };
        if (shares_lists()) {
            threads.share(n_tokens, list);
            threads.barrier();
        } else {
            list(0);
        }
        const int  most      = *std::max_element(n_cells, n_cells + n_tokens);
        const auto scores_of = [&](int bundle) { return scores + size_t(bundle) * n_columns * FV_QUERIES; };

        // Long tasks, since each starts with nothing prefetched.
        const int total      = n_tokens * n_bundles,
                  task_cells = MIN_CELLS * std::max(1, ceil_div(most, MIN_CELLS * threads.size)),
                  chunks     = ceil_div(most, task_cells);
        threads.share(total * chunks, [&](int task) {
            const int bundle = task / chunks, t = bundle / n_bundles, first = task % chunks * task_cells;
            if (first < n_cells[t]) {
                score(kernels, bundle, cells + t * n_columns + first, std::min(task_cells, n_cells[t] - first),
                      scores_of(bundle) + first * FV_QUERIES);
            }
        });
        threads.barrier();

        const int slice  = ceil_div(ceil_div(head_size, ceil_div(threads.size, total)), MIN_SLICE) * MIN_SLICE;
        const int slices = ceil_div(head_size, slice);
        threads.share(total * slices, [&](int task) {
            const int bundle = task / slices, t = bundle / n_bundles, first = task % slices * slice;
            mix(kernels, bundle, cells + t * n_columns, n_cells[t], scores_of(bundle), first,
                std::min(slice, head_size - first));
        });
    }

    int source_token(int t) const { return wanted ? row<int32_t>(wanted)[t] : t; }

    // llama.cpp cuts a batch into equal slices, each with its own cache stream or its own list of cells.
    int slice_of(int token) const { return token / int(mask->ne[1]); }

    int list_cells(int t, int32_t * list) const {
        const int        token   = source_token(t);
        const uint16_t * hidden  = row<uint16_t>(mask, token);
        const int32_t *  columns = column_cells ? row<int32_t>(column_cells, slice_of(token)) : nullptr;

        int count = 0;
        for (int i = 0; i < n_columns; ++i) {
            list[count] = columns ? columns[i] : i;
            count += hidden[i] != HIDDEN;
        }
        return count;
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
        const size_t stream = column_cells ? 0 : slice_of(source_token(h.t));
        return {row<uint16_t>(cache, h.kv_head) + stream * cache->nb[3] / sizeof(uint16_t),
                cache->nb[2] / sizeof(uint16_t), list, count, head_size};
    }

    void score(const fv_kernels & kernels, int bundle, const int32_t * list, int count, float * to) const {
        const heads        h    = heads_of(bundle);
        const fv_half_rows rows = rows_of(keys, h, list, count);
        kernels.half_dot(&rows, row(q, source_token(h.t)) + h.at, head_size, h.count, to);
    }

    void mix(const fv_kernels & kernels, int bundle, const int32_t * list, int count, const float * from, int first,
             int length) const {
        const heads  h    = heads_of(bundle);
        fv_half_rows rows = rows_of(values, h, list, count);
        rows.base += first;
        rows.length = length;
        kernels.softmax(from, count, params.scales[0], weights);
        kernels.half_mix(&rows, weights, h.count, row(out, h.t) + h.at + first, head_size);
    }
};

} // namespace fv
