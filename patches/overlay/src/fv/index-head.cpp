#include "index-head.h"

#include "design.h"
#include "index-file.h"
#include "index-graph.h"
#include "llama-batch.h"
#include "llama-context.h"
#include "llama-fv.h"
#include "llama-impl.h"
#include "llama-model.h"
#include "logits-in-place.h"
#include "products.h"

#include <numeric>

namespace {

// Our layers round a little differently from ggml's, as ggml's own do between batch sizes. So they read prompts, and
// each generated token keeps ggml's bits.
constexpr uint32_t FEWEST_FUSED_TOKENS = 64;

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

std::vector<float> multiply_rows(ggml_backend_t cpu, const ggml_fv_index_job & job, std::vector<float> & state,
                                 std::vector<llama_token> & tokens) {
    const ggml_context_ptr ctx(ggml_init({3 * ggml_tensor_overhead() + ggml_graph_overhead_custom(4, false), nullptr,
                                          /*no_alloc =*/true}));

    std::vector<float> products(tokens.size());
    ggml_tensor *      sources[] = {ggml_new_tensor_1d(ctx.get(), GGML_TYPE_F32, state.size()),
                                    ggml_new_tensor_1d(ctx.get(), GGML_TYPE_I32, tokens.size())};
    ggml_tensor *      node =
        ggml_fv_new_op(ctx.get(), ggml_fv_job_params(GGML_FV_HEAD_ROWS, &job), tokens.size(), 1, sources, 2);
    sources[0]->data = state.data();
    sources[1]->data = tokens.data();
    node->data       = products.data();

    ggml_cgraph * graph = ggml_new_graph_custom(ctx.get(), 4, false);
    ggml_build_forward_expand(graph, node);
    // An abort is noticed only after a node, so the one node is whole even then.
    const ggml_status status = ggml_backend_graph_compute(cpu, graph);
    GGML_ASSERT(status == GGML_STATUS_SUCCESS || status == GGML_STATUS_ABORTED);
    return products;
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

void fv_index_head::stand_aside(const std::string & reason) {
    is_wanted = false;
    if (reasons_given.insert(reason).second) {
        LLAMA_LOG_ERROR("code index: running the plain head, because %s\n", reason.c_str());
    }
}

void fv_index_head::begin_batch(llama_context & ctx, int n_outputs) {
    if (!ctx.model.code_index) {
        return;
    }
    if (!ctx.index_head) {
        ctx.index_head            = std::make_shared<fv_index_head>();
        ctx.index_head->job.index = &ctx.model.code_index->tables;
    }
    fv_index_head & head = *ctx.index_head;
    for (ggml_fv_index_row & row : head.rows) {
        row.has_estimates = false;
    }
    head.rows_taken = 0;
    head.is_wanted  = n_outputs <= GGML_FV_MAX_INDEXED_ROWS && !ctx.cparams.embeddings && ctx.cparams.causal_attn &&
                      ctx.cparams.ctx_type == LLAMA_CONTEXT_TYPE_DEFAULT;
    if (head.is_wanted && !ctx.loras->empty()) {
        head.stand_aside("a LoRA adapter is applied");
    } else if (head.is_wanted && has_control_vector(*ctx.cvec, int(ctx.model.layers.size()))) {
        head.stand_aside("a control vector is applied");
    } else if (head.is_wanted && any_reorders(ctx.sampling.samplers)) {
        head.stand_aside("a backend sampler could promote a token that was only estimated");
    }
}

ggml_cgraph * fv_index_head::build_graph(llama_context & ctx, const llm_graph_params & params) {
    const bool may_fuse = ctx.index_head && ctx.index_head->is_wanted &&
                          params.ubatch.n_tokens >= FEWEST_FUSED_TOKENS && params.gtype == LLM_GRAPH_TYPE_DEFAULT &&
                          !ctx.cparams.cb_eval;
    if (const fv_design * design = may_fuse ? fv_design_of_ordinary(ctx.model) : nullptr) {
        const auto graph = fv_build_graph(*design, params);
        graph->build_logits();
        graph->build_sampling();
        params.res->set_outputs(params);
    } else if (!ctx.model.build_graph(params)) {
        return nullptr;
    }
    attach(ctx, params);
    place_logits(ctx, params);
    return params.res->get_gf();
}

void fv_index_head::attach(llama_context & ctx, const llm_graph_params & params) {
    // Without an index, a model that stock can run keeps stock's graph.
    bool takes_products = ctx.model.arch == LLM_ARCH_FV;
    if (ctx.index_head) {
        fv_index_head & head   = *ctx.index_head;
        ggml_tensor *   logits = params.res->get_logits();
        const int       n_rows = params.gtype == LLM_GRAPH_TYPE_ENCODER || !logits ? 0 : int(params.n_outputs);
        if (head.is_wanted) {
            if (n_rows == 0 || fv_index_the_head(logits, ctx.model.code_index->head_name, n_rows, head.job)) {
                takes_products = true;
            } else {
                head.stand_aside("this architecture rearranges its logits");
            }
        }
        params.res->add_input(std::make_unique<graph_input>(head, n_rows));
    }
    if (takes_products && !ctx.cparams.cb_eval) { // whoever watches the graph expects ggml's own nodes
        fv_take_over_products(params.res->get_gf(), /*exactly =*/ctx.model.arch != LLM_ARCH_FV);
    }
}

void fv_index_head::place_logits(llama_context & ctx, const llm_graph_params & params) {
    ggml_tensor * logits = params.res->get_logits();
    // A backend sampler reads the logits through views, which would not follow them.
    if (!logits || !ggml_fv_is_op(logits) || !params.samplers.empty()) {
        return;
    }
    params.res->add_input(std::make_unique<fv_logits_in_place>(logits, [&ctx, logits] {
        const bool has_all_rows = logits->ne[1] == ctx.balloc->get_n_outputs();
        return has_all_rows && size_t(ggml_nelements(logits)) <= ctx.logits.size ? ctx.logits.data : nullptr;
    }));
}

void fv_index_head::swap_rows(llama_context & ctx, size_t first, size_t second) {
    if (ctx.index_head && std::max(first, second) < size_t(ctx.index_head->rows_taken)) {
        std::swap(ctx.index_head->rows[first], ctx.index_head->rows[second]);
    }
}

ggml_fv_index_row * fv_index_head::estimated_row(llama_context & ctx, int32_t output) {
    if (!ctx.index_head || ctx.index_head->rows_taken == 0) {
        return nullptr;
    }
    // This also puts the rows in order. It gives other memory if a backend sampler has narrowed the row down.
    const float * logits = llama_get_logits_ith(&ctx, output);
    if (!logits || logits != ctx.get_logits_ith(output)) {
        return nullptr;
    }
    ggml_fv_index_row & row = ctx.index_head->rows.at((logits - ctx.logits.data) / ctx.index_head->job.index->n_vocab);
    return row.has_estimates ? &row : nullptr;
}

void fv_index_head::make_exact(llama_context & ctx, int32_t output, std::vector<llama_token> tokens) {
    ggml_fv_index_row * row = estimated_row(ctx, output);
    if (!row) {
        return;
    }
    fv_index_head & head       = *ctx.index_head;
    const auto      is_unknown = [&](llama_token token) { return token < 0 || token >= head.job.index->n_vocab; };
    tokens.erase(std::remove_if(tokens.begin(), tokens.end(), is_unknown), tokens.end());
    if (tokens.empty()) {
        return;
    }
    const std::lock_guard<std::mutex> lock(head.computing);
    const std::vector<float>          products = multiply_rows(ctx.backend_cpu, head.job, row->state, tokens);
    float *                           logits   = ctx.get_logits_ith(output);
    for (size_t i = 0; i < tokens.size(); ++i) {
        logits[tokens[i]] = head.job.finish.logit(products[i], tokens[i]);
    }
}

void fv_index_head::settle(llama_context & ctx, int32_t output, fv_sampler_reach reach) {
    ggml_fv_index_row & row     = *estimated_row(ctx, output);
    const int           n_vocab = ctx.index_head->job.index->n_vocab;
    if (!reach.any_token && keeps_a_trusted_leader(row, ctx.get_logits_ith(output), n_vocab, reach.lowered)) {
        return make_exact(ctx, output, std::move(reach.raised));
    }
    std::vector<llama_token> all(n_vocab);
    std::iota(all.begin(), all.end(), 0);
    make_exact(ctx, output, std::move(all));
    row.has_estimates = false;
}

bool llama_fv_has_estimates(llama_context * ctx, int32_t i) {
    return fv_index_head::estimated_row(*ctx, i) != nullptr;
}

void llama_fv_exact_logits(llama_context * ctx, int32_t i, const llama_token * tokens, size_t count) {
    fv_index_head::make_exact(*ctx, i, {tokens, tokens + count});
}
