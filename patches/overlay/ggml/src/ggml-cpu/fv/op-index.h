// An ordinary model's head through its code index: estimate every logit, then compute those that can matter.
// A token's key is its estimate plus a generous allowance for error, and tokens are computed in order of key.
#pragma once

#include "head-rows.h"

#include <array>
#include <cfloat>
#include <functional>
#include <numeric>

namespace fv {

inline const ggml_fv_index_job & job_of(const ggml_tensor * node) {
    return *static_cast<const ggml_fv_index_job *>(ggml_fv_get_params(node).job);
}

struct head_rows_op : own_op {
    static constexpr int TASK_ROWS = 256;

    const head_rows head;

    head_rows_op(const ggml_tensor * node, scratch & memory) : own_op(node), head(*job_of(node).index, 1, memory) {}

    void run(team & threads, const fv_kernels &) const {
        const int count = int(out->ne[0]);
        head.set_hidden_state(0, row(out->src[0]));
        threads.share(ceil_div(count, TASK_ROWS), [&](int task) {
            const int first = task * TASK_ROWS;
            head.multiply(0, row<int32_t>(out->src[1]) + first, std::min(TASK_ROWS, count - first), row(out) + first);
        });
    }
};

// The result does not depend on the number of threads, or on the other hidden states of the batch.
class indexed_head_op : own_op {
  public:
    indexed_head_op(const ggml_tensor * node, scratch & memory)
        : own_op(node), job(job_of(node)), index(*job.index), head(index, n_tokens, memory),
          padded_width(GGML_PAD(index.width, FV_HALF_MULTIPLE)), padded_vocab(GGML_PAD(index.n_vocab, FV_GROUP_TOKENS)),
          n_samples(padded_vocab / SAMPLE_EVERY), n_parts(ceil_div(padded_vocab, PART_TOKENS)),
          map(fv_find_format(FV_F16), padded_width, index.map, padded_width * sizeof(uint16_t)),
          map_rows(memory, n_tokens, map.row_bytes), centred(memory.own<uint8_t>(n_tokens * map.input_bytes)),
          queries(memory.own<fv_code_query>(n_tokens)), ordered(memory.own<float>(n_samples)),
          bars(memory.own<bar>(n_tokens)), mapped(memory.shared<float>(size_t(n_tokens) * index.bits)),
          keys(memory.shared<float>(size_t(n_tokens) * padded_vocab)),
          likeness(memory.shared<float>(size_t(n_tokens) * padded_vocab)),
          samples(memory.shared<float>(size_t(n_tokens) * n_samples)),
          leads(memory.shared<lead>(size_t(n_tokens) * n_parts * ROUNDS)),
          errors(memory.shared<misses>(size_t(n_tokens) * n_parts * ROUNDS)) {}

    void run(team & threads, const fv_kernels & kernels) const {
        map_states(threads);
        threads.barrier();
        estimate(threads, kernels);
        threads.barrier();
        // The first round shows how large a logit has to be to matter, and how far off this hidden state's estimates
        // are. The second takes all that might matter, and a third the tokens like those that were most underestimated.
        for (int t = 0; t < n_tokens; ++t) {
            bars[t] = first_bar(t);
        }
        compute_round(threads, kernels, LEADERS);
        for (int t = 0; t < n_tokens; ++t) {
            bars[t] = second_bar(t, bars[t]);
        }
        compute_round(threads, kernels, CANDIDATES);
        if (find_neighbours(threads, kernels)) {
            compute_round(threads, kernels, NEIGHBOURS);
        }
        for (int t = threads.thread; t < n_tokens; t += threads.size) {
            record(t);
        }
    }

  private:
    // In spreads, the standard deviations of the estimates' errors. Real errors have heavy tails.
    static constexpr float REACH = 3.0f; // from an estimate to its key
    static constexpr float LIFT  = 0.4f; // added to an estimate that stays, which gives the tail its true mass
    static constexpr float DOUBT = 1.5f; // from the last key computed to the logit that is trusted
    static constexpr float USUAL = 1.2f; // the first round's RMS error; past it, the reach grows in proportion

    // A hidden state can favour a direction that the codes miss, and then a family of like tokens is underestimated
    // together, as the ways to close a string are in source code. The few worst errors point to the others.
    static constexpr float SURPRISE        = 5.5f;
    static constexpr int   WORST_KEPT      = 4;
    static constexpr int   MOST_NEIGHBOURS = 1024;

