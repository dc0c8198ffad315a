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

static std::vector<const fv_kernels *> detect() {
    std::vector<const fv_kernels *> found;
#ifdef FV_HAVE_avx512vnni
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni")) {
        found.push_back(&fv_kernels_avx512vnni);
    }
#endif
#ifdef FV_HAVE_avx512bw
    if (__builtin_cpu_supports("avx512bw")) {
        found.push_back(&fv_kernels_avx512bw);
    }
#endif
#ifdef FV_HAVE_avx2
    unsigned   a, b, c, d;
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
#ifdef FV_HAVE_avxvnni
    if (avx2 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI)) {
        found.push_back(&fv_kernels_avxvnni);
    }
#endif
    if (avx2) {
        found.push_back(&fv_kernels_avx2);
    }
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
        const char * wanted = std::getenv("FV_KERNEL");
        int          index  = 0;
        while (wanted && *wanted && fv_kernels_supported(index) &&
               std::strcmp(fv_kernels_supported(index)->name, wanted) != 0) {
            ++index;
        }
        return fv_kernels_supported(index);
    }();
    return selected;
}
