// The kernels of the instruction set that FV_ISA names.
#include "attention.h"
#include "codes.h"
#include "index.h"
#include "matmul.h"
#include "recurrent.h"
#include "residuals.h"
#include "rows.h"

#include "../table.h"

#define FV_TABLE_OF(name) fv_kernels_##name
#define FV_TABLE(name) FV_TABLE_OF(name)

extern "C" constexpr fv_kernels FV_TABLE(FV_ISA) = kernel_table(FV_QUOTED(FV_ISA), FEATURES);
