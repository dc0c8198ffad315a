// The vector kernels, written once over the primitives that an instruction set's file defines before including this.
#pragma once

// clang-format off
#include "vector-rows.h"
#include "vector-attention.h"
#include "vector-codes.h"
#include "vector-index.h"
#include "vector-ternary.h"
#ifndef FV_NO_BLOCK_DOT
#include "blocks-x86.h"
#endif
#include "table.h"
// clang-format on
