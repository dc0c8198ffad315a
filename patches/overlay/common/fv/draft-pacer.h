// Rests a draft model while its drafts cost more time than they save, for longer each time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

class fv_draft_pacer {
  public:
    // Call this once for each pass of the model, with the length of the text so far. A pass that has its draft from
    // elsewhere is not free, and teaches nothing.
    bool may_draft(size_t length, bool is_free, int64_t now) {
        if (n_text == 0 || length <= n_text || length - n_text > LONGEST_DRAFT) { // another request
            resting   = 0;
            next_rest = SHORTEST_REST;
        } else if (was_free) {
            learn(float(length - n_text), float(now - started));
        }
        n_text             = length;
        started            = now;
        was_free           = is_free;
        return is_drafting = is_free && resting == 0;
    }

    // How many times as fast the last trial was.
    float gain() const { return last_gain; }

  private:
    static constexpr size_t LONGEST_DRAFT = 64;
    static constexpr int    TRIAL = 6, SHORTEST_REST = 2, LONGEST_REST = 128; // in passes

    size_t  n_text      = 0;
    int64_t started     = 0;
    bool    is_drafting = false, was_free = false;

    int   resting = 0, next_rest = SHORTEST_REST, tried = 0;
    float plain_time = 0, tokens = 0, time = 0, last_gain = 1;

    void learn(float written, float taken) {
        if (!is_drafting) {
            plain_time = plain_time > 0 ? std::min(taken, 1.1f * plain_time) : taken;
            resting    = std::max(resting - 1, 0);
            return;
        }
        tokens += written;
        time += taken;
        if (++tried == TRIAL) {
            last_gain = tokens * plain_time / std::max(time, 1.0f);

            const bool pays = last_gain > 1;
            resting         = pays ? 0 : next_rest;
            next_rest       = pays ? SHORTEST_REST : std::min(4 * next_rest, LONGEST_REST);
            tokens = time = float(tried = 0);
        }
    }
};
