/* Where a device's energy is read, and how it divides into idle and work. */
#pragma once

#include "account/account.h"

enum energy_source { ENERGY_UNKNOWN, ENERGY_ESTIMATE, ENERGY_NVML, ENERGY_RAPL };

/* Null for the unknown. */
const char *energy_source_name(enum energy_source source);

struct energy {
    enum energy_source source;
    double learnt_idle_watts; /* 0 until the device has been seen idle */
    unsigned idle_readings;   /* in a row */
    double watts;             /* over the last reading */
    double joules, idle_joules;
};

/* Takes a reading: the device drew `joules` in `seconds`, and was `used` or not. Returns the part that is not idle.
 * `idle_watts` is negative to use what has been learnt. */
double energy_divide(struct energy *energy, double joules, double seconds, bool used, double idle_watts);

/* ---- The CPU's counters */

enum { RAPL_MAX_PACKAGES = 16 };

struct rapl {
    const char *folder;
    uint64_t microjoules[RAPL_MAX_PACKAGES];
};

#define RAPL_FOLDER "/sys/class/powercap"

/* What all packages have drawn since the last call, or a negative number if no counter can be read. */
double rapl_read(struct rapl *rapl);

/* ---- The GPUs' counters. The server loads no driver, so "yonder SENSOR_COMMAND UUID..." reads them for it. */

#define SENSOR_COMMAND "energy-sensor"

/* The answer to each packet that the server sends. 0 stands for a counter that cannot be read. */
struct sensor_reading {
    uint64_t millijoules[ACCOUNT_MAX_DEVICES];
};

int sensor_main(char **uuids);
