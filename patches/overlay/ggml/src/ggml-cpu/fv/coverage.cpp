#include "coverage.h"

#include "compute.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml-fv.h"
#include "ggml-impl.h"

#include <algorithm>
#include <cstdlib>

namespace fv {
namespace {

// Routers, gates and adapters have a side no longer than this.
constexpr int64_t LONGEST_SMALL_SIDE = 512;

bool has_float_rows(const ggml_tensor * tensor) {
    return tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float);
}

// A buffer that repacks its tensors does not call itself host memory.
bool has_plain_rows(const ggml_tensor * tensor) {
    return tensor->nb[0] == ggml_type_size(tensor->type) &&
           (!tensor->buffer || ggml_backend_buffer_is_host(tensor->buffer));
}

bool multiplies(const ggml_tensor * node) {
    const ggml_tensor * weights = node->src[0];
    return format_for(weights->type, weights->ne[0], weights->ne[1]) >= 0 && weights->ne[0] > 0 &&
           has_plain_rows(weights) && has_float_rows(node->src[1]) && ggml_is_contiguous(node);
}

step_kind kind_for_matmul(const ggml_tensor * node) {
    if (ggml_get_op_params_i32(node, 1) == GGML_HINT_SRC0_IS_HADAMARD) {
        const int64_t n = node->ne[0];
        return has_float_rows(node->src[1]) && n >= FV_HALF_MULTIPLE && (n & (n - 1)) == 0 ? step_kind::HADAMARD
                                                                                           : step_kind::GGML;
    }
    return ggml_is_matrix(node->src[0]) && multiplies(node) ? step_kind::MATMUL : step_kind::GGML;
}

bool is_readable_cache(const ggml_tensor * cache) {
    return (cache->type == GGML_TYPE_F16 || cache->type == GGML_TYPE_Q8_0) && has_plain_rows(cache) &&
           cache->ne[0] % FV_HALF_MULTIPLE == 0;
}

bool attends(const ggml_tensor * node) {
    const ggml_tensor *keys = node->src[1], *values = node->src[2], *mask = node->src[3];
    return has_float_rows(node->src[0]) && is_readable_cache(keys) && is_readable_cache(values) &&
           keys->ne[2] == values->ne[2] && (!mask || mask->ne[2] == 1);
}

bool rotates(const ggml_tensor * node) {
    constexpr int MODE = 2, OFFSET = 15; // in op_params
    return has_float_rows(node->src[0]) && node->src[1]->op == GGML_OP_NONE &&
           ggml_get_op_params_i32(node, MODE) != GGML_ROPE_TYPE_VISION && ggml_get_op_params_i32(node, OFFSET) == 0;
}

bool gates(const ggml_tensor * node) {
    const ggml_glu_op kind = ggml_get_glu_op(node);
    return (kind == GGML_GLU_OP_SWIGLU || kind == GGML_GLU_OP_GEGLU) && has_float_rows(node->src[0]);
}

// With a decay for each head. One for each channel stays with ggml.
bool is_plain_delta_net(const ggml_tensor * node) {
    return node->src[3]->ne[0] == 1 && node->src[2]->ne[0] % FV_HALF_MULTIPLE == 0;
}

step_kind kind_for_ours(const ggml_tensor * node) {
    switch (ggml_fv_op(ggml_fv_get_params(node).op)) {
    case GGML_FV_EXPAND_CODES: return step_kind::EXPAND_CODES;
    case GGML_FV_MATMUL:
    case GGML_FV_GATED: return step_kind::NORM_MATMUL;
    case GGML_FV_NORM: return step_kind::NORM_ADD;
    case GGML_FV_ROPE_STORE: return step_kind::ROPE_STORE;
    case GGML_FV_LOGITS: return step_kind::CODE_LOGITS;
    case GGML_FV_INDEXED_HEAD: return step_kind::INDEXED_HEAD;
    case GGML_FV_HEAD_ROWS: return step_kind::HEAD_ROWS;
    }
    GGML_ABORT("unknown fused operation");
}

} // namespace

const fv_kernels & selected_kernels() {
    const fv_kernels * kernels = fv_kernels_selected();
    GGML_ASSERT(kernels && "FV_KERNEL names no kernel that this CPU runs");
    return *kernels;
}

bool replaces_ggml() {
    static const bool replaces = [] {
        const char * named = std::getenv("FV_KERNEL");
        return !ggml_fv_is_switched_off() && ((named && *named) || &selected_kernels() != &fv_kernels_scalar);
    }();
    return replaces;
}

int format_for(ggml_type type, int64_t n_cols, int64_t n_rows) {
    // Our kernels widen to f32, so they would lose to a CPU's own 16-bit arithmetic.
    const bool is_native = type == GGML_TYPE_BF16 ? ggml_cpu_has_avx512_bf16() //
                                                  : type == GGML_TYPE_F16 && ggml_cpu_has_fp16_va();
    return !replaces_ggml() || (is_native && std::min(n_cols, n_rows) > LONGEST_SMALL_SIDE) ? -1 : fv_find_format(type);
}

step_kind kind_for(const ggml_tensor * node) {
    if (ggml_fv_is_op(node)) {
        return kind_for_ours(node);
    }
    if (!replaces_ggml() || !has_float_rows(node)) {
        return step_kind::GGML;
    }
    const auto ours_if = [](bool is_ours, step_kind kind) { return is_ours ? kind : step_kind::GGML; };
    switch (node->op) {
    case GGML_OP_MUL_MAT: return kind_for_matmul(node);
    case GGML_OP_MUL_MAT_ID: return ours_if(multiplies(node), step_kind::EXPERTS);
    case GGML_OP_FLASH_ATTN_EXT: return ours_if(attends(node), step_kind::ATTENTION);
    case GGML_OP_RMS_NORM: return ours_if(has_float_rows(node->src[0]), step_kind::NORM);
    case GGML_OP_GLU: return ours_if(gates(node), step_kind::GLU);
    case GGML_OP_ROPE: return ours_if(rotates(node), step_kind::ROPE);
    case GGML_OP_SSM_CONV: return ours_if(has_float_rows(node->src[1]), step_kind::CONV);
    case GGML_OP_GATED_DELTA_NET: return ours_if(is_plain_delta_net(node), step_kind::DELTA_NET);
    default: return step_kind::GGML;
    }
}

} // namespace fv

const char * ggml_fv_kernel_name() {
    return !fv_kernels_selected() ? "unknown" : fv::replaces_ggml() ? fv::selected_kernels().name : "ggml";
}

bool ggml_fv_needs_no_repack(const ggml_tensor * weights) {
    // On Arm, ggml's repacked kernels take fewer instructions than ours, which transpose as they read. Its Q1_0 does so
    // only with the int8 matrix instructions.
    const bool is_quicker_repacked =
        weights->type == GGML_TYPE_Q1_0 ? ggml_cpu_has_matmul_int8() : ggml_cpu_has_dotprod();
    return !is_quicker_repacked && fv::format_for(weights->type, weights->ne[0], weights->ne[1]) >= 0;
}
