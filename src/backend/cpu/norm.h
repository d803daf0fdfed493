// Runs the add + norm kernel over many rows, for the backend and for the public calls that need no model.
#pragma once

#include "base/thread_pool.h"
#include "kernels/kernels.h"

// Runs `parts` as one pass over the rows or as several, as the method in `args` says. Without a `pool`, it
// uses the thread count in `args`.
void norm_rows(const kernels *kernels, thread_pool *pool, const norm_kernel_args *args, unsigned parts);
