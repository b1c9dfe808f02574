/* Stands in for NVIDIA's NVML: a card that draws 100 W, and 500 W from the time that the file $BUSY_SINCE holds. */
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

nvmlReturn_t nvmlInit_v2(void)
{
    usleep(300000); /* the real one is slow too */
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    *device = (nvmlDevice_t)uuid;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy)
{
    (void)device;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + (double)clock.tv_nsec / 1e9;
    char since[32] = "";
    FILE *file = fopen(getenv("BUSY_SINCE"), "re");
    double busy = file && fgets(since, sizeof since, file) ? now - strtod(since, NULL) : 0;
    if (file)
        fclose(file);
    *energy = (unsigned long long)(1e3 * (100 * now + 400 * busy));
    return NVML_SUCCESS;
}
