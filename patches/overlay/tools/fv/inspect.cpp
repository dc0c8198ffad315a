// Prints what a model would get, as JSON, without loading its weights. It takes llama-server's options.
#include "arg.h"
#include "fv/draft-head.h"
#include "fv/report.h"
#include "log.h"

#include <cstdio>

int main(int argc, char ** argv) {
    common_params params;
    params.verbosity = LOG_LEVEL_ERROR;
    common_init();
    if (!common_params_parse(argc, argv, params, LLAMA_EXAMPLE_SERVER)) {
        return 1;
    }
    llama_backend_init();

    fv_take_draft_head(params, 1);

    const std::string variable = common_get_env("FV_INDEX");
    const std::string index    = !params.code_index.empty() ? params.code_index : !variable.empty() ? variable : "auto";
    const llama_model_ptr model = fv_load_without_weights(params, index);
    if (!model) {
        return 1;
    }
    std::printf("%s\n", fv_report(model.get(), nullptr, params).dump_safe().c_str());
}
