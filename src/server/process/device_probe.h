/* The devices of this machine, as a process that exists for nothing else finds them. */
#pragma once

#include "account/account.h"

enum device { DEVICE_GPU, DEVICE_CPU, DEVICE_NONE };

struct inventory {
    enum device kind;
    char text[200]; /* names the devices, or says why there are none */
    bool too_old;   /* there is a driver, but workers cannot use it */
    unsigned count;
    struct device_facts {
        char name[96];
        char uuid[40]; /* as NVIDIA writes it after "GPU-" */
        uint64_t memory;
    } devices[ACCOUNT_MAX_DEVICES];
};

/* Leaves the kind DEVICE_NONE if there is no such device. */
void inventory_take(enum device kind, struct inventory *out);

/* That process runs "yonder PROBE_COMMAND DRIVER", which calls this. */
#define PROBE_COMMAND "probe-devices"
int inventory_probe_main(const char *driver_path);
