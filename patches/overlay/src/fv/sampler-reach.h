// Works out which tokens a sampler could promote. It closes llama-sampler.cpp, whose private structures it reads.
#include "fv/index-head.h"

namespace {

// An index finds this many of the likeliest tokens all but surely.
constexpr int   FV_SURE_RANKS = 128;
constexpr float FV_SURE_SHARE = 1e-3f; // and those with this share of the leader's probability

template <class T> const T & fv_settings(const llama_sampler * sampler) {
    return *static_cast<const T *>(sampler->ctx);
}

// Follows a chain until it has cut the candidates down to sure ones. A sampler that we do not know could do anything.
struct fv_sampler_walk {
    fv_sampler_reach reach;
    float            heat     = 1; // above 1, the estimated tail weighs more than the index allowed for
    bool             is_ended = false;

    void follow(const llama_sampler * sampler) {
        const llama_sampler_i * kind = sampler->iface;
        if (is_ended || kind == &llama_sampler_empty_i) {
            return;
        }
        if (kind == &llama_sampler_chain_i) {
            for (const auto & link : fv_settings<llama_sampler_chain>(sampler).samplers) {
                follow(link.ptr);
            }
        } else if (kind == &llama_sampler_logit_bias_i) {
            for (const llama_logit_bias & each : fv_settings<llama_sampler_logit_bias>(sampler).logit_bias) {
                (each.bias > 0 ? reach.raised : reach.lowered).push_back(each.token);
            }
        } else if (kind == &llama_sampler_penalties_i) {
            follow_penalties(fv_settings<llama_sampler_penalties>(sampler));
        } else if (kind == &llama_sampler_dry_i) {
            const auto & dry = fv_settings<llama_sampler_dry>(sampler);
            note(dry.last_tokens.to_vector(), dry.dry_multiplier < 0);
        } else if (kind == &llama_sampler_temp_i) {
            warm(fv_settings<llama_sampler_temp>(sampler).temp);
        } else if (kind == &llama_sampler_temp_ext_i) {
            const auto & dynamic = fv_settings<llama_sampler_temp_ext>(sampler);
            warm(dynamic.temp + std::max(dynamic.delta, 0.0f));
        } else if (kind == &llama_sampler_top_k_i) {
            is_ended = fv_settings<llama_sampler_top_k>(sampler).k <= FV_SURE_RANKS;
        } else if (kind == &llama_sampler_min_p_i) {
            is_ended = std::pow(fv_settings<llama_sampler_min_p>(sampler).p, heat) >= FV_SURE_SHARE;
        } else if (kind == &llama_sampler_greedy_i) {
            is_ended = true;
        } else if (heat > 1 || !goes_by_probability(kind)) {
            reach.any_token = is_ended = true;
        }
    }

  private:
    // These favour tokens for being likely, so they are as right as the distribution is.
    static bool goes_by_probability(const llama_sampler_i * kind) {
        return kind == &llama_sampler_top_p_i || kind == &llama_sampler_dist_i || kind == &llama_sampler_mirostat_i ||
               kind == &llama_sampler_mirostat_v2_i;
    }

    void warm(float temperature) {
        heat *= temperature;
        is_ended = temperature <= 0; // which keeps the leader alone
    }

    void follow_penalties(const llama_sampler_penalties & penalties) {
        note(penalties.prev.to_vector(),
             penalties.penalty_repeat < 1 || penalties.penalty_freq < 0 || penalties.penalty_present < 0);
    }

    void note(const std::vector<llama_token> & repeated, bool may_reward) {
        reach.lowered.insert(reach.lowered.end(), repeated.begin(), repeated.end());
        if (may_reward) {
            reach.raised.insert(reach.raised.end(), repeated.begin(), repeated.end());
        }
    }
};

} // namespace

fv_sampler_reach fv_reach_of(const llama_sampler * sampler) {
    fv_sampler_walk walk;
    walk.follow(sampler);
    return std::move(walk.reach);
}
