#include "products.h"

#include "ggml-backend.h"
#include "ggml-fv.h"

#include <algorithm>
#include <cstring>
#include <functional>

namespace {

bool is_plain_cpu_matrix(const ggml_tensor * tensor) {
    if (tensor->op != GGML_OP_NONE || !tensor->buffer || !ggml_backend_buffer_is_host(tensor->buffer)) {
        return false;
    }
    ggml_backend_dev_t device = ggml_backend_buft_get_device(ggml_backend_buffer_get_type(tensor->buffer));
    return ggml_backend_buffer_get_usage(tensor->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
           (!device || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU) && ggml_is_matrix(tensor) &&
           ggml_is_contiguous(tensor);
}

bool ggml_uses_avx2() {
    ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
    const auto         features_of = reinterpret_cast<ggml_backend_get_features_t>(
        ggml_backend_reg_get_proc_address(cpu, "ggml_backend_get_features"));
    for (const ggml_backend_feature * feature = features_of(cpu); feature->name; ++feature) {
        if (std::strcmp(feature->name, "AVX2") == 0) {
            return true;
        }
    }
    return false;
}

bool has_batch_kernel(const ggml_tensor * product) {
    constexpr int FEWEST_OFFLOADED = 32; // from so many inputs, ggml gives a product to a GPU or BLAS if it has one

    static const bool uses_avx2 = ggml_uses_avx2();

    const ggml_type type = product->src[0]->type;
    return (type == GGML_TYPE_Q5_0 || type == GGML_TYPE_Q8_0) &&
           (product->ne[1] < FEWEST_OFFLOADED || ggml_backend_dev_count() == 1) && uses_avx2;
}

} // namespace

bool fv_takes_float_rows(const ggml_tensor * product) {
    const ggml_tensor * x = product->src[1];
    return x->type == GGML_TYPE_F32 && ggml_is_contiguous_rows(x) && ggml_is_matrix(x);
}

bool fv_is_block_matrix(const ggml_tensor * weights) {
    return (weights->type == GGML_TYPE_Q8_0 || weights->type == GGML_TYPE_Q4_0) &&
           weights->ne[1] % GGML_FV_STRIP_ROWS == 0 && is_plain_cpu_matrix(weights);
}

void fv_take_over_products(ggml_cgraph * graph, bool exactly) {
    for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
        ggml_tensor * node = ggml_graph_node(graph, i);
        // A parameter asks ggml for another precision or algorithm.
        if (node->op != GGML_OP_MUL_MAT || !fv_takes_float_rows(node) || !is_plain_cpu_matrix(node->src[0]) ||
            !std::all_of(std::begin(node->op_params), std::end(node->op_params), std::logical_not<int32_t>())) {
            continue;
        }
        if (!exactly && fv_is_block_matrix(node->src[0])) {
            node->src[2] = node->src[0];
            node->src[0] = node->src[1];
            node->src[1] = nullptr;
            ggml_fv_set_op(node, ggml_fv_job_params(GGML_FV_LINEAR, nullptr));
        } else if (node->ne[1] == 1 || has_batch_kernel(node)) {
            ggml_fv_set_op(node, ggml_fv_job_params(GGML_FV_PRODUCT, nullptr));
        }
    }
}
