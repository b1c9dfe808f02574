/* CUDA's interprocess handles. Memory and events are shared as memory files (memfd), and a handle is a token with which
 * another process gets the file from its owner. */
#pragma once

#include "cpu/core/driver.h"

/* The values are arbitrary tags, so that other bytes are unlikely to pass for a handle. */
enum ipc_kind { IPC_MEMORY = 0x6d637079, IPC_EVENT = 0x65637079 };

/* Returns a memory file of `size` zeros, or -1. */
int ipc_create_file(size_t size);

/* Writes a handle, which other processes can open for as long as `fd` stays open. */
CUresult ipc_handle_create(enum ipc_kind kind, int fd, size_t size, char bytes[CU_IPC_HANDLE_SIZE]);

/* Gets the file behind another process's handle; on success the caller must close `*fd`. On entry `*size` is the size
 * that the handle must state, or 0 for any; on return it is the stated size. */
CUresult ipc_handle_open(enum ipc_kind kind, const char *bytes, int *fd, size_t *size);
