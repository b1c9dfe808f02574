#include "server/usage/energy.h"

#include "link/link.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

const char *energy_source_name(enum energy_source source)
{
    static const char *const names[] = {[ENERGY_ESTIMATE] = "estimate", [ENERGY_NVML] = "nvml", [ENERGY_RAPL] = "rapl"};
    return names[source];
}

double energy_divide(struct energy *energy, double joules, double seconds, bool used, double idle_watts)
{
    energy->watts = joules / seconds;
    energy->idle_readings = used ? 0 : energy->idle_readings + 1;
    /* A counter lags, so the first idle reading after work may hold some of that work. Idle power is learnt from the
     * second on. */
    if (energy->idle_readings > 1)
        energy->learnt_idle_watts +=
            (energy->watts - energy->learnt_idle_watts) * (energy->learnt_idle_watts > 0 ? 0.2 : 1);
    double idle = used ? fmin(joules, seconds * (idle_watts < 0 ? energy->learnt_idle_watts : idle_watts)) : joules;
    energy->joules += joules;
    energy->idle_joules += idle;
    return joules - idle;
}

static bool read_line(const struct rapl *rapl, int zone, const char *name, char line[32])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/intel-rapl:%d/%s", rapl->folder, zone, name);
    FILE *file = fopen(path, "re");
    bool got = file && fgets(line, 32, file);
    if (file)
        fclose(file);
    return got;
}

double rapl_read(struct rapl *rapl)
{
    double joules = -1;
    char name[32], count[32], range[32];
    for (int zone = 0; zone < RAPL_MAX_PACKAGES && read_line(rapl, zone, "name", name); zone++) {
        /* Only the packages' zones are added up. The others, such as the whole platform's, include the packages. */
        if (strncmp(name, "package", strlen("package")) != 0 || !read_line(rapl, zone, "energy_uj", count) ||
            !read_line(rapl, zone, "max_energy_range_uj", range))
            continue;
        uint64_t now = strtoull(count, NULL, 10), before = rapl->microjoules[zone];
        uint64_t step = now - before + (now < before ? strtoull(range, NULL, 10) : 0);
        rapl->microjoules[zone] = now;
        joules = fmax(joules, 0) + (double)step / 1e6;
    }
    return joules;
}

int sensor_main(char **uuids)
{
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    __typeof__(nvmlInit_v2) *init = nvml ? dlsym(nvml, "nvmlInit_v2") : NULL;
    __typeof__(nvmlDeviceGetHandleByUUID) *find = nvml ? dlsym(nvml, "nvmlDeviceGetHandleByUUID") : NULL;
    __typeof__(nvmlDeviceGetTotalEnergyConsumption) *read_counter =
        nvml ? dlsym(nvml, "nvmlDeviceGetTotalEnergyConsumption") : NULL;
    if (!init || !find || !read_counter || init() != NVML_SUCCESS)
        return EXIT_FAILURE;
    nvmlDevice_t devices[ACCOUNT_MAX_DEVICES] = {0};
    for (unsigned i = 0; i < ACCOUNT_MAX_DEVICES && uuids[i]; i++) {
        char name[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        snprintf(name, sizeof name, "GPU-%.80s", uuids[i]);
        if (find(name, &devices[i]) != NVML_SUCCESS)
            devices[i] = NULL;
    }
    for (char prompt; recv(LINK_CONTROL_FD, &prompt, 1, 0) == 1;) {
        struct sensor_reading reading = {0};
        for (unsigned i = 0; i < ACCOUNT_MAX_DEVICES; i++) {
            unsigned long long millijoules;
            if (devices[i] && read_counter(devices[i], &millijoules) == NVML_SUCCESS)
                reading.millijoules[i] = millijoules;
        }
        if (send(LINK_CONTROL_FD, &reading, sizeof reading, MSG_NOSIGNAL) < 0)
            break;
    }
    return EXIT_SUCCESS;
}