    static constexpr int MOST_ROWS_DIVISOR = 3;     // of the vocabulary; scattered rows cost more than their share
    static constexpr int MOST_ROWS         = 32768; // only nonsense leaves much weight beyond so many

    static constexpr int MAP_ROWS     = 32;
    static constexpr int TILE_TOKENS  = 256; // their codes stay in the first-level cache for a whole batch
    static constexpr int PART_TOKENS  = 4096;
    static constexpr int SAMPLE_EVERY = 64; // a sample of the keys places a bar well enough

    enum round { LEADERS, CANDIDATES, NEIGHBOURS, ROUNDS };

    struct bar {
        float low, high; // keys in [low, high) are computed
        float lowest;
        float margin; // that this hidden state's errors add to every key
        bool  is_surprised;
        float like; // the least likeness of a neighbour
    };

    struct misses {
        float errors  = 0; // squared
        float spreads = 0;

        std::array<std::pair<float, int>, WORST_KEPT> worst = {}; // spreads and token, in falling order

        void note(std::pair<float, int> miss) {
            if (!(worst.back() < miss)) {
                return;
            }
            worst.back() = miss;
            for (int i = WORST_KEPT - 1; i > 0 && worst[i] > worst[i - 1]; --i) {
                std::swap(worst[i], worst[i - 1]);
            }
        }

        void add(const misses & other) {
            errors += other.errors;
            spreads += other.spreads;
            std::for_each(other.worst.begin(), other.worst.end(), [&](auto miss) { note(miss); });
        }
    };

    // The best of some exact logits, and the sum of exp(logit - best).
    struct lead {
        float logit = -INFINITY;
        int   token = 0;
        float mass  = 0;

        void add(const lead & other) {
            if (other.logit > logit) {
                *this = {other.logit, other.token, other.mass + mass * std::exp(logit - other.logit)};
            } else if (other.logit > -INFINITY) {
                mass += other.mass * std::exp(other.logit - logit);
            }
        }
    };

    const ggml_fv_index_job & job;
    const ggml_fv_index &     index;
    const head_rows           head;
    const int                 padded_width, padded_vocab, n_samples, n_parts;

    const matrix     map;
    const multiplier map_rows;

    uint8_t *       centred;
    fv_code_query * queries;
    float *         ordered;
    bar *           bars;
    float *         mapped;
    float *         keys;
    float *         likeness; // of each code to those of the worst errors
    float *         samples;
    lead *          leads;  // [hidden state][round][part]
    misses *        errors; // likewise

    const float * hidden_state(int t) const { return row(out->src[1], t); }
    float *       centred_state(int t) const { return reinterpret_cast<float *>(centred + t * map.input_bytes); }

    void map_states(team & threads) const {
        for (int t = 0; t < n_tokens; ++t) {
            float * end = std::transform(hidden_state(t), hidden_state(t) + index.width, index.mean_state,
                                         centred_state(t), std::minus<float>());
            std::fill_n(end, padded_width - index.width, 0.0f);
            head.set_hidden_state(t, hidden_state(t));
        }
        threads.share(ceil_div(index.bits, MAP_ROWS), [&](int task) {
            const int first = task * MAP_ROWS;
            map_rows.consecutive(map, first, std::min(MAP_ROWS, index.bits - first), centred, n_tokens, mapped + first,
                                 index.bits);
        });
    }

    void estimate(team & threads, const fv_kernels & kernels) const {
        float offsets[GGML_FV_MAX_INDEXED_ROWS];
        for (int t = 0; t < n_tokens; ++t) {
            fv_prepare_code_query(mapped + t * index.bits, index.bits, 0, queries + t);
            queries[t].step *= index.query_scale;
            offsets[t] = std::inner_product(index.mean_row, index.mean_row + index.width, centred_state(t), 0.f);
        }
        threads.share(ceil_div(padded_vocab, TILE_TOKENS), [&](int tile) {
            for (int t = 0; t < n_tokens; ++t) {
                estimate_tile(kernels, t, tile * TILE_TOKENS, offsets[t]);
            }
        });
    }

