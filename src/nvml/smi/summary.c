/* nvidia-smi with no options, -L and --version. */
#include "nvml/smi/field.h"
#include "nvml/smi/forms.h"
#include "nvml/smi/processes.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define FIELD(name) field_read(name, device).text
#define WITH_UNIT(name) field_read_with_unit(name, device, "").text

static const char rule[] =
    "+-----------------------------------------------------------------------------------------+";
static const char divided_rule[] =
    "+-----------------------------------------+------------------------+----------------------+";

/* The number alone, so whole watts, with `unit` after it. */
static struct value whole(const char *name, nvmlDevice_t device, const char *unit)
{
    struct value value = field_read(name, device);
    if (value.result == NVML_SUCCESS)
        snprintf(value.text, sizeof value.text, "%lld%s", value.number, unit);
    return value;
}

static const char *on_off(const char *name, nvmlDevice_t device)
{
    struct value value = field_read(name, device);
    return value.result != NVML_SUCCESS ? "N/A" : value.number ? "On" : "Off";
}

static void print_device(nvmlDevice_t device)
{
    struct value name = field_read("name", device), mode = field_read("compute_mode", device);
    if (strlen(name.text) > 30)
        memcpy(name.text + 27, "...", sizeof "...");
    bool ecc_is_off = strcmp(on_off("ecc.mode.current", device), "Off") == 0;
    printf("| %3s  %-30s %-3s |   %-16s %3s | %20s |\n", FIELD("index"), name.text, on_off("persistence_mode", device),
           FIELD("pci.bus_id"), on_off("display_active", device),
           ecc_is_off ? "Off" : FIELD("ecc.errors.uncorrected.volatile.total"));
    printf("|%4s %5s %5s %15s / %5s | %10s / %9s | %7s %12s |\n", WITH_UNIT("fan.speed"),
           whole("temperature.gpu", device, "C").text, FIELD("pstate"), whole("power.draw", device, "W").text,
           whole("enforced.power.limit", device, "W").text, WITH_UNIT("memory.used"), WITH_UNIT("memory.total"),
           WITH_UNIT("utilization.gpu"), mode.number == NVML_COMPUTEMODE_EXCLUSIVE_PROCESS ? "E. Process" : mode.text);
    printf("| %39s | %22s | %20s |\n%s\n", "", "", FIELD("mig.mode.current"), divided_rule);
}

/* Returns how many it printed. */
static unsigned print_processes(nvmlDevice_t device)
{
    enum { NAME_WIDTH = 35 };
    struct process_list list;
    processes_read(device, &list);
    for (unsigned i = 0; i < list.count; i++) {
        struct process_name name = processes_name(list.each[i].pid);
        /* The end of a long path says most. */
        char *shown = name.text;
        if (strlen(shown) > NAME_WIDTH)
            shown = memset(shown + strlen(shown) - NAME_WIDTH, '.', 3);
        printf("| %4s   N/A  N/A %15u      C   %-*s %7lluMiB |\n", FIELD("index"), list.each[i].pid, NAME_WIDTH, shown,
               field_mebibytes(list.each[i].usedGpuMemory));
    }
    return list.count;
}

void summary_print(const struct request *request)
{
    struct value driver = field_read("driver_version", NULL);
    printf("%-31.24s\n%s\n| NVIDIA-SMI %-22s Driver Version: %-14s CUDA Version: %-8s |\n%s\n",
           ctime(&(time_t){time(NULL)}), rule, driver.text, driver.text, field_read(".cuda_version", NULL).text,
           divided_rule);
    puts("| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |\n"
         "| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |\n"
         "|                                         |                        |               MIG M. |\n"
         "|=========================================+========================+======================|");
    for (unsigned i = 0; i < request->device_count; i++)
        print_device(request->devices[i]);
    printf("\n%s\n", rule);
    puts("| Processes:                                                                              |\n"
         "|  GPU   GI   CI              PID   Type   Process name                        GPU Memory |\n"
         "|        ID   ID                                                               Usage      |\n"
         "|=========================================================================================|");
    unsigned processes = 0;
    for (unsigned i = 0; i < request->device_count; i++)
        processes += print_processes(request->devices[i]);
    if (!processes)
        printf("|  %-86s |\n", "No running processes found");
    puts(rule);
}

void summary_print_list(const struct request *request)
{
    for (unsigned i = 0; i < request->device_count; i++) {
        nvmlDevice_t device = request->devices[i];
        printf("GPU %s: %s (UUID: %s)\n", FIELD("index"), FIELD("name"), FIELD("uuid"));
    }
}

void summary_print_version(void)
{
    nvmlDevice_t device = NULL;
    printf("NVIDIA-SMI version  : %s (Yonder " YONDER_VERSION ")\nNVML version        : %s\nDRIVER version      : %s\n"
           "CUDA Version        : %s\n",
           FIELD("driver_version"), FIELD(".nvml_version"), FIELD("driver_version"), FIELD(".cuda_version"));
}
