/* printf in kernels. The format comes from the program, so it never reaches the C library: each conversion is parsed
 * and rebuilt here. */
#pragma once

#include "ptx/run/runner.h"

void host_print(struct block *block, u8 *const *arguments);

/* Output collects in the runner. This writes it to standard output. */
void host_flush_output(struct runner *runner);