    void multiply_codes(const fv_kernels & kernels, int t, int first, float * to) const {
        kernels.code_logits(index.codes + size_t(first) * (index.bits / 8),
                            std::min(TILE_TOKENS, padded_vocab - first) / FV_GROUP_TOKENS, index.bits / 8, queries + t,
                            nullptr, 0, to);
    }

    void estimate_tile(const fv_kernels & kernels, int t, int first, float offset) const {
        const int count = std::min(TILE_TOKENS, padded_vocab - first), real = std::min(count, index.n_vocab - first);
        float *   tile_keys = keys + size_t(t) * padded_vocab + first;

        alignas(FV_LINE) float values[TILE_TOKENS];
        multiply_codes(kernels, t, first, values);
        const fv_estimate_terms terms = {
            index.prior + first, index.scale + first, index.spread + first, offset, LIFT, REACH};
        kernels.index_estimates(&terms, count, values, tile_keys);
        std::copy_n(values, real, row(out, t) + first);

        if (const float * bias = job.finish.bias) {
            std::transform(tile_keys, tile_keys + real, bias + first, tile_keys, std::plus<float>());
        }
        pad_and_sample(t, first, tile_keys);
        put_seen_first(job.rows[t], first, real, tile_keys);
    }

    static void put_seen_first(const ggml_fv_index_row & own, int first, int count, float * tile_keys) {
        if (!own.seen) {
            return;
        }
        const auto is_before = [&](const ggml_fv_seen_token & each) { return each.token < first; };
        for (auto each = std::partition_point(own.seen->begin(), own.seen->end(), is_before);
             each != own.seen->end() && each->token < first + count; ++each) {
            if (each->position <= own.position) {
                tile_keys[each->token - first] = FLT_MAX;
            }
        }
    }

    void pad_and_sample(int t, int first, float * tile) const {
        const int count = std::min(TILE_TOKENS, padded_vocab - first);
        std::fill(tile + std::min(count, index.n_vocab - first), tile + count, NAN); // which lies between no two bars
        for (int at = 0; at < count; at += SAMPLE_EVERY) {
            const int   sample = (first + at) / SAMPLE_EVERY;
            const float key    = tile[at + (uint32_t(sample) * 0x9e3779b9u >> 16) % SAMPLE_EVERY];

            samples[size_t(t) * n_samples + sample] = std::isnan(key) ? -INFINITY : key;
        }
    }

    bar first_bar(int t) const {
        const int fewest = std::min(index.fewest_rows / SAMPLE_EVERY, n_samples - 1);
        const int most   = std::max(std::min(n_samples / MOST_ROWS_DIVISOR, MOST_ROWS / SAMPLE_EVERY), fewest);
        std::copy_n(samples + size_t(t) * n_samples, n_samples, ordered);
        std::nth_element(ordered, ordered + most, ordered + n_samples, std::greater<float>());
        std::nth_element(ordered, ordered + fewest, ordered + most, std::greater<float>());
        return {ordered[fewest], INFINITY, ordered[most], 0, false, 0};
    }

    bar second_bar(int t, const bar & first) const {
        const misses missed = total(errors, t, 1);
        const lead   best   = total(leads, t, 1);
        const float  excess = std::sqrt(missed.errors / missed.spreads) - USUAL;
        const float  margin = excess > 0 ? excess * REACH * index.typical_spread : 0;
        const float  wanted = best.logit + std::log(best.mass * GGML_FV_LEAST_PROBABILITY);
        float        low = first.lowest, high = first.low;
        for (int halving = 0; halving < 16; ++halving) {
            const float middle                                             = (low + high) / 2;
            (job.finish.after_bias(middle + margin) < wanted ? low : high) = middle;
        }
        return {high, first.low, first.lowest, margin, false, 0};
    }

