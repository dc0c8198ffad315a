// A model's head through its code index: estimate every logit, then compute those that can matter.
// A token's key is its estimate plus a generous allowance for error, and tokens are computed in order of key.
#pragma once

#include "code-queries.h"
#include "frozen-rows.h"
#include "head-rows.h"
#include "index-tally.h"
#include "token-keys.h"

#include <cfloat>

namespace fv {

// The result does not depend on the number of threads, or on the other hidden states of the batch.
template <> class operation<indexed_head_step> {
  public:
    operation(const indexed_head_step & step, scratch & memory)
        : out(step.node), job(*step.job), index(*job.index), n_states(int(out->ne[1])),
          queries(index, step.map_kernels, n_states, memory), keys(index.n_vocab, n_states, memory),
          likeness(index.n_vocab, n_states, memory), n_parts(ceil_div(keys.padded_vocab, PART_TOKENS)),
          bars(memory.own<bar>(n_states)), worst_codes(memory.own<fv_code_query>(n_states)),
          leads(memory.shared<lead>(size_t(n_states) * n_parts * ROUNDS)),
          errors(memory.shared<misses>(size_t(n_states) * n_parts * ROUNDS)),
          scans(memory.shared<float>(index.residuals ? size_t(n_states) * keys.padded_vocab : 0)) {
        if (index.residuals) {
            frozen.emplace(*index.residuals, step.head_kernels, n_states, memory);
        } else {
            head.emplace(step, n_states, memory);
        }
    }

    const char * name() const { return "index"; }

    // The first round shows how large a logit has to be to matter, and how far off this hidden state's estimates are.
    // The second takes all that might matter, and a third the tokens like those that were most underestimated.
    void run(team & threads, const fv_kernels & kernels) const {
        queries.prepare(threads, kernels, n_states, [&](int t) { return hidden_state(t); });
        if (frozen) {
            frozen->take_queries(queries, n_states);
        } else {
            each_state([&](int t) { head->set_hidden_state(t, hidden_state(t)); });
        }
        each_tile(threads, [&](int t, int first, int count) { estimate(kernels, t, first, count); });

        each_state([&](int t) { bars[t] = first_bar(t); });
        compute_round(threads, kernels, LEADERS);
        each_state([&](int t) { bars[t] = second_bar(t, bars[t]); });
        compute_round(threads, kernels, CANDIDATES);
        if (find_neighbours(threads, kernels)) {
            compute_round(threads, kernels, NEIGHBOURS);
        }
        threads.share_lightly(n_states, [&](int t) { record(t); });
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
    static constexpr int   MOST_NEIGHBOURS = 1024;

    static constexpr int MOST_ROWS_DIVISOR = 3;     // of the vocabulary; scattered rows cost more than their share
    static constexpr int MOST_ROWS         = 32768; // only nonsense leaves much weight beyond so many

    static constexpr int TILE_TOKENS = 256; // their codes stay in the first-level cache for a whole batch
    static constexpr int PART_TOKENS = 4096;

    enum round { LEADERS, CANDIDATES, NEIGHBOURS, ROUNDS };

    struct bar {
        float low, high; // keys in [low, high) are computed
        float lowest;
        float margin; // that this hidden state's errors add to every key
        bool  is_surprised;
        float like; // the least likeness of a neighbour
    };

    const ggml_tensor *       out;
    const ggml_fv_index_job & job;
    const ggml_fv_index &     index;
    const int                 n_states;

    const code_queries queries;
    const token_keys   keys;
    const token_keys   likeness; // of each code to those of the worst errors
    const int          n_parts;

    bar *           bars;
    fv_code_query * worst_codes;
    lead *          leads;  // [hidden state][round][part]
    misses *        errors; // likewise
    float *         scans;  // each code's product, which a frozen head needs again

    std::optional<head_rows>   head; // one of these
    std::optional<frozen_rows> frozen;

    const float * hidden_state(int t) const { return row(out->src[1], t); }

    template <class F> void each_state(F use) const {
        for (int t = 0; t < n_states; ++t) {
            use(t);
        }
    }

    // Calls use(hidden state, first token, count) over the padded vocabulary, and waits for the other threads.
    template <class F> void each_tile(team & threads, F use) const {
        threads.share(ceil_div(keys.padded_vocab, TILE_TOKENS), [&](int tile) {
            const int first = tile * TILE_TOKENS;
            each_state([&](int t) { use(t, first, std::min(TILE_TOKENS, keys.padded_vocab - first)); });
        });
        threads.barrier();
    }

    void estimate(const fv_kernels & kernels, int t, int first, int count) const {
        const int real      = std::min(count, index.n_vocab - first);
        float *   tile_keys = keys.of(t) + first;

        alignas(FV_LINE) float values[TILE_TOKENS];
        multiply_codes(kernels, index, queries.query(t), first, count, values);
        if (frozen) {
            std::copy_n(values, count, scans + size_t(t) * keys.padded_vocab + first);
        }
        const fv_estimate_terms terms = {
            index.prior + first, index.scale + first, index.spread + first, queries.offset(t), LIFT, REACH};
        kernels.index_estimates(&terms, count, values, tile_keys);
        std::copy_n(values, real, row(out, t) + first);

        if (const float * bias = job.finish.bias) {
            std::transform(tile_keys, tile_keys + real, bias + first, tile_keys, std::plus<float>());
        }
        keys.pad_and_sample(t, first, count);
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

    bar first_bar(int t) const {
        const auto [low, lowest] =
            keys.reached_by(t, index.fewest_rows, std::min(keys.padded_vocab / MOST_ROWS_DIVISOR, MOST_ROWS));
        return {low, INFINITY, lowest, 0, false, 0};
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

    // Whether an estimate was far too low. If so, the codes of the worst few are summed into a query.
    bool is_surprised(int t) const {
        const auto worst = total(errors, t, NEIGHBOURS).worst;
        if (!(worst[0].first > SURPRISE)) {
            return false;
        }
        float sum[FV_MAX_CODE_BITS] = {}, signs[FV_MAX_CODE_BITS];
        for (const auto & miss : worst) {
            fv_expand_code(index.codes, index.bits, miss.second, 1, signs);
            std::transform(signs, signs + index.bits, sum, sum, std::plus<float>());
        }
        fv_prepare_code_query(sum, index.bits, 0, worst_codes + t);
        return true;
    }

    bool find_neighbours(team & threads, const fv_kernels & kernels) const {
        each_state([&](int t) { bars[t].is_surprised = is_surprised(t); });
        if (std::none_of(bars, bars + n_states, [](const bar & each) { return each.is_surprised; })) {
            return false;
        }
        each_tile(threads, [&](int t, int first, int count) {
            if (bars[t].is_surprised) {
                multiply_codes(kernels, index, worst_codes[t], first, count, likeness.of(t) + first);
                likeness.pad_and_sample(t, first, count);
            }
        });
        const int wanted = std::min(MOST_NEIGHBOURS, index.fewest_rows / 4);
        each_state(
            [&](int t) { bars[t].like = bars[t].is_surprised ? likeness.reached_by(t, wanted, wanted).first : 0; });
        return true;
    }

    int select(const fv_kernels & kernels, round which, int t, int first, int32_t * tokens) const {
        const bar & at     = bars[t];
        const int   length = std::min(PART_TOKENS, keys.padded_vocab - first);
        if (which != NEIGHBOURS) {
            return at.low < at.high ? kernels.index_select(keys.of(t), first, length, at.low, at.high, tokens) : 0;
        }
        const int count =
            at.is_surprised ? kernels.index_select(likeness.of(t), first, length, at.like, INFINITY, tokens) : 0;
        const auto is_done = [&](int32_t token) { return keys.of(t)[token] >= at.low; };
        return int(std::remove_if(tokens, tokens + count, is_done) - tokens);
    }

    void compute_round(team & threads, const fv_kernels & kernels, round which) const {
        threads.share(n_parts, [&](int task) {
            // Common tokens have low ids, so each thread's range takes parts from both ends.
            const int part = task % 2 ? n_parts - 1 - task / 2 : task / 2;
            each_state([&](int t) { compute_part(kernels, which, t, part); });
        });
        threads.barrier();
    }

    void compute_part(const fv_kernels & kernels, round which, int t, int part) const {
        int32_t   tokens[PART_TOKENS];
        float     exact[PART_TOKENS];
        const int count = select(kernels, which, t, part * PART_TOKENS, tokens);
        for (int i = 0; i < count; ++i) {
            fetch(row(out, t) + tokens[i], 1);
            fetch(index.spread + tokens[i], 1);
            if (frozen) {
                fetch(scans + size_t(t) * keys.padded_vocab + tokens[i], 1);
            }
        }
        if (frozen) {
            const auto scan_of = [&](int token) { return scans[size_t(t) * keys.padded_vocab + token]; };
            frozen->listed(kernels, queries, t, tokens, count, scan_of, exact);
        } else {
            head->multiply(t, tokens, count, exact);
        }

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
