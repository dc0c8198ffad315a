#pragma once

#include "common.h"

// Whether `fv run` reads the user's turns from standard input, which then is no part of the prompt.
inline bool fv_takes_turns(const common_params & params) {
    return params.interactive || params.interactive_first ||
           (params.conversation_mode == COMMON_CONVERSATION_MODE_ENABLED && !params.single_turn);
}
