/* Reports a private table or slot that a library asks for and the client lacks. A new release of CUDA may fail for lack
 * of one.
 *
 * NVIDIA's libraries also probe for functions that they can do without. So a line is printed at once only for what the
 * runtime itself needs, or what is asked before any context exists. The rest is printed if the program then fails. */
#pragma once

#include "wire/call.h"

/* `caller` is an address in the code that asked. `slot` is negative if the whole table is unknown. */
void private_note_unknown(const uint8_t id[sizeof(CUuuid)], int slot, const void *caller, bool urgent);
