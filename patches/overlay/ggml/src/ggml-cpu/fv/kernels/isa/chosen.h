// The primitives of the instruction set that FV_ISA names, over which the vector kernels are written.
#pragma once

#define FV_QUOTE(text) #text
#define FV_QUOTED(text) FV_QUOTE(text)

#include FV_QUOTED(FV_ISA.h)
