// The kernels that every instruction set has.
#pragma once

#include "table.h"
#include "vector-attention.h"
#include "vector-codes.h"
#include "vector-floats.h"
#include "vector-index.h"
#include "vector-matmul.h"
#include "vector-recurrent.h"
#include "vector-rows.h"
#include "vector-ternary.h"
