// How `fv serve` and `fv chat` choose a slot's draft.
#pragma once

#include "fv/drafting.h"
#include "speculative.h"

// A plain draft model can read the text when it is next asked, in one batch, so that it costs nothing while it rests.
inline bool fv_reads_lazily(const common_params & params, common_context_seq_rm_type draft_removal) {
    return params.fv_defaults && params.mmproj.path.empty() && draft_removal == COMMON_CONTEXT_SEQ_RM_TYPE_PART &&
           params.speculative.types == std::vector{COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE};
}

inline bool fv_catch_up(llama_context * draft, llama_seq_id sequence, const llama_tokens & text) {
    common_batch batch(draft);
    for (size_t at = llama_memory_seq_pos_max(llama_get_memory(draft), sequence) + 1; at < text.size(); batch.clear()) {
        for (; at < text.size() && uint32_t(batch.size()) < llama_n_batch(draft); ++at) {
            batch.add(text[at], llama_pos(at), sequence, false);
        }
        if (llama_process(draft, LLAMA_PROCESS_TYPE_DECODE, batch.get()) != 0) {
            return false;
        }
    }
    return true;
}

// Fills the slot's draft if one is looked up, and says so. Otherwise the slot's chooser says whether a model may draft.
template <class Slot, class Slots>
bool fv_look_up_draft(Slot & slot, const Slots & slots, const common_params & params) {
    slot.drafts.asks_model = true;
    if (!params.fv_defaults || !slot.can_speculate() || !slot.spec_draft.empty() || params.speculative.has_synth() ||
        params.speculative.draft.probabilistic) {
        return false;
    }
    // With several clients, the batch is shared already.
    const auto & asked = slot.task->params;
    const bool   is_alone =
        std::count_if(slots.begin(), slots.end(), [](const Slot & each) { return each.is_processing(); }) == 1;
    const bool is_harmless = is_alone && llama_fv_bits_ignore_batches() && slot.inp_embd.empty() &&
                             !slot.audio_stream && !asked.post_sampling_probs && !asked.sampling.backend_sampling;

    llama_tokens text = slot.prompt.tokens.get_text_tokens();
    text.push_back(slot.sampled);

    const int most     = std::clamp<int>(slot.get_n_draft_max(), 0, llama_n_ubatch(slot.ctx_tgt) - 1);
    slot.spec_draft    = slot.drafts.choose(text, most, slot.looks_up && is_harmless,
                                            slot.spec && (is_harmless || !params.fv_takes_head));
    slot.has_looked_up = !slot.spec_draft.empty();
    if (slot.has_looked_up) {
        llama_memory_t memory = llama_get_memory(slot.ctx_tgt);
        slot.spec_ckpt.update_pos(slot.prompt.n_tokens(), llama_memory_seq_pos_min(memory, slot.id),
                                  llama_memory_seq_pos_max(memory, slot.id));
    }
    return slot.has_looked_up;
}
