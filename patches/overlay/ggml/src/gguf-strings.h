// A GGUF string array in one block of memory. As std::strings, 262,144 tokens take 17 MB while they are read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

class gguf_strings {
  public:
    void push_back(std::string_view text) {
        starts.push_back(chars.size());
        chars.append(text).push_back('\0');
    }

    size_t       size() const { return starts.size(); }
    const char * c_str(size_t i) const { return chars.data() + starts[i]; }

    std::string str(size_t i) const {
        return chars.substr(starts[i], (i + 1 < size() ? starts[i + 1] : chars.size()) - starts[i] - 1);
    }

    template <class Reader> bool read(const Reader & reader, size_t count) {
        std::string text;
        for (size_t i = 0; i < count; ++i) {
            if (!reader.read(text)) {
                return false;
            }
            push_back(text);
        }
        return true;
    }

  private:
    std::string         chars;
    std::vector<size_t> starts;
};
