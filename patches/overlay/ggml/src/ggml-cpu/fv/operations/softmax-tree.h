// Merges the results of attending to a token's parts in one fixed tree, four at a time. Any aligned power of four of
// the parts can then be merged by another thread, and change no bit.
#pragma once

#include "op.h"

#include <cmath>

namespace fv {

// The largest score, and the sum of exp(score - peak), which the values are not yet divided by.
struct softmax_sums {
    float peak  = 0;
    float total = 0;
};

class softmax_tree {
  public:
    static constexpr int BRANCHES = 4;

    struct result {
        softmax_sums  sums;
        const float * values;
    };

    softmax_tree(int n_queries, int most_parts, int size, scratch & memory)
        : n_queries(n_queries), size(size), sums(memory.own<softmax_sums>(size_t(levels_for(most_parts)) * n_queries)),
          values(memory.own<float>(size_t(levels_for(most_parts)) * n_queries * size)) {}

    void start(int n_parts) {
        n_levels = levels_for(n_parts);
        std::fill_n(sums, n_levels * n_queries, softmax_sums{});
    }

    // A query's parts must come in order. Those that it lacks may be left out only at the end.
    void add(const fv_kernels & kernels, int query, int part, result more) const {
        merge(kernels, query, more);
        for (int level = 0, done = part + 1; level + 1 < n_levels && done % BRANCHES == 0; done /= BRANCHES) {
            carry(kernels, query, level++);
        }
    }

    result total(const fv_kernels & kernels, int query) const {
        for (int level = 0; level + 1 < n_levels; ++level) {
            carry(kernels, query, level);
        }
        return at((n_levels - 1) * n_queries + query);
    }

  private:
    const int n_queries, size;

    softmax_sums * sums; // [level][query]
    float *        values;
    int            n_levels = 1;

    static int levels_for(int n_parts) { return n_parts <= BRANCHES ? 1 : 1 + levels_for(ceil_div(n_parts, BRANCHES)); }

    result at(int place) const { return {sums[place], values + size_t(place) * size}; }

    void carry(const fv_kernels & kernels, int query, int level) const {
        merge(kernels, (level + 1) * n_queries + query, at(level * n_queries + query));
        sums[level * n_queries + query] = {};
    }

    void merge(const fv_kernels & kernels, int place, result more) const {
        softmax_sums & own = sums[place];
        float *        y   = values + size_t(place) * size;
        if (more.sums.total == 0) {
            return;
        }
        if (own.total == 0) {
            own = more.sums;
            std::copy_n(more.values, size, y);
            return;
        }
        const float peak = std::max(own.peak, more.sums.peak);
        const float kept = std::exp(own.peak - peak), added = std::exp(more.sums.peak - peak);
        kernels.blend(more.values, added, kept, size, y);
        own = {peak, std::fma(own.total, kept, more.sums.total * added)};
    }
};

} // namespace fv
