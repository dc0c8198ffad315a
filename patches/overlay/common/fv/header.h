// What a GGUF says of itself, before it is loaded.
#pragma once

#include "ggml-cpp.h"
#include "gguf.h"

#include <string>

// A file that cannot be read has no keys. Loading it will say why.
class fv_header {
  public:
    explicit fv_header(const std::string & path)
        : file(path.empty() ? nullptr : gguf_init_from_file(path.c_str(), {/*no_alloc =*/true, nullptr})) {}

    bool has(const std::string & key) const { return file && gguf_find_key(file.get(), key.c_str()) >= 0; }

    bool has_tensor(const char * name) const { return file && gguf_find_tensor(file.get(), name) >= 0; }

    bool is_true(const char * key) const {
        const int64_t id = find(key, GGUF_TYPE_BOOL);
        return id >= 0 && gguf_get_val_bool(file.get(), id);
    }

    bool is_false(const std::string & key) const {
        return find(key.c_str(), GGUF_TYPE_BOOL) >= 0 && !is_true(key.c_str());
    }

    // 0 if there is none.
    uint32_t count(const std::string & key) const {
        const int64_t id = find(key.c_str(), GGUF_TYPE_UINT32);
        return id >= 0 ? gguf_get_val_u32(file.get(), id) : 0;
    }

    bool has_count(const std::string & key) const { return find(key.c_str(), GGUF_TYPE_UINT32) >= 0; }

    std::string architecture() const {
        const int64_t id = find("general.architecture", GGUF_TYPE_STRING);
        return id >= 0 ? gguf_get_val_str(file.get(), id) : "";
    }

    bool has_draft_head() const { return count(architecture() + ".nextn_predict_layers") > 0; }

  private:
    const gguf_context_ptr file;

    int64_t find(const char * key, gguf_type type) const {
        const int64_t id = file ? gguf_find_key(file.get(), key) : -1;
        return id >= 0 && gguf_get_kv_type(file.get(), id) == type ? id : -1;
    }
};
