// FLASH_ATTN_EXT over an f16 or Q8_0 cache. Only the cells that a token can see are read, and neither the batch nor the
// thread count changes a bit of the result.
//
// A task is a block of tokens with one key head. Where that makes too few, each token's parts are cut into sections,
// whose number follows the threads and not the depth.
#pragma once

#include "attention-parts.h"

namespace fv {

template <> class operation<attention_step> {
  public:
    operation(const attention_step & step, scratch & memory)
        : out(step.node), wanted(step.wanted), size(int(out->ne[0])), n_heads(int(out->ne[1])),
          n_tokens(int(out->ne[2] * out->ne[3])), n_kv_heads(int(out->src[1]->ne[2])), group(n_heads / n_kv_heads),
          block_tokens(tokens_in_block(memory.n_threads)), n_blocks(ceil_div(n_tokens, block_tokens)),
          mask(step, memory), most_sections(sections_for(memory.n_threads)),
          parts(out, mask, block_tokens * group, memory),
          tree(block_tokens * group, ceil_div(mask.n_columns, PART), size, memory),
          section_sums(memory.shared<softmax_sums>(n_kept())), section_values(memory.shared<float>(n_kept() * size)) {}

    const char * name() const { return "attention"; }

    void run(team & threads, const fv_kernels & kernels) {
        mask.read(threads);
        cut_into_sections();
        // With too few tasks even so, a key head's queries are shared out too.
        n_pieces = std::clamp(threads.size / (n_blocks * n_kv_heads * n_sections), 1, group);

        threads.share(n_blocks * n_kv_heads * n_pieces * n_sections, [&](int task) {
            const int head = task / n_sections / n_pieces;
            attend_block(kernels, head / n_kv_heads, head % n_kv_heads, task / n_sections % n_pieces,
                         task % n_sections);
        });
        if (n_sections > 1) {
            threads.barrier();
            threads.share_lightly(n_tokens * n_heads, [&](int output) { merge_sections(kernels, output); });
        }
    }

  private:
    static constexpr int PART         = attention_parts::PART;
    static constexpr int MOST_QUERIES = 128;
    static constexpr int TASKS        = 4; // wanted for each thread

    const ggml_tensor *out, *wanted;
    const int          size, n_heads, n_tokens, n_kv_heads, group, block_tokens, n_blocks;

    const mask_bits mask;
    const int       most_sections;
    attention_parts parts;
    softmax_tree    tree;
    softmax_sums *  section_sums; // [token][head][section]
    float *         section_values;

    int section_parts = 1, n_sections = 1, n_pieces = 1;

    int tokens_in_block(int n_threads) const {
        const int most = std::min(std::clamp(MOST_QUERIES / group, 1, visible_cells::MOST_TOKENS), n_tokens);
        return std::min(most, std::max(FV_QUERIES, n_tokens * n_kv_heads / TASKS / n_threads));
    }

    int sections_for(int n_threads) const {
        const int needed = n_threads > 1 ? ceil_div(TASKS * n_threads, n_blocks * n_kv_heads) : 1;
        return needed > 1 ? std::min(2 * needed, ceil_div(mask.n_columns, PART)) : 1;
    }

    size_t n_kept() const { return most_sections > 1 ? size_t(n_tokens) * n_heads * most_sections : 0; }

    void cut_into_sections() {
        int n_parts = 1;
        for (int t = 0; t < n_tokens; ++t) {
            n_parts = std::max(n_parts, ceil_div(mask.view(t).count, PART));
        }
        while ((n_sections = ceil_div(n_parts, section_parts)) > most_sections) {
            section_parts *= softmax_tree::BRANCHES;
        }
    }

    bool has_wanted(int first, int limit) const {
        const auto is_here = [&](int32_t token) { return token >= first && token < limit; };
        return !wanted || n_sections > 1 ||
               std::any_of(row<int32_t>(wanted), row<int32_t>(wanted) + wanted->ne[0], is_here);
    }

    void attend_block(const fv_kernels & kernels, int block, int kv_head, int piece, int section) {
        const int first = block * block_tokens, limit = std::min(n_tokens, first + block_tokens);
        for (int t = has_wanted(first, limit) ? first : limit; t < limit; t += parts.seen.n_tokens) {
            parts.seen.find_run(t, limit);
            const int all = parts.seen.n_tokens * group;
            attend_section(kernels, {kv_head, all * piece / n_pieces, all * (piece + 1) / n_pieces}, section);
        }
    }

    void attend_section(const fv_kernels & kernels, const query_range & some, int section) {
        parts.load_queries(some);
        tree.start(section_parts);

        int        part = 0;
        const auto add  = [&](int query, softmax_tree::result found) { tree.add(kernels, query, part, found); };
        while (part < section_parts && parts.attend(kernels, some, section * section_parts + part, add)) {
            ++part;
        }
        for (int i = some.first; i < some.last; ++i) {
            const int                  output = parts.token_of(i) * n_heads + parts.head_of(some, i);
            const softmax_tree::result found  = tree.total(kernels, i);
            n_sections == 1 ? finish(found, output) : keep(found, size_t(output) * n_sections + section);
        }
    }

    void keep(softmax_tree::result found, size_t place) const {
        section_sums[place] = found.sums;
        std::copy_n(found.values, found.sums.total != 0 ? size : 0, section_values + place * size);
    }

    void merge_sections(const fv_kernels & kernels, int output) {
        tree.start(n_sections);
        for (int section = 0; section < n_sections; ++section) {
            const size_t place = size_t(output) * n_sections + section;
            tree.add(kernels, 0, section, {section_sums[place], section_values + place * size});
        }
        finish(tree.total(kernels, 0), output);
    }

    // A sink takes its share of the softmax, and has no value.
    void finish(softmax_tree::result found, int output) const {
        float * y = row(out) + size_t(output) * size;
        if (found.sums.total == 0) {
            std::fill_n(y, size, 0.0f);
            return;
        }
        const ggml_tensor * sinks = out->src[4];
        const float         share =
            1 / (found.sums.total + (sinks ? std::exp(row(sinks)[output % n_heads] - found.sums.peak) : 0));
        std::transform(found.values, found.values + size, y, [&](float value) { return value * share; });
    }
};

} // namespace fv
