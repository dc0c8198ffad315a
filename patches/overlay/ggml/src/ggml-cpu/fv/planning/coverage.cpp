#include "coverage.h"

#include "../compute.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml-fv.h"
#include "uses.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace fv {
namespace {

// Routers, gates and adapters have a side no longer than this.
constexpr int64_t LONGEST_SMALL_SIDE = 512;

std::atomic<bool> has_left_products{false};

// ggml's account of the CPU. A build for several CPUs has loaded the backend that suits this one.
int cpu_features() {
    return (ggml_cpu_has_avx2() && ggml_cpu_has_fma() && ggml_cpu_has_f16c()) * FV_CPU_AVX2 +
           ggml_cpu_has_avx_vnni() * FV_CPU_AVX_VNNI + ggml_cpu_has_avx512() * FV_CPU_AVX512 +
           ggml_cpu_has_avx512_vnni() * FV_CPU_AVX512_VNNI + ggml_cpu_has_avx512_vbmi() * FV_CPU_AVX512_VBMI +
           ggml_cpu_has_neon() * FV_CPU_NEON + ggml_cpu_has_dotprod() * FV_CPU_DOTPROD +
           ggml_cpu_has_matmul_int8() * FV_CPU_I8MM;
}

// The variant that FV_KERNEL names, or else the best; null if that one cannot run.
const fv_kernels * find_kernels() {
    static const fv_kernels * const found = [] {
        const char * wanted   = std::getenv("FV_KERNEL");
        const bool   is_named = wanted && *wanted && !ggml_fv_is_switched_off();
        for (int index = 0;; ++index) {
            const fv_kernels * kernels = fv_kernels_supported(cpu_features(), index);
            if (!kernels || !is_named || std::strcmp(kernels->name, wanted) == 0) {
                return kernels;
            }
        }
    }();
    return found;
}

const char * why_not_multiplied(ggml_type type, int64_t n_cols, int64_t n_rows) {
    if (ggml_fv_is_ternary(type)) {
        return nullptr;
    }
    if (!replaces_ggml()) {
        return ggml_fv_is_switched_off() ? "FV_KERNEL=ggml is set" : "this CPU has neither AVX2 nor NEON";
    }
    if (!fv_find_format(&selected_kernels(), type)) {
        return "we have no kernel for this type";
    }
    // Our kernels widen to f32, so they would lose to a CPU's own 16-bit arithmetic.
    const bool is_native = type == GGML_TYPE_BF16 ? ggml_cpu_has_avx512_bf16() //
                                                  : type == GGML_TYPE_F16 && ggml_cpu_has_fp16_va();
    return is_native && std::min(n_cols, n_rows) > LONGEST_SMALL_SIDE ? "this CPU has arithmetic for this type"
                                                                      : nullptr;
}

// A buffer that repacks its tensors does not call itself host memory.
bool has_plain_rows(const ggml_tensor * tensor) {
    return tensor->nb[0] == ggml_type_size(tensor->type) &&
           (!tensor->buffer || ggml_backend_buffer_is_host(tensor->buffer));
}

bool multiplies(const ggml_tensor * node) {
    const ggml_tensor * weights = node->src[0];
    return kernels_for(weights->type, weights->ne[0], weights->ne[1]) && weights->ne[0] > 0 &&
           has_plain_rows(weights) && has_float_rows(node->src[1]) && ggml_is_contiguous(node);
}

node_kind kind_for_matmul(const ggml_tensor * node) {
    if (ggml_get_op_params_i32(node, 1) == GGML_HINT_SRC0_IS_HADAMARD) {
        const int64_t n = node->ne[0];
        return has_float_rows(node->src[1]) && n >= FV_HALF_MULTIPLE && (n & (n - 1)) == 0 ? node_kind::HADAMARD
                                                                                           : node_kind::GGML;
    }
    return ggml_is_matrix(node->src[0]) && multiplies(node) ? node_kind::MATMUL : node_kind::GGML;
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
    return has_float_rows(node->src[0]) && is_given(node->src[1]) && (!node->src[2] || is_given(node->src[2])) &&
           ggml_get_op_params_i32(node, MODE) != GGML_ROPE_TYPE_VISION && ggml_get_op_params_i32(node, OFFSET) == 0;
}

// A token's keys or values, into a row of the cache.
bool stores_halves(const ggml_tensor * node) {
    const ggml_tensor *rows = node->src[0], *cells = node->src[1];
    return node->type == GGML_TYPE_F16 && has_plain_rows(node) && ggml_is_matrix(node) && has_float_rows(rows) &&
           rows->ne[0] % FV_HALF_MULTIPLE == 0 && cells->type == GGML_TYPE_I64 && cells->nb[0] == sizeof(int64_t);
}

bool gates(const ggml_tensor * node) {
    const ggml_glu_op kind = ggml_get_glu_op(node);
    return (kind == GGML_GLU_OP_SWIGLU || kind == GGML_GLU_OP_GEGLU) && has_float_rows(node->src[0]);
}

// With a decay for each head. One for each channel stays with ggml.
bool is_plain_delta_net(const ggml_tensor * node) {
    return node->src[3]->ne[0] == 1 && node->src[2]->ne[0] % FV_HALF_MULTIPLE == 0;
}

const char * why_left_to_ggml(const ggml_tensor * weights) {
    if (ggml_fv_is_vocabulary(weights)) {
        return nullptr;
    }
    const char * reason = why_not_multiplied(weights->type, weights->ne[0], weights->ne[1]);
    return reason || has_plain_rows(weights) ? reason : "ggml repacks it for a kernel of its own on this CPU";
}

} // namespace

