// Says how one of llama.cpp's tools will read a command line, so that `fv` need not guess.
//
//   fv-settings llama-completion|llama-cli|llama-server WORD...
//
// It writes pairs of a name and a value, each ended by a zero byte, since a path need not be text. There is a "word"
// for each word: its option's long name, "value", "bare", or "skip" for the `--` that ends the flags. The settings that
// follow come from config.ini, the variables and the flags together.
#include "arg.h"
#include "common.h"
#include "fv/turns.h"
#include "log.h"
#include "speculative.h"

#include <algorithm>
#include <cctype>
#include <climits>
#include <cstdio>
#include <map>
#include <set>
#include <stdexcept>

namespace {

// Only these are applied. Others read files, and a pipe that is read here would be lost to the tool.
const std::set<std::string> APPLIED = {"--model",
                                       "--model-draft",
                                       "--spec-type",
                                       "--mmproj",
                                       "--mmproj-url",
                                       "--mmproj-auto",
                                       "--escape",
                                       "--interactive",
                                       "--interactive-first",
                                       "--conversation",
                                       "--single-turn",
                                       "--host",
                                       "--port",
                                       "--api-prefix",
                                       "--api-key",
                                       "--api-key-file",
                                       "--models-dir",
                                       "--models-preset",
                                       "--code-index",
                                       "--spec-draft-code-index",
                                       "--server-base",
                                       "--webui",
                                       "--path"};

const std::string UNSET = "\n"; // stands for a model, without which some tools refuse to parse

void write(const char * name, const std::string & value) {
    std::printf("%s%c%s%c", name, 0, value.c_str(), 0);
}

void write_if(const char * name, bool holds) {
    write(name, holds ? "yes" : "");
}

bool looks_like_a_flag(const std::string & word) {
    const size_t dashes = word.find_first_not_of('-');
    return (dashes == 1 || dashes == 2) && std::isalpha(uint8_t(word[dashes])) &&
           word.find_first_of(" \t\r\n") == std::string::npos;
}

// Returns the words that APPLIED lists, with their values.
std::vector<std::string> describe_words(const std::string & tool, const std::vector<common_arg> & options,
                                        const std::vector<std::string> & words) {
    std::map<std::string, const common_arg *> by_name;
    for (const common_arg & option : options) {
        for (const std::string & name : option.get_args()) {
            by_name[name] = &option;
        }
    }
    std::vector<std::string> applied = {tool};

    bool flags_have_ended = false;
    for (auto word = words.begin(); word != words.end(); ++word) {
        std::string name = *word;
        if (string_starts_with(name, "--")) {
            std::replace(name.begin(), name.end(), '_', '-');
        }
        const auto found = flags_have_ended ? by_name.end() : by_name.find(name);
        if (!flags_have_ended && *word == "--index") { // ours, which the tool never sees
            write("word", *word);
            continue;
        }
        if (found == by_name.end()) {
            if (!flags_have_ended && looks_like_a_flag(*word)) {
                throw std::invalid_argument(tool + " has no flag " + *word +
                                            ". -h after the model's name lists its flags.");
            }
            write("word", !flags_have_ended && *word == "--" ? "skip" : "bare");
            flags_have_ended |= *word == "--";
            continue;
        }
        const common_arg & option   = *found->second;
        const int          n_values = option.handler_void || option.handler_bool ? 0 : option.handler_str_str ? 2 : 1;
        if (words.end() - word <= n_values) {
            throw std::invalid_argument(*word + " needs a value.");
        }
        if (std::any_of(option.args.begin(), option.args.end(),
                        [](const char * each) { return APPLIED.count(each); })) {
            applied.insert(applied.end(), word, word + 1 + n_values);
        }
        write("word", *std::find_if(option.args.begin(), option.args.end() - 1,
                                    [](const char * each) { return string_starts_with(each, "--"); }));
        for (int i = 0; i < n_values; ++i, ++word) {
            write("word", "value");
        }
    }
    return applied;
}

void describe_settings(const common_params & params) {
    write("model", params.model.path == UNSET ? "" : params.model.path);
    write("draft", params.speculative.draft.mparams.path);
    write("draft_kinds", common_speculative_type_name_str(params.speculative.types));
    write_if("chooses_drafts", params.speculative.types.size() == 1 && !params.speculative.has_dft());
    write("index", params.code_index);
    write("draft_index", params.speculative.draft.code_index == "auto" ? "" : params.speculative.draft.code_index);
    write_if("wants_mmproj", !params.no_mmproj && params.mmproj.empty());
    write_if("needs_no_model",
             !params.models_dir.empty() || !params.models_preset.empty() || !params.server_base.empty());
    write_if("escapes", params.escape);
    write_if("takes_turns", fv_takes_turns(params));
    write_if("wants_chat_page", params.ui && params.public_path.empty());
    write("host", params.hostnames.empty() ? "" : params.hostnames.front());
    write("port", params.port == INT_MIN ? "" : std::to_string(params.port));
    write("prefix", params.api_prefix);
    write("key", params.api_keys.empty() ? "" : params.api_keys.front());
}

} // namespace

int main(int argc, char ** argv) {
    const std::map<std::string, llama_example> tools = {{"llama-completion", LLAMA_EXAMPLE_COMPLETION},
                                                        {"llama-cli", LLAMA_EXAMPLE_CLI},
                                                        {"llama-server", LLAMA_EXAMPLE_SERVER}};
    if (argc < 2 || !tools.count(argv[1])) {
        std::fputs("usage: fv-settings llama-completion|llama-cli|llama-server WORD...\n", stderr);
        return 2;
    }
    common_params params;
    params.verbosity  = LOG_LEVEL_ERROR;
    params.model.path = UNSET;
    params.port       = INT_MIN;
    params.offline    = true;
    common_log_pause(common_log_main()); // the tool will say whatever there is to say
    try {
        const llama_example      tool    = tools.at(argv[1]);
        const auto               options = common_params_parser_init(params, tool).options;
        std::vector<std::string> applied = describe_words(argv[1], options, {argv + 2, argv + argc});

        std::vector<char *> pointers;
        for (std::string & word : applied) {
            pointers.push_back(word.data());
        }
        if (!common_params_parse(int(pointers.size()), pointers.data(), params, tool)) {
            return 1;
        }
    } catch (const std::exception & problem) {
        std::fprintf(stderr, "%s\n", problem.what());
        return 1;
    }
    describe_settings(params);
    return 0;
}
