// The tensors that stand behind one weight of a graph.
#pragma once

#include "llama-impl.h"
#include "llama-model-loader.h"
#include "require.h"
#include "weights.h"

#include <algorithm>

inline void fv_require_type(const llama_model_loader & loader, const std::string & name,
                            std::initializer_list<ggml_type> allowed) {
    const ggml_tensor * stored = loader.get_tensor_meta(name.c_str());
    fv_require(stored, "tensor " + name + " is missing");
    fv_require(std::count(allowed.begin(), allowed.end(), stored->type),
               format("tensor %s has type %s, but this model needs one such as %s there", stored->name,
                      ggml_type_name(stored->type), ggml_type_name(*allowed.begin())));
}

// Each has the weight's name, with another ending.
struct fv_parts {
    const llama_model_loader & loader;
    const LLM_TN_IMPL &        weight;
    const fv_tensor_maker &    make;

    LLM_TN_IMPL name(const char * ending) const { return {weight.arch, weight.tensor, ending, weight.bid, weight.xid}; }

    const ggml_tensor * stored(const char * ending) const { return loader.get_tensor_meta(name(ending).str().c_str()); }

    ggml_tensor * create(const char * ending, std::initializer_list<int64_t> shape,
                         std::initializer_list<ggml_type> allowed, int flags = 0) const {
        fv_require_type(loader, name(ending), allowed);
        return make(name(ending), shape, flags, /*is_plain =*/true);
    }

    // What the graph sees. Its strides are zero, since it has no bytes of its own.
    ggml_tensor whole(ggml_type type, int64_t width, int64_t n_rows, void * extra) const {
        ggml_tensor made = {};
        made.type        = type;
        made.extra       = extra;
        made.ne[0]       = width;
        made.ne[1]       = n_rows;
        made.ne[2] = made.ne[3] = 1;
        ggml_set_name(&made, weight.str().c_str());
        return made;
    }
};
