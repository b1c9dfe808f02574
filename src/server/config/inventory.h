/* The devices that a server has. process/device_probe.h finds them. */
#pragma once

#include "account/account.h"
#include "pool/request.h"

struct inventory {
    enum device kind;
    char text[200]; /* names the devices, or says why there are none */
    bool too_old;   /* there is a driver, but workers cannot use it */
    unsigned count;
    struct device_facts {
        char name[96];
        char uuid[40]; /* as NVIDIA writes it after "GPU-" */
        uint64_t memory;
        int major, minor;    /* the compute capability */
        unsigned first_peer; /* devices with the same one can all reach each other's memory */
    } devices[ACCOUNT_MAX_DEVICES];
};

/* "gpu" or "cpu", as answers and metrics give it. */
static inline const char *inventory_kind_name(const struct inventory *inventory)
{
    return inventory->kind == DEVICE_CPU ? "cpu" : "gpu";
}
