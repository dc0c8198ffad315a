// The keys under a file's architecture, read with messages in place of ggml's aborts.
#pragma once

#include "gguf.h"
#include "require.h"

#include <cmath>
#include <set>
#include <vector>

class fv_keys {
  public:
    fv_keys(const gguf_context * file, const std::string & architecture) : file(file), prefix(architecture + ".") {}

    uint32_t    count(const char * name) const { return gguf_get_val_u32(file, find(name, GGUF_TYPE_UINT32)); }
    bool        flag(const char * name) const { return gguf_get_val_bool(file, find(name, GGUF_TYPE_BOOL)); }
    std::string text(const char * name) const { return gguf_get_val_str(file, find(name, GGUF_TYPE_STRING)); }
    bool        has(const char * name) const { return gguf_find_key(file, (prefix + name).c_str()) >= 0; }

    // 0 if the array holds another type.
    size_t n_flags(const char * name) const {
        const int64_t id = find(name, GGUF_TYPE_ARRAY);
        return gguf_get_arr_type(file, id) == GGUF_TYPE_BOOL ? gguf_get_arr_n(file, id) : 0;
    }

    float finite(const char * name) const {
        const float value = gguf_get_val_f32(file, find(name, GGUF_TYPE_FLOAT32));
        fv_require(std::isfinite(value), "key " + prefix + name + " is not finite");
        return value;
    }

    // Empty if the array holds another type.
    std::vector<float> floats(const char * name) const {
        const int64_t id = find(name, GGUF_TYPE_ARRAY);
        if (gguf_get_arr_type(file, id) != GGUF_TYPE_FLOAT32) {
            return {};
        }
        const auto * values = static_cast<const float *>(gguf_get_arr_data(file, id));
        return {values, values + gguf_get_arr_n(file, id)};
    }

    // Whether the key holds the second of the two texts that it may.
    bool is_second(const char * name, const std::string & first, const std::string & second) const {
        const std::string value = text(name);
        fv_require(value == first || value == second,
                   std::string("the ") + name + " must be " + first + " or " + second + ", not " + value);
        return value == second;
    }

    void allow_only(const std::set<std::string> & known) const {
        for (int64_t i = 0; i < gguf_get_n_kv(file); ++i) {
            const std::string name = gguf_get_key(file, i);
            fv_require(name.rfind(prefix, 0) != 0 || known.count(name.substr(prefix.size())),
                       "key " + name + " is not part of the format");
        }
    }

  private:
    const gguf_context * file;
    const std::string    prefix;

    int64_t find(const char * name, gguf_type type) const {
        const int64_t id = gguf_find_key(file, (prefix + name).c_str());
        fv_require(id >= 0, "key " + prefix + name + " is missing");
        fv_require(gguf_get_kv_type(file, id) == type,
                   "key " + prefix + name + " must have type " + gguf_type_name(type));
        return id;
    }
};