const fv_kernels & selected_kernels() {
    const fv_kernels * kernels = find_kernels();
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

const fv_matmul_kernels * kernels_for(ggml_type type, int64_t n_cols, int64_t n_rows) {
    return why_not_multiplied(type, n_cols, n_rows) ? nullptr : fv_find_format(&selected_kernels(), type);
}

bool needs_our_kernels(const ggml_tensor * node) {
    const ggml_tensor * weights = node->src[0];
    return ggml_fv_is_op(node) ||
           (weights && (ggml_fv_is_ternary(weights->type) || ggml_fv_is_vocabulary(base_of(weights))));
}

void note_left_to_ggml(const ggml_tensor * node) {
    if (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID || node->op == GGML_OP_FLASH_ATTN_EXT) {
        has_left_products = true;
    }
}

node_kind kind_for(const ggml_tensor * node) {
    if (needs_our_kernels(node)) {
        return ggml_fv_is_op(node)                      ? node_kind::INDEX
               : ggml_fv_is_ternary(node->src[0]->type) ? node_kind::MATMUL
                                                        : node_kind::VOCABULARY;
    }
    if (!replaces_ggml() || (!has_float_rows(node) && node->op != GGML_OP_SET_ROWS)) {
        return node_kind::GGML;
    }
    const auto ours_if = [](bool is_ours, node_kind kind) { return is_ours ? kind : node_kind::GGML; };
    switch (node->op) {
    case GGML_OP_MUL_MAT: return kind_for_matmul(node);
    case GGML_OP_MUL_MAT_ID: return ours_if(multiplies(node), node_kind::MATMUL);
    case GGML_OP_FLASH_ATTN_EXT: return ours_if(attends(node), node_kind::ATTENTION);
    case GGML_OP_RMS_NORM: return ours_if(has_float_rows(node->src[0]), node_kind::NORM);
    case GGML_OP_GLU: return ours_if(gates(node), node_kind::GLU);
    case GGML_OP_ROPE: return ours_if(rotates(node), node_kind::ROPE);
    case GGML_OP_SET_ROWS: return ours_if(stores_halves(node), node_kind::STORE);
    case GGML_OP_SSM_CONV: return ours_if(has_float_rows(node->src[1]), node_kind::CONV);
    case GGML_OP_GATED_DELTA_NET: return ours_if(is_plain_delta_net(node), node_kind::DELTA_NET);
    default: return node_kind::GGML;
    }
}

} // namespace fv

const char * ggml_fv_kernel_name() {
    return !fv::find_kernels() ? "unknown" : fv::replaces_ggml() ? fv::selected_kernels().name : "ggml";
}

void * ggml_fv_get_proc_address(const char * name) {
    static ggml_fv_cpu cpu = {fv::cpu_features(), ggml_fv_kernel_name(), fv::why_left_to_ggml,
                              [] { return fv::has_left_products.load(); }};
    return std::strcmp(name, GGML_FV_CPU) == 0 ? &cpu : nullptr;
}

bool ggml_fv_needs_no_repack(const ggml_tensor * weights) {
    // On Arm, ggml's repacked kernels for these need next to no unpacking, and ours cannot make up for their layout.
    const bool is_quicker_repacked =
        ggml_cpu_has_dotprod() && (weights->type == GGML_TYPE_Q8_0 || weights->type == GGML_TYPE_Q4_0);
    return !is_quicker_repacked && fv::kernels_for(weights->type, weights->ne[0], weights->ne[1]);
}
