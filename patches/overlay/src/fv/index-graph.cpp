#include "index-graph.h"

#include "ggml-backend.h"
#include "ggml-fv.h"

#include <cstring>

namespace {

bool is_host_weights(const ggml_tensor * tensor, int64_t length) {
    return tensor->buffer && ggml_backend_buffer_is_host(tensor->buffer) && tensor->op == GGML_OP_NONE &&
           tensor->type == GGML_TYPE_F32 && ggml_nelements(tensor) == length;
}

bool has_float_rows(const ggml_tensor * x) {
    return x->type == GGML_TYPE_F32 && ggml_is_contiguous_rows(x) && ggml_is_matrix(x);
}

// Walks back from the logits to the last matmul. Null if a node between them is not one that we can redo.
ggml_tensor * find_matmul(ggml_tensor * node, int n_vocab, ggml_fv_finish & finish) {
    using step = ggml_fv_finish::step;

    finish = {};
    for (; node->op != GGML_OP_MUL_MAT; node = node->src[0]) {
        step found = {step::AFFINE, 1, 0};
        if (finish.bias) {
            return nullptr;
        } else if (node->op == GGML_OP_ADD && is_host_weights(node->src[1], n_vocab)) {
            finish.bias = static_cast<const float *>(node->src[1]->data);
            continue;
        } else if (node->op == GGML_OP_MUL && is_host_weights(node->src[1], 1)) {
            found.slope = *static_cast<const float *>(node->src[1]->data);
        } else if (node->op == GGML_OP_SCALE) {
            std::memcpy(&found.slope, node->op_params, sizeof(float));
            std::memcpy(&found.shift, node->op_params + 1, sizeof(float));
        } else if (node->op == GGML_OP_UNARY && ggml_get_unary_op(node) == GGML_UNARY_OP_TANH) {
            found.kind = step::TANH;
        } else if (node->op == GGML_OP_UNARY && ggml_get_unary_op(node) == GGML_UNARY_OP_SIGMOID) {
            found.kind = step::SIGMOID;
        } else {
            return nullptr;
        }
        if (!(found.slope > 0)) {
            return nullptr;
        }
        finish.steps.insert(finish.steps.begin(), found);
    }
    return node;
}

} // namespace

bool fv_index_the_head(ggml_tensor * logits, const std::string & head_name, int n_rows, ggml_fv_index_job & job) {
    ggml_tensor * matmul = find_matmul(logits, job.index->n_vocab, job.finish);
    if (!matmul || head_name != matmul->src[0]->name || !has_float_rows(matmul->src[1]) || matmul->ne[1] != n_rows) {
        return false;
    }
    // The hidden states stay the second source, so the graph still fits the memory that was reserved for it.
    matmul->src[0] = nullptr;
    ggml_fv_set_op(matmul, GGML_FV_INDEXED_HEAD, &job);
    return true;
}
