// The folder of the file that this code was loaded from.
#pragma once

#include <filesystem>
#include <string>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

// In UTF-8, and empty if it is not known.
static inline std::string fv_library_folder() {
    static const char inside = 0;
#ifdef _WIN32
    HMODULE      library = nullptr;
    std::wstring file(32768, 0);
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                       reinterpret_cast<LPCWSTR>(&inside), &library);
    file.resize(GetModuleFileNameW(library, file.data(), DWORD(file.size())));
#else
    Dl_info           library;
    const std::string file = dladdr(&inside, &library) ? library.dli_fname : "";
#endif
    return std::filesystem::path(file).parent_path().u8string();
}
