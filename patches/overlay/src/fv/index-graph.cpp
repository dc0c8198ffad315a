#include "index-graph.h"

#include "ggml-backend.h"
#include "ggml-fv.h"

#include <cstring>
#include <functional>

namespace {

bool is_host_weights(const ggml_tensor * tensor, int64_t length) {
    return tensor->buffer && ggml_backend_buffer_is_host(tensor->buffer) && tensor->op == GGML_OP_NONE &&
           tensor->type == GGML_TYPE_F32 && ggml_nelements(tensor) == length;
}

// Walks back from the logits to the last product. Null if a node between them is not one that we can redo.
ggml_tensor * find_product(ggml_tensor * node, int n_vocab, ggml_fv_finish & finish) {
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

bool takes_float_rows(const ggml_tensor * product) {
    const ggml_tensor * x = product->src[1];
    return x->type == GGML_TYPE_F32 && ggml_is_contiguous_rows(x) && ggml_is_matrix(x);
}

bool is_plain_cpu_matrix(const ggml_tensor * tensor) {
    if (tensor->op != GGML_OP_NONE || !tensor->buffer || !ggml_backend_buffer_is_host(tensor->buffer)) {
        return false;
    }
    ggml_backend_dev_t device = ggml_backend_buft_get_device(ggml_backend_buffer_get_type(tensor->buffer));
    return ggml_backend_buffer_get_usage(tensor->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
           (!device || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU) && ggml_is_matrix(tensor) &&
           ggml_is_contiguous(tensor);
}

} // namespace

bool fv_index_the_head(ggml_tensor * logits, const std::string & head_name, int n_rows, ggml_fv_index_job & job) {
    ggml_tensor * product = find_product(logits, job.index->n_vocab, job.finish);
    if (!product || head_name != product->src[0]->name || !takes_float_rows(product) || product->ne[1] != n_rows) {
        return false;
    }
    // The states stay the second source, so the graph still fits the memory that was reserved for it.
    product->src[0] = nullptr;
    ggml_fv_set_op(product, ggml_fv_job_params(GGML_FV_INDEXED_HEAD, &job));
    return true;
}

void fv_take_over_products(ggml_cgraph * graph) {
    for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
        ggml_tensor * node = ggml_graph_node(graph, i);
        // A parameter asks ggml for another precision or algorithm.
        if (node->op == GGML_OP_MUL_MAT && node->ne[1] == 1 && takes_float_rows(node) &&
            is_plain_cpu_matrix(node->src[0]) &&
            std::all_of(std::begin(node->op_params), std::end(node->op_params), std::logical_not<int32_t>())) {
            ggml_fv_set_op(node, ggml_fv_job_params(GGML_FV_PRODUCT, nullptr));
        }
    }
}
