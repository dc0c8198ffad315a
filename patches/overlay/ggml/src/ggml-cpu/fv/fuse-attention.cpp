// What attention and RoPE nodes need from the rest of the graph.
#include "ggml-fv.h"
#include "graph-uses.h"
#include "plan.h"

#include <cstring>

namespace fv {
namespace {

// The cells that a step writes in that cache; null if it writes none.
const ggml_tensor * cells_written(const step & step, const ggml_tensor * cache) {
    if (step.kind == step_kind::ROPE_STORE && step.node->src[GGML_FV_K_CACHE] == cache) {
        return step.node->src[GGML_FV_K_CELLS];
    }
    return step.node->op == GGML_OP_SET_ROWS && step.node->view_src == cache ? step.node->src[1] : nullptr;
}

bool serves(const rope_table & table, const ggml_tensor * rope) {
    return table.node.src[1] == rope->src[1] && table.node.src[2] == rope->src[2] && table.node.ne[2] == rope->ne[2] &&
           std::memcmp(table.node.op_params, rope->op_params, sizeof rope->op_params) == 0;
}

void describe_table(rope_table & table, const ggml_tensor * rope) {
    const int     n_dims   = ggml_get_op_params_i32(rope, 1);
    const bool    is_pairs = ggml_get_op_params_i32(rope, 2) == GGML_ROPE_TYPE_NORMAL;
    const int64_t n_tokens = rope->ne[2];
    const size_t  row      = n_dims * sizeof(float);

    table.values.reset(new float[(n_tokens + 1) * n_dims]);
    float * unit = table.values.get() + n_tokens * n_dims;
    for (int i = 0; i < n_dims; ++i) {
        unit[i] = is_pairs ? i % 2 == 0 : i < n_dims / 2;
    }
    const auto shape = [&](ggml_tensor & tensor, float * data, size_t token_stride) {
        const int64_t ne[] = {n_dims, 1, n_tokens, 1};
        const size_t  nb[] = {sizeof(float), row, token_stride, n_tokens * token_stride};
        std::copy_n(ne, GGML_MAX_DIMS, tensor.ne);
        std::copy_n(nb, GGML_MAX_DIMS, tensor.nb);
        tensor.type = GGML_TYPE_F32;
        tensor.data = data;
    };
    table.node        = *rope;
    table.node.src[0] = &table.units;
    shape(table.units, unit, 0);
    shape(table.node, table.values.get(), row);
}

} // namespace

// The cells are copied now, since their memory may be reused once the last layer has stored its keys.
void find_own_cells(plan & plan) {
    std::vector<std::pair<const ggml_tensor *, const int64_t *>> copies;
    for (auto step = plan.steps.begin(); step != plan.steps.end(); ++step) {
        if (step->kind != step_kind::ATTENTION) {
            continue;
        }
        const ggml_tensor *q = step->node->src[0], *cache = base_of(step->node->src[1]), *cells = nullptr;
        for (auto writer = step; !cells && cache->op == GGML_OP_NONE && writer != plan.steps.begin();) {
            cells = cells_written(*--writer, cache);
        }
        if (!cells || !is_given(cells) || cells->type != GGML_TYPE_I64 || !ggml_is_contiguous(cells) ||
            ggml_nelements(cells) != q->ne[1] * q->ne[3]) {
            continue;
        }
        auto copy = std::find_if(copies.begin(), copies.end(), [&](const auto & each) { return each.first == cells; });
        if (copy == copies.end()) {
            const auto * first = static_cast<const int64_t *>(cells->data);
            copy = copies.emplace(copy, cells, plan.indices.emplace_back(first, first + ggml_nelements(cells)).data());
        }
        step->indices = copy->second;
    }
}

// FLASH_ATTN_EXT, GET_ROWS(some tokens). Both still run, but the first leaves out what the second will not read.
void skip_unwanted_tokens(plan & plan) {
    for (size_t i = 0; i + 1 < plan.steps.size(); ++i) {
        step &              attention = plan.steps[i];
        const ggml_tensor * gather    = plan.steps[i + 1].node;
        if (attention.kind != step_kind::ATTENTION || gather->op != GGML_OP_GET_ROWS) {
            continue;
        }
        const ggml_tensor *all = attention.node, *rows = gather->src[0], *wanted = gather->src[1];

        const auto readers = readers_of(plan.graph, attention);
        if (readers && readers->size() == 1 && base_of(rows) == all && rows->view_offs == 0 && ggml_is_matrix(rows) &&
            rows->nb[1] == all->nb[2] && rows->ne[0] == all->ne[0] * all->ne[1] && is_given(wanted) &&
            ggml_is_vector(wanted) && ggml_is_contiguous(wanted)) {
            attention.fused[0] = wanted;
        }
    }
}

// ggml works out every sine and cosine again for each layer's queries and keys.
void share_rope_tables(plan & plan) {
    constexpr size_t MOST_TABLES = 8; // a graph with more shares too few

    for (size_t i = 0; i < plan.steps.size(); ++i) {
        if (plan.steps[i].kind != step_kind::ROPE) {
            continue;
        }
        const ggml_tensor * rope   = plan.steps[i].node;
        auto &              tables = plan.rope_tables;

        auto table = std::find_if(tables.begin(), tables.end(), [&](const auto & each) { return serves(each, rope); });
        if (table == tables.end() && tables.size() == MOST_TABLES) {
            plan.steps[i].kind = step_kind::GGML;
            continue;
        }
        if (table == tables.end()) {
            describe_table(tables.emplace_back(), rope);
            table = std::prev(tables.end());
            plan.steps.insert(plan.steps.begin() + i, {step_kind::GGML, plan.steps[i].index, &table->node});
            ++i;
        }
        plan.steps[i].rope_table = table->values.get();
    }
}

} // namespace fv
