/* nvidia-smi dmon and pmon. A figure that is not known is a dash. */
#include "nvml/smi/field.h"
#include "nvml/smi/forms.h"
#include "nvml/smi/processes.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

struct column {
    char group; /* the letter of -s that selects it */
    const char *name, *unit;
    const char *field;
};

static const struct column device_columns[] = {
    {'p', "pwr", "W", "power.draw"},
    {'p', "gtemp", "C", "temperature.gpu"},
    {'p', "mtemp", "C", "temperature.memory"},
    {'u', "sm", "%", "utilization.gpu"},
    {'u', "mem", "%", "utilization.memory"},
    {'u', "enc", "%", "utilization.encoder"},
    {'u', "dec", "%", "utilization.decoder"},
    {'u', "jpg", "%", "utilization.jpeg"},
    {'u', "ofa", "%", "utilization.ofa"},
    {'c', "mclk", "MHz", "clocks.mem"},
    {'c', "pclk", "MHz", "clocks.gr"},
    {'m', "fb", "MB", "memory.used"},
    {'m', "bar1", "MB", ".bar1.used"},
    {'m', "ccpm", "MB", "protected_memory.used"},
    {'t', "rxpci", "MB/s", ".pcie.received"},
    {'t', "txpci", "MB/s", ".pcie.sent"},
    {0},
};

/* print_process gives the figures in this order. */
static const struct column process_columns[] = {
    {'u', "sm", "%", NULL},  {'u', "mem", "%", NULL},   {'u', "enc", "%", NULL},
    {'u', "dec", "%", NULL}, {'u', "jpg", "%", NULL},   {'u', "ofa", "%", NULL},
    {'m', "fb", "MB", NULL}, {'m', "ccpm", "MB", NULL}, {0},
};

enum { UNKNOWN = -1 };

static void print_figure(long long figure)
{
    if (figure == UNKNOWN)
        printf("%6s ", "-");
    else
        printf("%6lld ", figure);
}

static void print_heading(const struct request *request, bool units)
{
    bool of_processes = request->form == FORM_PROCESS_MONITOR;
    putchar('#');
    if (request->date)
        printf("%-11s", units ? "YYYYMMDD" : "Date");
    if (request->time)
        printf("%-11s", units ? "HH:MM:SS" : "Time");
    printf(" %s ", units ? "Idx" : "gpu");
    if (of_processes)
        printf("%11s %6s ", units ? "#" : "pid", units ? "C/G" : "type");
    for (const struct column *column = of_processes ? process_columns : device_columns; column->group; column++)
        if (strchr(request->groups, column->group))
            printf("%6s ", units ? column->unit : column->name);
    puts(!of_processes ? "" : units ? "   name " : "   command ");
}

void monitor_print_header(const struct request *request)
{
    print_heading(request, false);
    print_heading(request, true);
}

static void start_row(const struct request *request, nvmlDevice_t device)
{
    struct tm now;
    localtime_r(&(time_t){time(NULL)}, &now);
    putchar(' ');
    if (request->date)
        printf("%04d%02d%02d   ", now.tm_year + 1900, now.tm_mon + 1, now.tm_mday);
    if (request->time)
        printf("%02d:%02d:%02d   ", now.tm_hour, now.tm_min, now.tm_sec);
    printf("%4s ", field_read("index", device).text);
}

static void print_device(const struct request *request, nvmlDevice_t device)
{
    start_row(request, device);
    for (const struct column *column = device_columns; column->group; column++) {
        if (!strchr(request->groups, column->group))
            continue;
        struct value value = field_read(column->field, device);
        /* PCIe's fields are in KB/s. */
        print_figure(value.result != NVML_SUCCESS ? UNKNOWN
                     : column->group == 't'       ? value.number / 1000
                                                  : value.number);
    }
    putchar('\n');
}

/* Either pointer may be null. With no process, the row says that the GPU has none. */
static void print_process(const struct request *request, nvmlDevice_t device, const nvmlProcessInfo_v2_t *process,
                          const nvmlProcessUtilizationSample_t *sample)
{
    long long figures[] = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
    if (sample)
        memcpy(figures, (long long[]){sample->smUtil, sample->memUtil, sample->encUtil, sample->decUtil},
               4 * sizeof *figures);
    start_row(request, device);
    struct process_name name = {"-"};
    if (process) {
        figures[6] = (long long)field_mebibytes(process->usedGpuMemory);
        name = processes_name(process->pid);
        printf("%10u %5s ", process->pid, "C");
    } else {
        printf("%10s %5s ", "-", "-");
    }
    for (size_t i = 0; process_columns[i].group; i++)
        if (strchr(request->groups, process_columns[i].group))
            print_figure(figures[i]);
    printf("   %-15.15s\n", basename(name.text));
}

static void print_processes(const struct request *request, nvmlDevice_t device)
{
    struct process_list list;
    processes_read(device, &list);
    nvmlProcessUtilizationSample_t samples[QUERY_MAX_PROCESSES];
    unsigned count = QUERY_MAX_PROCESSES;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    unsigned long long since_us = now.tv_sec * 1000000ULL + now.tv_nsec / 1000 - request->period_ms * 1000;
    if (field_check(nvmlDeviceGetProcessUtilization(device, samples, &count, since_us)) != NVML_SUCCESS)
        count = 0;
    for (unsigned i = 0; i < list.count; i++) {
        const nvmlProcessUtilizationSample_t *latest = NULL;
        for (const nvmlProcessUtilizationSample_t *sample = samples; sample < samples + count; sample++)
            if (sample->pid == list.each[i].pid && (!latest || sample->timeStamp > latest->timeStamp))
                latest = sample;
        print_process(request, device, &list.each[i], latest);
    }
    if (!list.count)
        print_process(request, device, NULL, NULL);
}

void monitor_print_rows(const struct request *request)
{
    for (unsigned i = 0; i < request->device_count; i++)
        (request->form == FORM_DEVICE_MONITOR ? print_device : print_processes)(request, request->devices[i]);
}
