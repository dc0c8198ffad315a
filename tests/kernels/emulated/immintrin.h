// Stands in for the compiler's header, so that the x86 kernels run on a CPU that lacks their instructions.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
