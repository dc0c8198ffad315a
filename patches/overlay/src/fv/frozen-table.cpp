#include "frozen-table.h"

#include "parts.h"
#include "tensor-hash.h"

fv_frozen_table::fv_frozen_table(const fv_parts & parts, int64_t width, int64_t n_rows) {
    const auto create = [&](const char * ending, std::initializer_list<int64_t> shape, ggml_type type, int flags = 0) {
        tensors[ending] = parts.create(ending, shape, {type}, flags);
    };
    whole = parts.whole(GGML_TYPE_FV_RESIDUAL, width, n_rows, &table);

    const int64_t n_planes = parts.stored("residuals")->ne[1], tokens = GGML_PAD(n_rows, GGML_FV_GROUP_TOKENS);
    require(width > 0 && width <= GGML_FV_MAX_COLS && n_rows > 0 && n_planes <= INT32_MAX && n_planes >= n_rows);
    table.n_rows = int(n_rows);
    table.width  = int(width);

    const ggml_tensor * codes = parts.stored("codes");
    create("residuals", {table.padded_width(), n_planes}, GGML_TYPE_FV_RESIDUAL,
           codes ? 0 : llama_model_loader::TENSOR_READ_LAZY);
    create("depths", {n_rows}, GGML_TYPE_I8);
    create("steps", {tokens}, GGML_TYPE_F16);
    create("mean", {width}, GGML_TYPE_F32);
    create("checksum", {1}, GGML_TYPE_I64);
    if (!codes) {
        create("column_scales", {width}, GGML_TYPE_F32);
        whole.nb[0] = ggml_type_size(whole.type); // Gemma 3n takes a view of the first row
        return;
    }
    const int64_t bits = codes->ne[0];
    require(bits > 0 && bits <= GGML_FV_MAX_CODE_BITS);
    create("codes", {bits, tokens}, GGML_TYPE_FV_CODE);
    create("bit_axes", {bits}, GGML_TYPE_I32);
    create("bit_weights", {bits}, GGML_TYPE_F32);
    create("code_scale", {tokens}, GGML_TYPE_F16);
    create("estimate_scale", {tokens}, GGML_TYPE_F16);
    create("spread", {tokens}, GGML_TYPE_F16);
    create("typical_spread", {1}, GGML_TYPE_F32);
    create("prior", {tokens}, GGML_TYPE_F32);
    create("map", {GGML_PAD(width, GGML_FV_HALF_MULTIPLE), table.padded_width()}, GGML_TYPE_F16);
    create("mean_state", {width}, GGML_TYPE_F32);
    table.index.n_vocab   = table.n_rows;
    table.index.width     = table.width;
    table.index.bits      = int(bits);
    table.index.residuals = &table;
}

void fv_frozen_table::require(bool holds) const {
    fv_require(holds, format("the frozen %s is damaged; download the file or run `fv freeze` again", whole.name));
}

void fv_frozen_table::finish(uint32_t fewest_rows) {
    check_sum();
    find_rows();
    table.steps         = data<uint16_t>("steps");
    table.mean          = data<float>("mean");
    table.column_scales = data<float>("column_scales");
    if (table.has_codes()) {
        read_index(fewest_rows);
    }
}

// Few rows of a table without codes are ever read, and it may be larger than memory.
void fv_frozen_table::check_sum() const {
    uint64_t sum = 0;
    for (const auto & [ending, tensor] : tensors) {
        if (ending != "checksum" && (ending != "residuals" || table.has_codes())) {
            sum += fv_hash().add(tensor->data, ggml_nbytes(tensor)).digest();
        }
    }
    require(sum == *data<uint64_t>("checksum"));
}

void fv_frozen_table::find_rows() {
    const int8_t * depths    = data<int8_t>("depths");
    const auto [least, most] = std::minmax_element(depths, depths + table.n_rows);
    require(*least >= 1 && *most <= GGML_FV_MOST_DEPTH &&
            std::accumulate(depths, depths + table.n_rows, int64_t(0)) == tensors.at("residuals")->ne[1]);

    first_plane.resize(table.n_rows + 1);
    for (int row = 0; row < table.n_rows; ++row) {
        first_plane[row + 1] = first_plane[row] + depths[row];
    }
    table.first_plane = first_plane.data();
    table.planes      = data<uint8_t>("residuals");
}

void fv_frozen_table::read_index(uint32_t fewest_rows) {
    ggml_fv_index & index = table.index;

    table.code_scale  = data<uint16_t>("code_scale");
    table.bit_axes    = data<int32_t>("bit_axes");
    table.bit_weights = data<float>("bit_weights");
    require(fewest_rows > 0 && std::all_of(table.bit_axes, table.bit_axes + index.bits,
                                           [&](int32_t axis) { return axis >= 0 && axis < table.padded_width(); }));

    index.codes       = data<uint8_t>("codes");
    index.prior       = data<float>("prior");
    index.scale       = data<uint16_t>("estimate_scale");
    index.spread      = data<uint16_t>("spread");
    index.map         = data<uint16_t>("map");
    index.mean_state  = data<float>("mean_state");
    index.mean_row    = table.mean;
    index.query_scale = std::sqrt(float(index.bits));
    index.fewest_rows = int(std::min<uint32_t>(fewest_rows, table.n_rows));
    index.set_typical_spread(*data<float>("typical_spread"));
}
