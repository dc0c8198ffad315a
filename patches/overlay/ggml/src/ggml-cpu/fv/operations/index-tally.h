// What the exact logits of an indexed head show, summed over parts of the vocabulary.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

namespace fv {

// How far off their estimates were.
struct misses {
    static constexpr int WORST_KEPT = 4;

    float errors  = 0; // squared
    float spreads = 0;

    std::array<std::pair<float, int>, WORST_KEPT> worst = {}; // spreads and token, in falling order

    void note(std::pair<float, int> miss) {
        if (!(worst.back() < miss)) {
            return;
        }
        worst.back() = miss;
        for (int i = WORST_KEPT - 1; i > 0 && worst[i] > worst[i - 1]; --i) {
            std::swap(worst[i], worst[i - 1]);
        }
    }

    void add(const misses & other) {
        errors += other.errors;
        spreads += other.spreads;
        std::for_each(other.worst.begin(), other.worst.end(), [&](auto miss) { note(miss); });
    }
};

// The best of some exact logits, and the sum of exp(logit - best).
struct lead {
    float logit = -INFINITY;
    int   token = 0;
    float mass  = 0;

    void add(const lead & other) {
        if (other.logit > logit) {
            *this = {other.logit, other.token, other.mass + mass * std::exp(logit - other.logit)};
        } else if (other.logit > -INFINITY) {
            mass += other.mass * std::exp(other.logit - logit);
        }
    }
};

} // namespace fv
