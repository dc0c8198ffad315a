// Opens a code index, refusing any that is damaged or was made for other weights: the operations check nothing.
#include "index-file.h"

#include "ggml-fv-residuals.h"
#include "ggml-fv.h"
#include "index-saving.h"
#include "llama-impl.h"
#include "llama-model-loader.h"
#include "llama-model.h"
#include "require.h"
#include "tensor-hash.h"

#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>

namespace {

constexpr uint32_t INDEX_VERSION  = 1;
constexpr size_t   SMALLEST_INDEX = 2048; // longer than any header, so that a cut file gets our message alone
constexpr size_t   N_PIECES       = 16;

const std::string REMAKE = "; run `fv index` again";

// Empty if the index is to be looked for, and "off" if there is to be none.
std::string named_index(const char * choice) {
    const char *      variable = std::getenv("FV_INDEX");
    const std::string usual    = variable ? variable : "";
    if (!choice || (std::strcmp(choice, "auto") == 0 && usual == "off")) {
        return usual;
    }
    return std::strcmp(choice, "auto") == 0 ? "" : choice;
}

// The codes depend on every byte of the head. The rest only shaped the hidden states, and training changes all of it.
// With no index given, the head is taken in pieces too.
uint64_t fingerprint(llama_model_loader & loader, const fv_index * index) {
    fv_hash hash;
    for (const auto & entry : std::map(loader.weights_map.begin(), loader.weights_map.end())) {
        const auto & weight = entry.second;
        hash.add_facts(entry.first, weight.tensor);
        if (index && entry.first == index->head_name) {
            hash.add(index->tables.head, ggml_nbytes(weight.tensor));
            continue;
        }
        hash.add_pieces(ggml_nbytes(weight.tensor), N_PIECES, [&](size_t offset, size_t length, char * to) {
            loader.files.at(weight.idx)->seek(weight.offs + offset, SEEK_SET);
            loader.files.at(weight.idx)->read_raw(to, length);
        });
    }
    return hash.digest();
}

// Beside the name given, beside the file that it links to, and in the folder of those that would not last there.
std::string look_for_index(llama_model_loader & loader, const std::string & model_path) {
    namespace fs = std::filesystem;

    std::error_code       error;
    std::vector<fs::path> models = {fs::u8path(model_path), fs::canonical(fs::u8path(model_path), error)};
    if (const char * kept = std::getenv("FV_INDEX_FOLDER"); kept && !fs::is_empty(fs::u8path(kept), error) && !error) {
        models.push_back(fs::u8path(kept) / format("%016" PRIx64, fingerprint(loader, nullptr)));
    }
    // Of several, the newest is the one that `fv index` last made.
    fs::path found;
    for (fs::path & path : models) {
        if (!path.empty() && fs::exists(path += ".index", error) &&
            (found.empty() || fs::last_write_time(path, error) > fs::last_write_time(found, error))) {
            found = path;
        }
    }
    return found.u8string();
}

class index_reader {
  public:
    ggml_backend_buffer_ptr bytes;

    explicit index_reader(const std::string & path) {
        std::error_code error;
        fv_require(std::filesystem::is_regular_file(std::filesystem::u8path(path), error), "there is no such file");
        llama_file file(path.c_str(), "rb");
        fv_require(file.size() >= SMALLEST_INDEX, "it is cut short" + REMAKE);
        char magic[4];
        file.read_raw(magic, sizeof magic);
        fv_require(std::memcmp(magic, GGUF_MAGIC, sizeof magic) == 0, "it is not a code index");

        ggml_context * described = nullptr;
        header.reset(gguf_init_from_file(path.c_str(), {/*no_alloc =*/true, &described}));
        tensors.reset(described);
        fv_require(bool(header), "it is damaged, or from a later release" + REMAKE);
        fv_require(gguf_find_key(header.get(), "fv-index.format_version") >= 0, "it is not a code index");
        const uint32_t version = gguf_get_val_u32(header.get(), key("format_version", GGUF_TYPE_UINT32));
        fv_require(
            version == INDEX_VERSION,
            format("it has format version %u, and this build reads %u; upgrade frozen-vocab or run `fv index` again",
                   version, INDEX_VERSION));
        fv_require(gguf_get_alignment(header.get()) % 64 == 0, "it is damaged" + REMAKE);

        size = file.size();
        bytes.reset(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size));
        fv_require(bool(bytes), "there is no memory for it");
        file.seek(0, SEEK_SET);
        file.read_raw(ggml_backend_buffer_get_base(bytes.get()), size);
    }

