// Finds kernels at run time. CMakeLists.txt lists the variants that it built as FV_VARIANTS, best first.
#include "kernels.h"

#include <algorithm>

#ifndef FV_VARIANTS
#define FV_VARIANTS
#endif

#define FV_VARIANT(name) extern "C" const fv_kernels fv_kernels_##name;
FV_VARIANTS
#undef FV_VARIANT

const fv_kernels * fv_kernels_supported(int features, int index) {
#define FV_VARIANT(name) &fv_kernels_##name,
    for (const fv_kernels * kernels : {FV_VARIANTS & fv_kernels_scalar}) {
        if ((kernels->features & ~features) == 0 && index-- == 0) {
            return kernels;
        }
    }
    return nullptr;
}

const fv_matmul_kernels * fv_find_format(const fv_kernels * kernels, int type) {
    const fv_matmul_kernels * first = kernels->formats, *last = first + kernels->n_formats;
    const fv_matmul_kernels * found = std::find_if(first, last, [&](auto & each) { return each.format.type == type; });
    return found == last ? nullptr : found;
}
