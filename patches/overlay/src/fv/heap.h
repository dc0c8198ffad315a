// glibc keeps freed pages that lie below any in use, such as those that held a file's metadata.
#pragma once

#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

inline void fv_return_freed_memory() {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
