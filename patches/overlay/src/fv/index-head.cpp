#include "index-head.h"

#include "index-file.h"
#include "index-graph.h"
#include "llama-context.h"
#include "llama-fv.h"
#include "llama-impl.h"
#include "llama-model.h"

#include <numeric>

namespace {

bool has_control_vector(const llama_adapter_cvec & cvec, int n_layers) {
    for (int layer = 0; layer < n_layers; ++layer) {
        if (cvec.tensor_for(layer)) {
            return true;
        }
    }
    return false;
}

// Backend samplers run inside the graph, before any estimate can be replaced.
bool any_reorders(const std::map<llama_seq_id, llama_sampler *> & samplers) {
    return std::any_of(samplers.begin(), samplers.end(), [](const auto & entry) {
        const fv_sampler_reach reach = fv_reach_of(entry.second);
        return reach.any_token || !reach.raised.empty() || !reach.lowered.empty();
    });
}

std::vector<float> multiply_rows(ggml_backend_t cpu, const ggml_fv_index_job & job, std::vector<float> & hidden_state,
                                 std::vector<llama_token> & tokens) {
    const ggml_context_ptr ctx(ggml_init({3 * ggml_tensor_overhead() + ggml_graph_overhead_custom(4, false), nullptr,
                                          /*no_alloc =*/true}));

    std::vector<float> outputs(tokens.size());
    ggml_tensor *      sources[] = {ggml_new_tensor_1d(ctx.get(), GGML_TYPE_F32, hidden_state.size()),
                                    ggml_new_tensor_1d(ctx.get(), GGML_TYPE_I32, tokens.size())};
    ggml_tensor *      node =
        ggml_fv_new_op(ctx.get(), ggml_fv_job_params(GGML_FV_HEAD_ROWS, &job), tokens.size(), 1, sources, 2);
    sources[0]->data = hidden_state.data();
    sources[1]->data = tokens.data();
    node->data       = outputs.data();

    ggml_cgraph * graph = ggml_new_graph_custom(ctx.get(), 4, false);
    ggml_build_forward_expand(graph, node);
    // An abort is noticed only after a node, so the one node is whole even then.
    const ggml_status status = ggml_backend_graph_compute(cpu, graph);
    GGML_ASSERT(status == GGML_STATUS_SUCCESS || status == GGML_STATUS_ABORTED);
    return outputs;
}

// Whether a token that nothing lowers stands clear of every estimate.
bool keeps_a_trusted_leader(const ggml_fv_index_row & row, const float * logits, int n_vocab,
                            std::vector<llama_token> & lowered) {
    if (std::find(lowered.begin(), lowered.end(), row.leader) == lowered.end()) {
        return true;
    }
    std::sort(lowered.begin(), lowered.end());
    for (llama_token token = 0; token < n_vocab; ++token) {
        if (logits[token] > row.trusted && !std::binary_search(lowered.begin(), lowered.end(), token)) {
            return true;
        }
    }
    return false;
}

} // namespace

// Keeps a graph from being reused under the other decision, and gives each piece of a batch its own rows.
struct fv_index_head::graph_input : llm_graph_input_i {
    fv_index_head & head;
    const bool      was_wanted;
    const int       n_rows;

    graph_input(fv_index_head & head, int n_rows) : head(head), was_wanted(head.is_wanted), n_rows(n_rows) {}

    bool can_reuse(const llm_graph_params &) override { return was_wanted == head.is_wanted; }

    void set_input(const llama_ubatch *) override {
        if (was_wanted) {
            GGML_ASSERT(head.rows_taken + n_rows <= GGML_FV_MAX_INDEXED_ROWS);
            head.job.rows = head.rows.data() + head.rows_taken;
            head.rows_taken += n_rows;
        }
    }
};

fv_index_head::fv_index_head(const llama_model & model, ggml_backend_t cpu)
    : model(model), index(*model.code_index), cpu(cpu) {
    job.index = &index.tables;
}

void fv_index_head::use_plain_head(const std::string & reason) {
    is_wanted = false;
    if (reasons_given.insert(reason).second) {
        LLAMA_LOG_ERROR("code index: running the plain head, because %s\n", reason.c_str());
    }
}

