// A BERT reranker marks the tokens after its first separator as the second segment, and was trained so.
#pragma once

#include "../llama-batch.h"
#include "../llama-graph.h"

#include <set>

class fv_input_segments : public llm_graph_input_i {
  public:
    // Each token's row of `segment_rows`.
    static ggml_tensor * build(ggml_context * ctx, llm_graph_result * graph, ggml_tensor * segment_rows,
                               int64_t n_tokens, llama_token separator) {
        auto input       = std::make_unique<fv_input_segments>();
        input->separator = separator;
        input->segments  = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, n_tokens);
        ggml_set_input(input->segments);

        ggml_tensor * rows = ggml_get_rows(ctx, segment_rows, input->segments);
        graph->add_input(std::move(input));
        return rows;
    }

    void set_input(const llama_ubatch * ubatch) override {
        std::set<llama_seq_id> separated;
        std::vector<int32_t>   values(ubatch->n_tokens);
        for (uint32_t i = 0; ubatch->token && i < ubatch->n_tokens; ++i) {
            values[i] = int32_t(separated.count(ubatch->seq_id[i][0]));
            if (ubatch->token[i] == separator) {
                separated.insert(ubatch->seq_id[i][0]);
            }
        }
        ggml_backend_tensor_set(segments, values.data(), 0, ggml_nbytes(segments));
    }

  private:
    ggml_tensor * segments  = nullptr;
    llama_token   separator = LLAMA_TOKEN_NULL;
};
