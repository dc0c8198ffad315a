// A number for each token of each hidden state, by which tokens are picked. A sample of them places a bar well enough.
#pragma once

#include "op.h"

#include <cmath>
#include <functional>

namespace fv {

class token_keys {
  public:
    static constexpr int SAMPLE_EVERY = 64;

    const int padded_vocab, n_samples;

    token_keys(int n_vocab, int n_states, scratch & memory)
        : padded_vocab(GGML_PAD(n_vocab, FV_GROUP_TOKENS)), n_samples(padded_vocab / SAMPLE_EVERY), n_vocab(n_vocab),
          keys(memory.shared<float>(size_t(n_states) * padded_vocab)),
          samples(memory.shared<float>(size_t(n_states) * n_samples)), ordered(memory.own<float>(n_samples)) {}

    float * of(int t) const { return keys + size_t(t) * padded_vocab; }

    // Call this once those whole groups have their keys.
    void pad_and_sample(int t, int first, int count) const {
        float * own = of(t);
        std::fill(own + std::min(first + count, n_vocab), own + first + count, NAN); // which lies between no two bars
        for (int sample = first / SAMPLE_EVERY; sample < (first + count) / SAMPLE_EVERY; ++sample) {
            const float key = own[sample * SAMPLE_EVERY + (uint32_t(sample) * 0x9e3779b9u >> 16) % SAMPLE_EVERY];

            samples[size_t(t) * n_samples + sample] = std::isnan(key) ? -INFINITY : key;
        }
    }

    // The keys that about so many tokens reach.
    std::pair<float, float> reached_by(int t, int fewer, int more) const {
        const int low  = std::min(std::max(more, fewer) / SAMPLE_EVERY, n_samples - 1),
                  high = std::min(fewer / SAMPLE_EVERY, low);
        std::copy_n(samples + size_t(t) * n_samples, n_samples, ordered);
        std::nth_element(ordered, ordered + low, ordered + n_samples, std::greater<float>());
        std::nth_element(ordered, ordered + high, ordered + low, std::greater<float>());
        return {ordered[high], ordered[low]};
    }

  private:
    const int n_vocab;

    float * keys;
    float * samples;
    float * ordered;
};

} // namespace fv