    int64_t key(const std::string & name, gguf_type type) const {
        const int64_t id = gguf_find_key(header.get(), ("fv-index." + name).c_str());
        fv_require(id >= 0 && gguf_get_kv_type(header.get(), id) == type, "its key " + name + " is damaged" + REMAKE);
        return id;
    }

    std::string text(const char * name) const { return gguf_get_val_str(header.get(), key(name, GGUF_TYPE_STRING)); }
    uint32_t    count(const char * name) const { return gguf_get_val_u32(header.get(), key(name, GGUF_TYPE_UINT32)); }
    uint64_t    hash(const char * name) const { return gguf_get_val_u64(header.get(), key(name, GGUF_TYPE_UINT64)); }

    // Tensors must be asked for in the order of the file's checksum.
    template <class T> const T * tensor(const char * name, ggml_type type, int64_t length, int64_t rows = 1) {
        const ggml_tensor * found = ggml_get_tensor(tensors.get(), name);
        fv_require(found && found->type == type && found->ne[0] == length && ggml_nrows(found) == rows,
                   format("its tensor %s does not fit", name) + REMAKE);
        const size_t offset = gguf_get_data_offset(header.get()) +
                              gguf_get_tensor_offset(header.get(), gguf_find_tensor(header.get(), name));
        fv_require(offset <= size && ggml_nbytes(found) <= size - offset, "it is cut short" + REMAKE);
        const char * data = static_cast<const char *>(ggml_backend_buffer_get_base(bytes.get())) + offset;
        checksum.add(data, ggml_nbytes(found));
        return reinterpret_cast<const T *>(data);
    }

    // Earlier releases wrote neither of these keys.
    bool has(const char * name) const {
        return gguf_find_key(header.get(), (std::string("fv-index.") + name).c_str()) >= 0;
    }
    bool failed_its_check() const {
        return has("passed_check") && !gguf_get_val_bool(header.get(), key("passed_check", GGUF_TYPE_BOOL));
    }
    int fewest_rows(int n_vocab) const {
        return has("fewest_rows") ? int(std::min<uint32_t>(count("fewest_rows"), n_vocab))
                                  : fv_usual_fewest_rows(n_vocab);
    }

    bool is_intact() const { return checksum.digest() == hash("checksum"); }

  private:
    gguf_context_ptr header;
    ggml_context_ptr tensors;
    fv_hash          checksum;
    size_t           size = 0;
};

// A repacked head interleaves its rows. A tied embedding holds them plainly; failing that, the file does.
void find_head(const llama_model & model, llama_model_loader & loader, fv_index & index) {
    const auto *        weight = loader.get_weight(index.head_name.c_str());
    const ggml_tensor * used   = fv_head_of(model);
    fv_require(weight && used && index.head_name == used->name && ggml_is_matrix(used) &&
                   used->ne[1] == model.vocab.n_tokens(),
               "it was made for another model" + REMAKE);
    fv_require(fv_is_on_cpu(used), "the output matrix is not on the CPU");

    index.tables.n_vocab   = int(used->ne[1]);
    index.tables.width     = int(used->ne[0]);
    index.tables.head_type = used->type;
    for (const auto & [name, tensor] : model.tensors_by_name) {
        if (name == index.head_name && tensor->data && ggml_backend_buffer_is_host(tensor->buffer)) {
            index.tables.head = static_cast<const uint8_t *>(tensor->data);
            return;
        }
    }
    index.head_mapping = std::make_unique<llama_mmap>(loader.files.at(weight->idx).get(), /*prefetch =*/0);
    index.tables.head  = static_cast<const uint8_t *>(index.head_mapping->addr()) + weight->offs;
}