    bool find_neighbours(team & threads, const fv_kernels & kernels) const {
        for (int t = 0; t < n_tokens; ++t) {
            const auto worst     = total(errors, t, NEIGHBOURS).worst;
            bars[t].is_surprised = worst[0].first > SURPRISE;
            if (bars[t].is_surprised) {
                float sum[FV_MAX_CODE_BITS] = {}, signs[FV_MAX_CODE_BITS];
                for (const auto & miss : worst) {
                    fv_expand_code(index.codes, index.bits, miss.second, signs);
                    std::transform(signs, signs + index.bits, sum, sum, std::plus<float>());
                }
                fv_prepare_code_query(sum, index.bits, 0, queries + t);
            }
        }
        if (std::none_of(bars, bars + n_tokens, [](const bar & each) { return each.is_surprised; })) {
            return false;
        }
        const auto each_surprised = [&](auto use) {
            for (int t = 0; t < n_tokens; ++t) {
                if (bars[t].is_surprised) {
                    use(t);
                }
            }
        };
        threads.share(ceil_div(padded_vocab, TILE_TOKENS), [&](int tile) {
            const int first = tile * TILE_TOKENS;
            each_surprised([&](int t) {
                float * to = likeness + size_t(t) * padded_vocab + first;
                multiply_codes(kernels, t, first, to);
                pad_and_sample(t, first, to);
            });
        });
        threads.barrier();
        const int rank = std::min(MOST_NEIGHBOURS, index.fewest_rows / 4) / SAMPLE_EVERY;
        each_surprised([&](int t) {
            std::copy_n(samples + size_t(t) * n_samples, n_samples, ordered);
            std::nth_element(ordered, ordered + std::min(rank, n_samples - 1), ordered + n_samples,
                             std::greater<float>());
            bars[t].like = ordered[std::min(rank, n_samples - 1)];
        });
        return true;
    }

    int select(const fv_kernels & kernels, round which, int t, int first, int32_t * tokens) const {
        const bar &  at     = bars[t];
        const size_t own    = size_t(t) * padded_vocab;
        const int    length = std::min(PART_TOKENS, padded_vocab - first);
        if (which != NEIGHBOURS) {
            return at.low < at.high ? kernels.index_select(keys + own, first, length, at.low, at.high, tokens) : 0;
        }
        const int count =
            at.is_surprised ? kernels.index_select(likeness + own, first, length, at.like, INFINITY, tokens) : 0;
        const auto is_done = [&](int32_t token) { return keys[own + token] >= at.low; };
        return int(std::remove_if(tokens, tokens + count, is_done) - tokens);
    }

    void compute_round(team & threads, const fv_kernels & kernels, round which) const {
        threads.share(n_parts, [&](int task) {
            // Common tokens have low ids, so each thread's range takes parts from both ends.
            const int part = task % 2 ? n_parts - 1 - task / 2 : task / 2;
            for (int t = 0; t < n_tokens; ++t) {
                int32_t   tokens[PART_TOKENS];
                float     exact[PART_TOKENS];
                const int count = select(kernels, which, t, part * PART_TOKENS, tokens);
                for (int i = 0; i < count; ++i) {
                    fetch(row(out, t) + tokens[i], 1);
                    fetch(index.spread + tokens[i], 1);
                }
                head.multiply(t, tokens, count, exact);

                lead   best;
                misses missed;
                for (int i = 0; i < count; ++i) {
                    float &     value  = row(out, t)[tokens[i]];
                    const float spread = ggml_fp16_to_fp32(index.spread[tokens[i]]);
                    const float error  = exact[i] - (value - LIFT * spread);
                    missed.errors += error * error;
                    missed.spreads += spread * spread;
                    missed.note({error / std::max(spread, index.typical_spread), tokens[i]});
                    value = exact[i];
                    best.add({job.finish.logit(value, tokens[i]), tokens[i], 1});
                }
                leads[(t * ROUNDS + which) * n_parts + part]  = best;
                errors[(t * ROUNDS + which) * n_parts + part] = missed;
            }
        });
        threads.barrier();
    }

    template <class T> T total(const T * parts, int t, int rounds) const {
        T sum;
        std::for_each_n(parts + t * ROUNDS * n_parts, rounds * n_parts, [&](const T & part) { sum.add(part); });
        return sum;
    }

    void record(int t) const {
        ggml_fv_index_row & kept = job.rows[t];
        kept.has_estimates       = true;
        kept.leader              = total(leads, t, bars[t].is_surprised ? ROUNDS : NEIGHBOURS).token;
        kept.trusted             = job.finish.after_bias(bars[t].low + bars[t].margin + DOUBT * index.typical_spread);
        kept.hidden_state.assign(hidden_state(t), hidden_state(t) + index.width);
    }
};

} // namespace fv
