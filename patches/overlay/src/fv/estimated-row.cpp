#include "estimated-row.h"

#include "ggml-cpp.h"
#include "ggml-fv.h"

#include <functional>
#include <numeric>
#include <queue>

namespace {

// How far an estimate may be too low, in spreads, when a caller needs the order of unlikely tokens.
constexpr float FARTHEST_MISS = 5;

std::vector<float> multiply_rows(ggml_backend_t cpu, const ggml_fv_index_job & job, std::vector<float> & hidden_state,
                                 std::vector<llama_token> & tokens) {
    const ggml_context_ptr ctx(ggml_init({3 * ggml_tensor_overhead() + ggml_graph_overhead_custom(4, false), nullptr,
                                          /*no_alloc =*/true}));

    std::vector<float> outputs(tokens.size());
    const auto         over = [&](auto & values, ggml_type type) {
        ggml_tensor * tensor = ggml_new_tensor_1d(ctx.get(), type, values.size());
        tensor->data         = values.data();
        return tensor;
    };
    ggml_tensor * node = over(outputs, GGML_TYPE_F32);
    node->src[0]       = over(hidden_state, GGML_TYPE_F32);
    node->src[1]       = over(tokens, GGML_TYPE_I32);
    ggml_fv_set_op(node, GGML_FV_HEAD_ROWS, &job);

    ggml_cgraph * graph = ggml_new_graph_custom(ctx.get(), 4, false);
    ggml_build_forward_expand(graph, node);
    // An abort is noticed only after a node, so the one node is whole even then.
    const ggml_status status = ggml_backend_graph_compute(cpu, graph);
    GGML_ASSERT(status == GGML_STATUS_SUCCESS || status == GGML_STATUS_ABORTED);
    return outputs;
}

} // namespace

void fv_estimated_row::make_exact(std::vector<llama_token> tokens) const {
    const auto is_unknown = [&](llama_token token) { return token < 0 || token >= job.index->n_vocab; };
    tokens.erase(std::remove_if(tokens.begin(), tokens.end(), is_unknown), tokens.end());
    if (tokens.empty()) {
        return;
    }
    const std::vector<float> outputs = multiply_rows(cpu, job, kept.hidden_state, tokens);
    for (size_t i = 0; i < tokens.size(); ++i) {
        logits[tokens[i]] = job.finish.logit(outputs[i], tokens[i]);
    }
}

void fv_estimated_row::complete() const {
    std::vector<llama_token> all(job.index->n_vocab);
    std::iota(all.begin(), all.end(), 0);
    make_exact(std::move(all));
    kept.has_estimates = false;
}

void fv_estimated_row::prepare_for_sampler(llama_sampler_reach reach) const {
    const size_t n_ranks = reach.min_keep;
    if (reach.any_token || n_ranks > FV_SURE_RANKS) {
        return complete();
    }
    std::sort(reach.lowered.begin(), reach.lowered.end());
    reach.lowered.erase(std::unique(reach.lowered.begin(), reach.lowered.end()), reach.lowered.end());
    if (!keeps_a_trusted_leader(reach.lowered)) {
        return complete();
    }
    make_exact(std::move(reach.raised));
    // With many tokens lowered, the sampler looks further down than the index did.
    const bool lowers_many = reach.lowered.size() > FV_SURE_RANKS;
    if (lowers_many || n_ranks > 1) {
        secure_leaders(reach.lowered, std::max<size_t>({n_ranks, size_t(reach.top_k), 1}), lowers_many && !reach.top_k);
    }
}

// Whether a token that nothing lowers stands clear of every estimate.
bool fv_estimated_row::keeps_a_trusted_leader(const std::vector<llama_token> & lowered) const {
    const auto is_lowered = [&](llama_token token) {
        return std::binary_search(lowered.begin(), lowered.end(), token);
    };
    if (!is_lowered(kept.leader)) {
        return true;
    }
    for (llama_token token = 0; token < job.index->n_vocab; ++token) {
        if (logits[token] > kept.trusted && !is_lowered(token)) {
            return true;
        }
    }
    return false;
}

// Among the tokens that are not lowered: the logit at that rank, or that of the least probability if that is lower.
float fv_estimated_row::lowest_that_matters(const std::vector<bool> & is_lowered, size_t n_ranks,
                                            bool by_probability) const {
    std::priority_queue<float, std::vector<float>, std::greater<float>> best(std::greater<float>(),
                                                                             std::vector<float>(n_ranks, -INFINITY));
    float                                                               leader = -INFINITY;
    for (llama_token token = 0; token < job.index->n_vocab; ++token) {
        if (logits[token] > best.top() && !is_lowered[token]) {
            leader = std::max(leader, logits[token]);
            best.pop();
            best.push(logits[token]);
        }
    }
    return by_probability ? std::min(best.top(), leader + std::log(GGML_FV_LEAST_PROBABILITY)) : best.top();
}

// Computes every token that could be among them. Exact logits may lower the bar, so it repeats until they do not.
void fv_estimated_row::secure_leaders(const std::vector<llama_token> & lowered, size_t n_ranks,
                                      bool by_probability) const {
    const ggml_fv_index & index = *job.index;

    std::vector<bool> is_lowered(index.n_vocab), is_exact(index.n_vocab);
    for (const llama_token token : lowered) {
        if (token >= 0 && token < index.n_vocab) {
            is_lowered[token] = true;
        }
    }
    const float farthest = FARTHEST_MISS * job.finish.steepest_slope();
    for (float bar = INFINITY, lowest; (lowest = lowest_that_matters(is_lowered, n_ranks, by_probability)) < bar;) {
        bar = lowest;

        std::vector<llama_token> doubtful;
        for (llama_token token = 0; token < index.n_vocab; ++token) {
            // Only a token within the widest spread of the bar is worth a look at its own.
            const float gap = bar - logits[token];
            if (gap <= farthest * index.widest_spread && logits[token] <= kept.trusted && !is_exact[token] &&
                gap <= farthest * std::max(ggml_fp16_to_fp32(index.spread[token]), index.typical_spread)) {
                is_exact[token] = true;
                doubtful.push_back(token);
            }
        }
        make_exact(std::move(doubtful));
    }
}
