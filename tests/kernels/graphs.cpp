// Small graphs whose memory is laid out to tempt a fusion. Prints each one's largest relative error from ggml's
// reference code.
#include "ggml-alloc.h"
#include "ggml-cpu.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <random>
#include <vector>

namespace {

using builder = std::function<ggml_tensor *(ggml_context *, ggml_cgraph *)>;

ggml_tensor * input(ggml_context * ctx, int64_t n0, int64_t n1, int64_t n2 = 1, ggml_type type = GGML_TYPE_F32) {
    ggml_tensor * tensor = ggml_new_tensor_3d(ctx, type, n0, n1, n2);
    ggml_set_input(tensor);
    return tensor;
}

// The allocator is not asked for any lifetimes here.
std::vector<float> compute(const builder & build, bool with_reference) {
    ggml_context * ctx    = ggml_init({1 << 20, nullptr, true});
    ggml_cgraph *  graph  = ggml_new_graph(ctx);
    ggml_tensor *  result = build(ctx, graph);
    ggml_set_output(result);
    ggml_build_forward_expand(graph, result);

    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    ggml_gallocr_alloc_graph(allocator, graph);
    std::minstd_rand random(1);
    for (ggml_tensor * each = ggml_get_first_tensor(ctx); each; each = ggml_get_next_tensor(ctx, each)) {
        for (int i = 0; each->flags & GGML_TENSOR_FLAG_INPUT && i < ggml_nelements(each); ++i) {
            ggml_set_f32_1d(each, i, float(random() % 2000) / (each->type == GGML_TYPE_I32 ? 50 : 1000) - 1);
        }
    }
    ggml_cplan           plan = ggml_graph_plan(graph, 3, nullptr);
    std::vector<uint8_t> work(plan.work_size);
    plan.work_data = work.data();
    plan.use_ref   = with_reference;
    ggml_graph_compute(graph, &plan);

    const std::vector<float> values(ggml_get_data_f32(result), ggml_get_data_f32(result) + ggml_nelements(result));
    ggml_gallocr_free(allocator);
    ggml_free(ctx);
    return values;
}

void check(const char * name, const builder & build) {
    const std::vector<float> found = compute(build, false), wanted = compute(build, true);

    float error = 0, largest = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
        error   = std::fabs(found[i] - wanted[i]) <= error ? error : std::fabs(found[i] - wanted[i]);
        largest = std::max(largest, std::fabs(wanted[i]));
    }
    std::printf("%s %g\n", name, error / largest);
}

} // namespace

int main() {
    ggml_cpu_init();
    check("computed_weights", [](ggml_context * ctx, ggml_cgraph *) {
        ggml_tensor * x     = input(ctx, 256, 256);
        ggml_tensor * first = ggml_mul_mat(ctx, ggml_sqr(ctx, input(ctx, 256, 256)), x);
        return ggml_sub(ctx, first, ggml_mul_mat(ctx, input(ctx, 256, 256), x));
    });
    for (const int n_tokens : {1, 256}) {
        check("norm_and_gate", [&](ggml_context * ctx, ggml_cgraph *) {
            ggml_tensor * sum  = ggml_add(ctx, input(ctx, 256, n_tokens), input(ctx, 256, n_tokens));
            ggml_tensor * x    = ggml_mul(ctx, ggml_rms_norm(ctx, sum, 1e-6f), input(ctx, 256, 1));
            ggml_tensor * gate = ggml_mul_mat(ctx, input(ctx, 256, 256), x),
                        *up    = ggml_mul_mat(ctx, input(ctx, 256, 256), x);
            return ggml_add(ctx, ggml_swiglu_split(ctx, gate, up), sum);
        });
    }
    check("long_sections", [](ggml_context * ctx, ggml_cgraph *) {
        int sections[4] = {11, 11, 10, 0};
        return ggml_rope_multi(ctx, input(ctx, 64, 2, 5), input(ctx, 20, 1, 1, GGML_TYPE_I32), nullptr, 16, sections,
                               GGML_ROPE_TYPE_IMROPE, 0, 1e4f, 1, 0, 1, 0, 0);
    });
}