void read_tables(index_reader & file, ggml_fv_index & tables) {
    const uint32_t bits = file.count("code_bits");
    fv_require(bits > 0 && bits % 8 == 0 && bits <= GGML_FV_MAX_CODE_BITS, "its key code_bits is damaged" + REMAKE);
    const int64_t tokens = GGML_PAD(tables.n_vocab, GGML_FV_GROUP_TOKENS);

    tables.bits   = int(bits);
    tables.codes  = file.tensor<uint8_t>("codes", GGML_TYPE_FV_CODE, bits, tokens);
    tables.prior  = file.tensor<float>("prior", GGML_TYPE_F32, tokens);
    tables.scale  = file.tensor<uint16_t>("scale", GGML_TYPE_F16, tokens);
    tables.spread = file.tensor<uint16_t>("spread", GGML_TYPE_F16, tokens);
    tables.map    = file.tensor<uint16_t>("map", GGML_TYPE_F16, GGML_PAD(tables.width, GGML_FV_HALF_MULTIPLE), bits);
    tables.mean_state = file.tensor<float>("mean_state", GGML_TYPE_F32, tables.width);
    tables.mean_row   = file.tensor<float>("mean_row", GGML_TYPE_F32, tables.width);

    const float * constants = file.tensor<float>("constants", GGML_TYPE_F32, 2);
    tables.query_scale      = constants[0];
    tables.fewest_rows      = file.fewest_rows(tables.n_vocab);
    tables.set_typical_spread(constants[1]);
    fv_require(file.is_intact(), "it is damaged" + REMAKE);
}

std::shared_ptr<const fv_index> open_index(const llama_model & model, llama_model_loader & loader, bool is_named,
                                           fv_index_search & search) {
    index_reader file(search.path);
    auto         index = std::make_shared<fv_index>();
    index->head_name   = file.text("head");
    find_head(model, loader, *index);
    fv_require(file.hash("model_fingerprint") == fingerprint(loader, index.get()),
               "it was made for other weights" + REMAKE);
    read_tables(file, index->tables);
    index->bytes  = std::move(file.bytes);
    search.is_own = true;
    fv_require(fv_bytes_saved(fv_head_of(model), ggml_backend_buffer_get_size(index->bytes.get()),
                              index->tables.fewest_rows) > 0,
               "so small an output matrix is quicker to read whole");
    fv_require(is_named || !file.failed_its_check(),
               "it failed its check against the plain head; to use it all the same, name it in FV_INDEX");
    return index;
}

std::shared_ptr<const fv_index> own_index(const ggml_tensor * frozen_head, bool is_off, const std::string & model_path,
                                          fv_index_search & search) {
    if (is_off) {
        search.reason = "it is switched off";
        return nullptr;
    }
    auto index       = std::make_shared<fv_index>();
    index->head_name = frozen_head->name;
    index->tables    = static_cast<const ggml_fv_residuals *>(frozen_head->extra)->index;
    search.path      = model_path;
    search.is_own    = true;
    return index;
}

} // namespace

const ggml_tensor * fv_head_of(const llama_model & model) {
    return model.output ? model.output : model.tok_embd;
}

const char * fv_why_no_index(const llama_model & model) {
    const ggml_tensor * head = fv_head_of(model);
    if (ggml_fv_is_vocabulary(head)) {
        return "its head is made of codes already";
    }
    if (!head || !ggml_is_matrix(head) || ggml_is_empty(head) || !model.hparams.causal_attn) {
        return "it does not generate text from an output matrix";
    }
    return head->ne[0] > FV_MAX_INDEXED_WIDTH ? "its output matrix is too wide" : nullptr;
}

std::shared_ptr<const fv_index> fv_find_index(const llama_model & model, llama_model_loader & loader,
                                              const std::string & model_path, const char * choice,
                                              fv_index_search & search) {
    const std::string named = named_index(choice);
    if (const ggml_tensor * head = fv_head_of(model); head && head->type == GGML_TYPE_FV_RESIDUAL) {
        return own_index(head, named == "off", model_path, search);
    }
    if (const char * reason = fv_why_no_index(model)) {
        search.reason = reason;
    } else if (named == "off" || ggml_fv_is_switched_off()) {
        search.reason = "it is switched off";
    } else if (loader.files.empty() || (loader.no_alloc && !choice)) {
        search.reason = "no weights are loaded";
    } else if ((search.path = named.empty() ? look_for_index(loader, model_path) : named).empty()) {
        search.reason     = "none has been made";
        search.is_missing = true;
    }
    if (!search.reason.empty()) {
        return nullptr;
    }
    try {
        auto index = open_index(model, loader, !named.empty(), search);
        // The tools hide the library's lower levels by default, and llama-cli shows only errors.
        LLAMA_LOG_WARN("code index: using %s; FV_INDEX=off runs the plain head\n", search.path.c_str());
        return index;
    } catch (const std::exception & problem) {
        LLAMA_LOG_ERROR("code index: ignoring %s and running the plain head: %s\n", search.path.c_str(),
                        problem.what());
        search.reason = problem.what();
        return nullptr;
    }
}
