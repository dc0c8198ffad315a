// Chooses the kernels at run time, so that one binary serves every CPU of its family.
#include "kernels.h"

#include <cstdlib>
#include <cstring>
#include <vector>

#if defined(FV_HAVE_avx2)
#include <cpuid.h>
#elif defined(FV_HAVE_neondot) && defined(__linux__)
#include <sys/auxv.h>
#endif

extern const fv_kernels fv_kernels_avx512vnni, fv_kernels_avx512bw, fv_kernels_avxvnni, fv_kernels_avx2;
extern const fv_kernels fv_kernels_neondot, fv_kernels_neon;

#ifdef FV_HAVE_avx2
// Asked directly, since clang-cl links no library for __builtin_cpu_supports.
static void detect_x86(std::vector<const fv_kernels *> & found) {
    constexpr unsigned AVX_STATE = 0x06, AVX512_STATE = 0xe6; // registers that the system must save

    unsigned   a, b, c, d, saved;
    const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_FMA | bit_F16C)) {
        return;
    }
    asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has(saved, AVX_STATE) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2)) {
        return;
    }
    [[maybe_unused]] const bool avx512 = has(saved, AVX512_STATE) && has(b, bit_AVX512F | bit_AVX512BW);
#ifdef FV_HAVE_avx512vnni
    if (avx512 && has(c, bit_AVX512VNNI)) {
        found.push_back(&fv_kernels_avx512vnni);
    }
#endif
#ifdef FV_HAVE_avx512bw
    if (avx512) {
        found.push_back(&fv_kernels_avx512bw);
    }
#endif
#ifdef FV_HAVE_avxvnni
    if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && has(a, 1 << 4)) { // AVX-VNNI
        found.push_back(&fv_kernels_avxvnni);
    }
#endif
    found.push_back(&fv_kernels_avx2);
}
#endif

static std::vector<const fv_kernels *> detect() {
    std::vector<const fv_kernels *> found;
#ifdef FV_HAVE_avx2
    detect_x86(found);
#endif
#if defined(FV_HAVE_neondot) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
        found.push_back(&fv_kernels_neondot);
    }
#elif defined(FV_HAVE_neondot) && defined(__APPLE__) && defined(__ARM_FEATURE_DOTPROD)
    found.push_back(&fv_kernels_neondot);
#endif
#ifdef FV_HAVE_neon
    found.push_back(&fv_kernels_neon);
#endif
    found.push_back(&fv_kernels_scalar);
    return found;
}

const fv_kernels * fv_kernels_supported(int index) {
    static const std::vector<const fv_kernels *> supported = detect();
    return size_t(index) < supported.size() ? supported[index] : nullptr;
}

const fv_kernels * fv_kernels_selected() {
    static const fv_kernels * const selected = [] {
        const char * wanted   = std::getenv("FV_KERNEL");
        const bool   is_named = wanted && *wanted && std::strcmp(wanted, "ggml") != 0;
        int          index    = 0;
        while (is_named && fv_kernels_supported(index) && std::strcmp(fv_kernels_supported(index)->name, wanted) != 0) {
            ++index;
        }
        return fv_kernels_supported(index);
    }();
    return selected;
}
