// Loads a table of tokens that `fv freeze` has stored as graded residuals. docs/format.md specifies its tensors.
#pragma once

#include "ggml-fv-residuals.h"

#include <map>
#include <string>

struct fv_parts;

class fv_frozen_table {
  public:
    ggml_fv_residuals table = {};
    ggml_tensor       whole = {}; // what the graph sees

    fv_frozen_table(const fv_parts & parts, int64_t width, int64_t n_rows);
    fv_frozen_table(const fv_frozen_table &) = delete;

    const ggml_tensor * mean_row() const { return tensors.at("mean"); }

    // Once the tensors have their data. It refuses a table that is damaged.
    void finish(uint32_t fewest_rows);

  private:
    std::map<std::string, ggml_tensor *> tensors; // by the endings of their names
    std::vector<uint32_t>                first_plane;

    template <class T> const T * data(const char * ending) const {
        const auto found = tensors.find(ending);
        return found == tensors.end() ? nullptr : static_cast<const T *>(found->second->data);
    }

    void require(bool holds) const;
    void check_sum() const;
    void find_rows();
    void read_index(uint32_t fewest_rows);
};
