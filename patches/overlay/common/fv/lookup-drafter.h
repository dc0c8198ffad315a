// Guesses that the text goes on as it did the last time that it ended so. It learns how often that is right, and what
// each size of batch costs, and drafts only as many tokens as pay.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

class fv_lookup_drafter {
  public:
    static constexpr int MOST_TOKENS = 15; // with the token before them, as many rows as an index serves

    // A longer draft than `free_drafts` cannot be taken back in part, so its right tokens are then decoded again.
    explicit fv_lookup_drafter(int free_drafts = MOST_TOKENS) : free_drafts(free_drafts) {
        for (int n = 0; n <= MOST_TOKENS; ++n) {
            costs[n] = usual_cost(n);
        }
    }

    // Call this once for each pass of the model. `text` ends in the token that is about to be decoded. A draft must
    // promise more than `other_gain`, and stops before a token that ends the answer.
    template <class F>
    std::vector<int32_t> draft(const std::vector<int32_t> & text, int most, float other_gain, F is_end, int64_t now) {
        learn(text, now);

        const auto [follows, length] = longest_match(text);
        guess.clear();
        for (size_t at = follows; length > 0 && guess.size() <= MOST_TOKENS; ++at) {
            guess.push_back(at < text.size() ? text[at] : guess[at - text.size()]);
        }
        matched          = length;
        const int usable = int(std::find_if(guess.begin(), guess.end(), is_end) - guess.begin());

        n_drafted = best_count(std::min({most, MOST_TOKENS, usable}), std::max(other_gain, LEAST_GAIN));
        is_timed  = true;
        n_text    = text.size();
        started   = now;
        return {guess.begin(), guess.begin() + n_drafted};
    }

    // For a pass that also checks another draft, and so says nothing of the cost.
    void ignore_time() { is_timed = false; }

    // For a pass that `draft` was not called for.
    void skip() { n_text = 0; }

  private:
    static constexpr int    SHORTEST = 2, LONGEST = 24; // of a match
    static constexpr size_t FARTHEST = 32768;
    static constexpr float  MEMORY = 0.95f, LEAST_GAIN = 1.1f;

    struct record {
        float right, tried;
    };

    // For matches of 2, 3, 4 to 5, 6 to 11, 12 to 23 and more tokens.
    std::array<record, 6> records = {{{0.2f, 2}, {0.5f, 2}, {0.9f, 2}, {1.3f, 2}, {1.6f, 2}, {1.8f, 2}}};

    std::array<float, MOST_TOKENS + 1> costs; // of a pass with so many drafted tokens, over one with none
    float                              plain_time = 0;

    int free_drafts;

    std::vector<int32_t> guess;
    bool                 is_timed = false;
    int                  matched = 0, n_drafted = 0;
    size_t               n_text  = 0;
    int64_t              started = 0;

    static float usual_cost(int n) { return 1 + 0.2f * float(n); }

    record & record_of(int length) {
        return records[(length >= 3) + (length >= 4) + (length >= 6) + (length >= 12) + (length >= LONGEST)];
    }

    // Where the tokens after it start, and its length. Of two as long, the later.
    static std::pair<size_t, int> longest_match(const std::vector<int32_t> & text) {
        std::pair<size_t, int> best = {0, 0};
        for (size_t back = 1; back < std::min(text.size(), FARTHEST) && best.second < LONGEST; ++back) {
            const size_t end = text.size() - back;

            int length = 0;
            while (length < LONGEST && size_t(length) < end && text[end - 1 - length] == text.rbegin()[length]) {
                ++length;
            }
            best = length >= SHORTEST && length > best.second ? std::pair(end, length) : best;
        }
        return best;
    }

    // A guess is marked whether or not it was drafted.
    void learn(const std::vector<int32_t> & text, int64_t now) {
        if (n_text == 0 || text.size() <= n_text || text.size() > n_text + MOST_TOKENS + 1) {
            return;
        }
        bool was_replayed = false;
        for (size_t i = 0; i < std::min(guess.size(), text.size() - n_text); ++i) {
            record &   own      = record_of(matched + int(i));
            const bool is_right = guess[i] == text[n_text + i];
            own                 = {own.right * MEMORY + is_right, own.tried * MEMORY + 1};
            if (!is_right) {
                was_replayed = int(i) < n_drafted && n_drafted > free_drafts;
                break;
            }
        }
        if (is_timed && !was_replayed && text.size() <= n_text + n_drafted + 1) {
            learn_cost(float(now - started));
        }
    }

    void learn_cost(float taken) {
        // A pause of the machine's must not count in full, and a size that is out of use must get another chance.
        const auto blend = [](float & known, float found) { known += 0.4f * (std::min(found, 1.5f * known) - known); };
        if (n_drafted > 0) {
            blend(costs[n_drafted], std::max(taken / plain_time, 1.0f));
        } else if (plain_time > 0) {
            blend(plain_time, taken);
        } else {
            plain_time = taken;
        }
        for (int n = 1; n <= MOST_TOKENS; ++n) {
            costs[n] += 0.002f * (usual_cost(n) - costs[n]);
        }
    }

    int best_count(int most, float gain) {
        int   best   = 0;
        float chance = 1, tokens = 1, replays_cost = 0; // a replay also gives one more token
        for (int n = 1; plain_time > 0 && n <= most; ++n) {
            const record & own = record_of(matched + n - 1);
            replays_cost += chance * (1 - own.right / own.tried) * costs[n];
            tokens += chance *= own.right / own.tried;

            const float found = n > free_drafts ? (tokens + 1 - chance) / (costs[n] + replays_cost) : tokens / costs[n];
            if (found > gain) {
                gain = found;
                best = n;
            }
        }
        return best;
    }
};