void fv_index_head::begin_batch(int n_outputs, const llama_cparams & cparams, const llama_adapter_loras & loras,
                                const llama_adapter_cvec &                      cvec,
                                const std::map<llama_seq_id, llama_sampler *> & samplers) {
    for (ggml_fv_index_row & row : rows) {
        row.has_estimates = false;
    }
    rows_taken = 0;
    is_wanted  = n_outputs <= GGML_FV_MAX_INDEXED_ROWS && !cparams.embeddings && cparams.causal_attn &&
                 cparams.ctx_type == LLAMA_CONTEXT_TYPE_DEFAULT;
    if (is_wanted && !loras.empty()) {
        use_plain_head("a LoRA adapter is applied");
    } else if (is_wanted && has_control_vector(cvec, int(model.layers.size()))) {
        use_plain_head("a control vector is applied");
    } else if (is_wanted && any_reorders(samplers)) {
        use_plain_head("a backend sampler could promote a token that was only estimated");
    }
}

void fv_index_head::edit_graph(const llm_graph_params & params) {
    ggml_tensor * logits = params.res->get_logits();
    const int     n_rows = params.gtype == LLM_GRAPH_TYPE_ENCODER || !logits ? 0 : int(params.n_outputs);
    if (is_wanted && n_rows > 0 && !fv_index_the_head(logits, index.head_name, n_rows, job)) {
        use_plain_head("this architecture rearranges its logits");
    }
    params.res->add_input(std::make_unique<graph_input>(*this, n_rows));
}

void fv_index_head::swap_rows(size_t first, size_t second) {
    if (std::max(first, second) < size_t(rows_taken)) {
        std::swap(rows[first], rows[second]);
    }
}

ggml_fv_index_row * fv_index_head::estimates_in(size_t row) {
    return row < size_t(rows_taken) && rows[row].has_estimates ? &rows[row] : nullptr;
}

void fv_index_head::make_exact(fv_estimated_row row, std::vector<llama_token> tokens) {
    const auto is_unknown = [&](llama_token token) { return token < 0 || token >= index.tables.n_vocab; };
    tokens.erase(std::remove_if(tokens.begin(), tokens.end(), is_unknown), tokens.end());
    if (tokens.empty()) {
        return;
    }
    const std::lock_guard<std::mutex> lock(computing);
    const std::vector<float>          outputs = multiply_rows(cpu, job, row.kept->hidden_state, tokens);
    for (size_t i = 0; i < tokens.size(); ++i) {
        row.logits[tokens[i]] = job.finish.logit(outputs[i], tokens[i]);
    }
}

void fv_index_head::prepare_for_sampler(fv_estimated_row row, fv_sampler_reach reach) {
    const int n_vocab = index.tables.n_vocab;
    if (!reach.any_token && keeps_a_trusted_leader(*row.kept, row.logits, n_vocab, reach.lowered)) {
        return make_exact(row, std::move(reach.raised));
    }
    std::vector<llama_token> all(n_vocab);
    std::iota(all.begin(), all.end(), 0);
    make_exact(row, std::move(all));
    row.kept->has_estimates = false;
}

static fv_estimated_row estimated_row(llama_context * ctx, int32_t output) {
    // This also puts the rows in order. It gives other memory if a backend sampler has narrowed the row down.
    float * logits = ctx->get_index_head() ? llama_get_logits_ith(ctx, output) : nullptr;
    if (!logits || logits != ctx->get_logits_ith(output)) {
        return {};
    }
    return {logits,
            ctx->get_index_head()->estimates_in((logits - ctx->get_logits()) / ctx->get_model().vocab.n_tokens())};
}

bool llama_fv_has_estimates(llama_context * ctx, int32_t i) {
    return estimated_row(ctx, i).kept != nullptr;
}

void llama_fv_exact_logits(llama_context * ctx, int32_t i, const llama_token * tokens, size_t count) {
    if (const fv_estimated_row row = estimated_row(ctx, i); row.kept) {
        ctx->get_index_head()->make_exact(row, {tokens, tokens + count});
    }
}

void llama_fv_settle_logits(llama_context * ctx, int32_t i, const llama_sampler * sampler, int32_t n_shown) {
    if (const fv_estimated_row row = estimated_row(ctx, i); row.kept) {
        fv_sampler_reach reach = fv_reach_of(sampler);
        reach.any_token |= n_shown > 128;
        ctx->get_index_head()->prepare_for_sampler(row, std::move(reach));
    }
}
