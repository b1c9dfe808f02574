/* Gates: words in pinned memory that streams wait on, until the client says that work on another server is done. */
#pragma once

#include "wire/call.h"

void gate_open(uint32_t gate);
bool gate_is_open(uint32_t gate);

/* Makes later work in the stream wait until the gate has been opened. */
CUresult gate_hold_stream(CUcontext context, CUstream stream, uint32_t gate);

/* The last gate that was opened in each of YD_GATES words, or 0. */
uint32_t gate_last_opened(unsigned word);
