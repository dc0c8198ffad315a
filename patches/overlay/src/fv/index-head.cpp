#include "index-head.h"

#include "estimated-row.h"
#include "index-file.h"
#include "index-graph.h"
#include "llama-impl.h"
#include "llama-model.h"

namespace {

bool has_control_vector(const llama_adapter_cvec & cvec, int n_layers) {
    for (int layer = 0; layer < n_layers; ++layer) {
        if (cvec.tensor_for(layer)) {
            return true;
        }
    }
    return false;
}

llama_sampler_reach reach_of(const llama_sampler * sampler) {
    return llama_sampler_get_reach(sampler, FV_SURE_RANKS, FV_SURE_SHARE);
}

// Backend samplers run inside the graph, before any estimate can be replaced, and a caller can read what they keep.
bool any_keeps_estimates(const std::map<llama_seq_id, llama_sampler *> & samplers) {
    return std::any_of(samplers.begin(), samplers.end(), [](const auto & entry) {
        const llama_sampler_reach reach = reach_of(entry.second);
        return !reach.is_cut || reach.min_keep > 1 || !reach.raised.empty() || !reach.lowered.empty();
    });
}

} // namespace

// Keeps a graph from being reused under the other decision, and tells the head of each piece of a batch.
struct fv_index_head::graph_input : llm_graph_input_i {
    fv_index_head & head;
    const bool      was_wanted;
    const int       n_rows;

    graph_input(fv_index_head & head, int n_rows) : head(head), was_wanted(head.is_wanted), n_rows(n_rows) {}

    bool can_reuse(const llm_graph_params &) override { return was_wanted == head.is_wanted; }

    void set_input(const llama_ubatch * ubatch) override { head.begin_ubatch(*ubatch, was_wanted ? n_rows : 0); }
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
    rows_taken = 0;
    // A caller that read whole rows last time will do so again, and then the plain head is quicker.
    const bool reads_whole = n_outputs > 0 && was_read_whole.exchange(false);

    is_wanted = is_allowed && !reads_whole && n_outputs <= GGML_FV_MAX_INDEXED_ROWS && !cparams.embeddings &&
                cparams.causal_attn;
    if (is_wanted && !loras.empty()) {
        use_plain_head("a LoRA adapter is applied");
    } else if (is_wanted && has_control_vector(cvec, int(model.layers.size()))) {
        use_plain_head("a control vector is applied");
    } else if (is_wanted && any_keeps_estimates(samplers)) {
        use_plain_head("a backend sampler could keep a token that was only estimated");
    }
}

void fv_index_head::edit_graph(const llm_graph_params & params) {
    ggml_tensor * logits = params.res->get_logits();
    const int     n_rows = params.gtype == LLM_GRAPH_TYPE_ENCODER || !logits ? 0 : int(params.n_outputs);
    if (is_wanted && n_rows > 0 && !fv_index_the_head(logits, index.head_name, n_rows, job)) {
        use_plain_head("this architecture rearranges its logits, or takes them from another head");
    }
    params.res->add_input(std::make_unique<graph_input>(*this, n_rows));
}

void fv_index_head::begin_ubatch(const llama_ubatch & ubatch, int n_rows) {
    GGML_ASSERT(rows_taken + n_rows <= GGML_FV_MAX_INDEXED_ROWS);
    job.rows = rows.data() + rows_taken;
    rows_taken += n_rows;
    for (int row = 0; row < n_rows; ++row) {
        job.rows[row].has_estimates = false;
        job.rows[row].seen          = nullptr;
    }
    for (uint32_t i = 0, row = 0; ubatch.token && i < ubatch.n_tokens; ++i) {
        for (int s = 0; s < ubatch.n_seq_id[i]; ++s) {
            sequences[ubatch.seq_id[i][s]].add(ubatch.token[i], ubatch.pos[i]);
        }
        if (int(row) < n_rows && ubatch.output[i]) {
            job.rows[row].seen       = &sequences[ubatch.seq_id[i][0]].sorted();
            job.rows[row++].position = ubatch.pos[i];
        }
    }
}

void fv_index_head::swap_rows(size_t first, size_t second) {
    if (std::max(first, second) < size_t(rows_taken)) {
        std::swap(rows[first], rows[second]);
    }
}

void fv_index_head::set_sequence_tokens(llama_seq_id sequence, const llama_token * tokens, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        sequences[sequence].add(tokens[i], int32_t(i));
    }
}

template <class F> void fv_index_head::with_estimates(float * logits, size_t row, F use) {
    const std::lock_guard<std::mutex> lock(computing);
    if (row < size_t(rows_taken) && rows[row].has_estimates) {
        use(fv_estimated_row{cpu, job, rows[row], logits + row * index.tables.n_vocab});
    }
}

bool fv_index_head::has_estimates(size_t row) {
    const std::lock_guard<std::mutex> lock(computing);
    return row < size_t(rows_taken) && rows[row].has_estimates;
}

void fv_index_head::make_exact(float * logits, size_t row, std::vector<llama_token> tokens) {
    with_estimates(logits, row, [&](const fv_estimated_row & own) { own.make_exact(std::move(tokens)); });
}

void fv_index_head::prepare_for_sampler(float * logits, size_t row, const llama_sampler * sampler) {
    with_estimates(logits, row, [&](const fv_estimated_row & own) { own.prepare_for_sampler(reach_of(sampler)); });
}

void fv_index_head::complete_for_reading(float * logits, size_t row) {
    was_read_whole = true;
    with_estimates(logits, row, [](const fv_estimated_row & own) { own.complete(); });
}
