// The keys under one prefix, read with messages in place of ggml's aborts.
#pragma once

#include "gguf.h"
#include "require.h"

#include <cmath>
#include <set>
#include <vector>

class fv_keys {
  public:
    fv_keys(const gguf_context * file, const std::string & name) : file(file), prefix(name + ".") {}

    uint32_t    count(const char * name) const { return gguf_get_val_u32(file, find(name, GGUF_TYPE_UINT32)); }
    bool        flag(const char * name) const { return gguf_get_val_bool(file, find(name, GGUF_TYPE_BOOL)); }
    std::string text(const char * name) const { return gguf_get_val_str(file, find(name, GGUF_TYPE_STRING)); }
    bool        has(const char * name) const { return gguf_find_key(file, (prefix + name).c_str()) >= 0; }

    float real(const char * name) const { return gguf_get_val_f32(file, find(name, GGUF_TYPE_FLOAT32)); }

    std::vector<int8_t> flags(const char * name) const { return array<int8_t>(name, GGUF_TYPE_BOOL); }
    std::vector<float>  floats(const char * name) const { return array<float>(name, GGUF_TYPE_FLOAT32); }

    float finite(const char * name) const {
        const float value = real(name);
        fv_require(std::isfinite(value), "key " + prefix + name + " is not finite");
        return value;
    }

    // Whether the key holds the second of the two texts that it may.
    bool is_second(const char * name, const std::string & first, const std::string & second) const {
        const std::string value = text(name);
        fv_require(value == first || value == second,
                   std::string("the ") + name + " must be " + first + " or " + second + ", not " + value);
        return value == second;
    }

    // Without the prefix.
    std::vector<std::string> names() const {
        std::vector<std::string> found;
        for (int64_t i = 0; i < gguf_get_n_kv(file); ++i) {
            if (const std::string name = gguf_get_key(file, i); name.rfind(prefix, 0) == 0) {
                found.push_back(name.substr(prefix.size()));
            }
        }
        return found;
    }

    void allow_only(const std::set<std::string> & known) const {
        for (const std::string & name : names()) {
            fv_require(known.count(name), "key " + prefix + name + " is not part of the format");
        }
    }

    void require_version(const char * name, uint32_t known) const {
        fv_require(count(name) == known, "the file has format version " + std::to_string(count(name)) +
                                             " and this build reads version " + std::to_string(known) +
                                             "; upgrade frozen-vocab and run `fv build`");
    }

  private:
    const gguf_context * file;
    const std::string    prefix;

    // Empty if it holds another type.
    template <class T> std::vector<T> array(const char * name, gguf_type type) const {
        const int64_t id = find(name, GGUF_TYPE_ARRAY);
        if (gguf_get_arr_type(file, id) != type || gguf_get_arr_n(file, id) == 0) {
            return {};
        }
        const auto * values = static_cast<const T *>(gguf_get_arr_data(file, id));
        return {values, values + gguf_get_arr_n(file, id)};
    }

    int64_t find(const char * name, gguf_type type) const {
        const int64_t id = gguf_find_key(file, (prefix + name).c_str());
        fv_require(id >= 0, "key " + prefix + name + " is missing");
        fv_require(gguf_get_kv_type(file, id) == type,
                   "key " + prefix + name + " must have type " + gguf_type_name(type));
        return id;
    }
};
