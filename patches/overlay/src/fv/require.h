#pragma once

#include <stdexcept>
#include <string>

inline void fv_require(bool holds, const std::string & problem) {
    if (!holds) {
        throw std::runtime_error(problem);
    }
}
