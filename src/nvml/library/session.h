/* The NVML library's links, one to each of the run's servers. They last from the first nvmlInit to the matching
 * nvmlShutdown; the child of a fork opens its own when it first needs one. Every function is safe from any thread. */
#pragma once

#include "nvml/protocol/query.h"

nvmlReturn_t session_open(void);
nvmlReturn_t session_close(void);

struct device_location {
    unsigned server;    /* its index among the run's servers */
    uint32_t pci_shift; /* that server's: see wire/pci.h */
};

/* These leave the output alone if they fail. */
nvmlReturn_t session_locate(nvmlDevice_t device, struct device_location *location);
nvmlReturn_t session_device_count(unsigned *count);
nvmlReturn_t session_device_at(unsigned index, nvmlDevice_t *device);
nvmlReturn_t session_device_index(nvmlDevice_t device, unsigned *index);

bool session_is_open(void);

/* The error, if any, with which a call that is answered in the client ends. */
static inline nvmlReturn_t session_check(bool arguments_are_valid)
{
    return !session_is_open()    ? NVML_ERROR_UNINITIALIZED
           : arguments_are_valid ? NVML_SUCCESS
                                 : NVML_ERROR_INVALID_ARGUMENT;
}

/* The same for a call about a device. */
static inline nvmlReturn_t session_check_device(nvmlDevice_t device, bool other_arguments_are_valid)
{
    return session_check(other_arguments_are_valid && session_device_index(device, &(unsigned){0}) == NVML_SUCCESS);
}

/* Forwards a call of queries.txt. */
nvmlReturn_t session_query(unsigned opcode, const uintptr_t *arguments);

/* The answer to a call that is neither forwarded nor answered in the client. */
nvmlReturn_t session_refuse(const char *function);
