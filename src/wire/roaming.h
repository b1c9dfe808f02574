/* Which calls a process may rely on while it is *away*: on the CPU device, after it has started on a GPU, its *home*.
 * The program must go on seeing that GPU. So a call that is not listed as harmless waits until the process is home
 * again, and a process whose state comes from such a call does not leave. docs/roaming.md has the rule. */
#pragma once

#include "wire/call.h"

/* From ydWelcome, for a process that starts while its lease is away. The client connects again later. */
#define YD_ERROR_AWAY CUDA_ERROR_SYSTEM_NOT_READY

/* Whether the CPU device carries out this call as the GPU would. */
bool roaming_runs_anywhere(enum opcode opcode, const uint64_t *arguments, bool is_posted);

/* Whether what this call has made at home can be made again on the CPU device, and then at home. */
bool roaming_carries(enum opcode opcode);

/* Says in a clause why such a call takes the process home. Any number will do for `opcode`. */
void roaming_describe_need(uint64_t opcode, char *text, size_t capacity);
