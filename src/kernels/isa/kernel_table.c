// The function table of the instruction set being compiled, which kernels.c selects.
#include "kernels/isa/isa.h"

extern const kernels KERNEL(table);

#define ENTRY(kernel) .kernel = KERNEL(kernel),
const kernels KERNEL(table) = {.name = ISA_PATH, FOR_EACH_KERNEL(ENTRY)};
