// Under our defaults, a failure that a user can mend is logged as one sentence, in place of llama.cpp's chain of
// errors.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

class fv_failures {
  public:
    enum verdict { KEEP, EXPLAINED, DROP };

    // For the text of an error, which it may replace.
    verdict rewrite(std::vector<char> & message) {
        const std::string text     = message.data();
        const std::string sentence = is_on ? explain(text) : "";
        if (!sentence.empty() && sentence != last) {
            const std::string line = "Error: " + (last = sentence) + "\n";
            message.resize(std::max(message.size(), line.size() + 1));
            std::memcpy(message.data(), line.c_str(), line.size() + 1);
            return EXPLAINED;
        }
        return !sentence.empty() || (!last.empty() && follows_from_another(text)) ? DROP : KEEP;
    }

  private:
    const bool  is_on = std::getenv("FV_DEFAULTS") && *std::getenv("FV_DEFAULTS");
    std::string last;

    static bool has_any(const std::string & text, std::initializer_list<const char *> parts) {
        return std::any_of(parts.begin(), parts.end(), [&](const char * part) { return text.find(part) != text.npos; });
    }

    // Empty if `start` is not there.
    static std::string after(const std::string & text, const std::string & start, const char * ends = "\n") {
        const size_t at = text.find(start), from = at + start.size();
        return at == text.npos ? "" : text.substr(from, text.find_first_of(ends, from) - from);
    }

    static std::string explain(const std::string & text) {
        if (has_any(text, {"insufficient memory", "std::bad_alloc", "Cannot allocate memory"})) {
            return "There is not enough memory, so lower the context with -c, or choose a smaller model or type.";
        }
        if (has_any(text, {"; ask for a smaller one"})) {
            return "A context of " + after(text, "a context of ", ";") + ", so lower the context with -c.";
        }
        if (const std::string count = after(text, "prompt is too long (", " "); !count.empty()) {
            return "The prompt has " + count + " tokens and the context has room for " + after(text, "max ", ")") +
                   ", so shorten it or raise -c.";
        }
        if (const std::string host = after(text, "bind HTTP server socket, hostname: ", ","); !host.empty()) {
            return "Port " + after(text, "port: ") + " on " + host +
                   " is in use or cannot be opened, so stop what holds it or choose another with --port.";
        }
        if (const std::string name = after(text, "unknown model architecture: "); !name.empty()) {
            return "This llama.cpp does not know the architecture " + name +
                   ", so upgrade frozen-vocab or choose another model.";
        }
        const std::string cause = after(text, "error loading model: ");
        return cause.empty() || has_any(cause, {"allocate"}) ? "" : "The model cannot be loaded: " + cause + ".";
    }

    static bool follows_from_another(const std::string & text) {
        return has_any(text, {"to allocate", "failed to load model", "to create context", "to create llama_context",
                              "exiting due to", "failed to initialize the context", "unable to load model"});
    }
};
