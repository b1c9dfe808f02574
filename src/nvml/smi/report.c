/* nvidia-smi -q, as text or as XML. */
#include "nvml/smi/fail.h"
#include "nvml/smi/forms.h"
#include "nvml/smi/processes.h"
#include "nvml/smi/readers.h"
#include "nvml/smi/report_table.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <time.h>
#include <wchar.h>

enum { INDENT = 4, LABEL_WIDTH = 55 };

struct report {
    bool xml;
    int depth; /* 0 for the lines about the whole machine, 1 for a GPU's */
    nvmlDevice_t device;
    bool has_margins;
};

/* ---- Lines. Each takes a label for the text and a tag for the XML, and is left out if it has none for this report. */

static void print_tabs(const struct report *report)
{
    for (int i = 0; i <= report->depth; i++)
        putchar('\t');
}

/* A process may have any bytes in its name, and one that is not UTF-8 would make the whole document invalid. */
static void print_escaped(const char *text)
{
    for (size_t length; *text; text += length) {
        length = mbrtowc(NULL, text, strlen(text), &(mbstate_t){0});
        if (length > MB_LEN_MAX) {
            length = 1;
            putchar('?');
        } else if (strchr("<>&\"", *text)) {
            printf("&#%d;", *text);
        } else {
            fwrite(text, 1, length, stdout);
        }
    }
}

static void print_value(const struct report *report, const char *label, const char *tag, const char *text)
{
    if (report->xml && tag) {
        print_tabs(report);
        printf("<%s>", tag);
        print_escaped(text);
        printf("</%s>\n", tag);
    } else if (!report->xml && label) {
        int indent = report->depth * INDENT;
        printf("%*s%-*s: %s\n", indent, "", LABEL_WIDTH - indent, label, text);
    }
}

#define PRINT_FORMATTED(report, label, tag, ...)                                                                       \
    do {                                                                                                               \
        char formatted[FIELD_TEXT_SIZE];                                                                               \
        snprintf(formatted, sizeof formatted, __VA_ARGS__);                                                            \
        print_value(report, label, tag, formatted);                                                                    \
    } while (0)

static void open_group(struct report *report, const char *label, const char *tag)
{
    if (report->xml && tag) {
        print_tabs(report);
        printf("<%s>\n", tag);
    } else if (!report->xml && label) {
        printf("%*s%s\n", report->depth * INDENT, "", label);
    }
    report->depth++;
}

static void close_group(struct report *report, const char *tag)
{
    report->depth--;
    if (report->xml && tag) {
        print_tabs(report);
        printf("</%s>\n", tag);
    }
}

/* ---- Rows whose length depends on the GPU */

static void print_processes(struct report *report, const struct row *row)
{
    struct process_list list;
    processes_read(report->device, &list);
    if (!list.count && !report->xml) {
        print_value(report, row->label, NULL, "None");
        return;
    }
    open_group(report, row->label, row->tag);
    for (unsigned i = 0; i < list.count; i++) {
        /* The XML has each process in an element. The text has none, and indents what follows the process id. */
        if (report->xml)
            open_group(report, NULL, "process_info");
        print_value(report, "GPU instance ID", "gpu_instance_id", "N/A");
        print_value(report, "Compute instance ID", "compute_instance_id", "N/A");
        PRINT_FORMATTED(report, "Process ID", "pid", "%u", list.each[i].pid);
        report->depth += !report->xml;
        print_value(report, "Type", "type", "C");
        print_value(report, "Name", "process_name", processes_name(list.each[i].pid).text);
        PRINT_FORMATTED(report, "Used GPU Memory", "used_memory", "%llu MiB",
                        field_mebibytes(list.each[i].usedGpuMemory));
        close_group(report, "process_info");
    }
    close_group(report, row->tag);
}

static void print_supported_clocks(struct report *report, const struct row *row)
{
    unsigned memory[QUERY_MAX_ELEMENTS], graphics[QUERY_MAX_ELEMENTS], memory_count = QUERY_MAX_ELEMENTS;
    if (field_check(nvmlDeviceGetSupportedMemoryClocks(report->device, &memory_count, memory)) != NVML_SUCCESS) {
        print_value(report, row->label, row->tag, "N/A");
        return;
    }
    open_group(report, row->label, row->tag);
    for (unsigned i = 0; i < MIN(memory_count, QUERY_MAX_ELEMENTS); i++) {
        if (report->xml)
            open_group(report, NULL, "supported_mem_clock");
        PRINT_FORMATTED(report, "Memory", "value", "%u MHz", memory[i]);
        report->depth += !report->xml;
        unsigned count = QUERY_MAX_ELEMENTS;
        if (field_check(nvmlDeviceGetSupportedGraphicsClocks(report->device, memory[i], &count, graphics)) ==
            NVML_SUCCESS)
            for (unsigned j = 0; j < MIN(count, QUERY_MAX_ELEMENTS); j++)
                PRINT_FORMATTED(report, "Graphics", "supported_graphics_clock", "%u MHz", graphics[j]);
        close_group(report, "supported_mem_clock");
    }
    close_group(report, row->tag);
}

static void print_statistics(const struct report *report, const struct row *row, nvmlValueType_t type,
                             const nvmlSample_t *samples, unsigned count)
{
    long long least = LLONG_MAX, greatest = LLONG_MIN, sum = 0;
    unsigned long long first_us = ULLONG_MAX, last_us = 0;
    for (unsigned i = 0; i < count; i++) {
        long long number = reader_number(type, samples[i].sampleValue);
        least = MIN(least, number);
        greatest = MAX(greatest, number);
        sum += number;
        first_us = MIN(first_us, samples[i].timeStamp);
        last_us = MAX(last_us, samples[i].timeStamp);
    }
    PRINT_FORMATTED(report, "Duration", NULL, "%.2f sec", (double)(last_us - first_us) / 1e6);
    PRINT_FORMATTED(report, "Number of Samples", NULL, "%u", count);
    const char *const labels[] = {"Max", "Min", "Avg"};
    const long long numbers[] = {greatest, least, sum / count};
    for (int i = 0; i < 3; i++) {
        if (row->samples == NVML_TOTAL_POWER_SAMPLES)
            PRINT_FORMATTED(report, labels[i], NULL, "%.2f%s", (double)numbers[i] / 1000, row->suffix);
        else
            PRINT_FORMATTED(report, labels[i], NULL, "%lld%s", numbers[i], row->suffix);
    }
}

static void print_samples(struct report *report, const struct row *row)
{
    static const char *const labels[] = {"Duration", "Number of Samples", "Max", "Min", "Avg"};
    nvmlSample_t samples[QUERY_MAX_ELEMENTS];
    nvmlValueType_t type;
    unsigned count = QUERY_MAX_ELEMENTS;
    nvmlReturn_t result = field_check(nvmlDeviceGetSamples(report->device, row->samples, 0, &type, &count, samples));
    open_group(report, row->label, NULL);
    if (result == NVML_SUCCESS && count > 0)
        print_statistics(report, row, type, samples, MIN(count, QUERY_MAX_ELEMENTS));
    else
        for (size_t i = 0; i < sizeof labels / sizeof *labels; i++)
            print_value(report, labels[i], NULL, result == NVML_ERROR_NOT_FOUND ? nvmlErrorString(result) : "N/A");
    close_group(report, NULL);
}

/* ---- The tree */

static void print_field(const struct report *report, const struct row *row)
{
    struct value value = field_read_with_unit(row->field, report->device, " ");
    /* The XML has PCI's numbers without their "0x". */
    bool is_bare = report->xml && strncmp(row->field, "pci.", 4) == 0 && strncmp(value.text, "0x", 2) == 0;
    PRINT_FORMATTED(report, row->label, row->tag, "%.100s%s", value.text + (is_bare ? 2 : 0),
                    row->suffix && value.result == NVML_SUCCESS ? row->suffix : "");
}

static void print_row(struct report *report, const struct row *row) // NOLINT(misc-no-recursion)
{
    if (!(report->xml ? row->tag : row->label) || row->when == (report->has_margins ? WITHOUT_MARGINS : WITH_MARGINS))
        return;
    if (row->kind == ROW_PROCESSES) {
        print_processes(report, row);
    } else if (row->kind == ROW_SUPPORTED_CLOCKS) {
        print_supported_clocks(report, row);
    } else if (row->kind == ROW_SAMPLES) {
        print_samples(report, row);
    } else if (row->field) {
        print_field(report, row);
    } else {
        open_group(report, row->label, row->tag);
        for (const struct row *below = row + 1; below->depth > row->depth; below++)
            if (below->depth == row->depth + 1)
                print_row(report, below);
        close_group(report, row->tag);
    }
}

static bool is_in_section(const struct row *row, const char *section)
{
    return row->section && strcasecmp(row->section, section) == 0;
}

static bool is_wanted(const struct request *request, const struct row *row)
{
    for (unsigned i = 0; i < request->sections.count; i++)
        if (is_in_section(row, request->sections.each[i]))
            return true;
    return !request->sections.count && (request->xml || !row->only_in_section);
}

static void print_device(const struct request *request, nvmlDevice_t device)
{
    struct report report = {request->xml, 1, device, field_read(".tlimit.shutdown", device).result == NVML_SUCCESS};
    fputs(report.xml ? "\t<gpu id=\"" : "GPU ", stdout);
    print_escaped(field_read("pci.bus_id", device).text);
    puts(report.xml ? "\">" : "");
    for (const struct row *row = report_table; row->depth; row++)
        if (row->depth == 1 && is_wanted(request, row))
            print_row(&report, row);
    puts(report.xml ? "\t</gpu>\n" : "");
}

void report_check(const struct request *request)
{
    for (unsigned i = 0; i < request->sections.count; i++) {
        const struct row *row = report_table;
        while (row->depth && !is_in_section(row, request->sections.each[i]))
            row++;
        if (!row->depth)
            FAIL(EXIT_USAGE,
                 "\"%s\" is not a section. Use MEMORY, UTILIZATION, ECC, TEMPERATURE, POWER, CLOCK, COMPUTE, "
                 "PIDS, PERFORMANCE, SUPPORTED_CLOCKS, PAGE_RETIREMENT, ACCOUNTING, ENCODER_STATS, FBC_STATS, "
                 "ROW_REMAPPER, RESET_STATUS, SUPPORTED_GPU_TARGET_TEMP or GSP_FIRMWARE_VERSION.",
                 request->sections.each[i]);
    }
}

/* Units and their host interface cards belong to Tesla S-class systems, and none is ever leased. */
static void print_units(struct report *report)
{
    print_value(report, "HIC Info", NULL, "N/A");
    open_group(report, NULL, "hic_info");
    close_group(report, "hic_info");
    print_value(report, "Attached Units", "attached_units", "0");
    if (!report->xml)
        putchar('\n');
}

void report_print(const struct request *request)
{
    struct report report = {.xml = request->xml};
    setlocale(LC_CTYPE, "C.UTF-8");
    if (report.xml)
        printf("<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_%s_v13.dtd\">\n<nvidia_smi_log>\n",
               request->units ? "unit" : "device");
    else
        puts("\n==============NVSMI LOG==============\n");
    PRINT_FORMATTED(&report, "Timestamp", "timestamp", "%.24s", ctime(&(time_t){time(NULL)}));
    print_value(&report, "Driver Version", "driver_version", field_read("driver_version", NULL).text);
    print_value(&report, "CUDA Version", "cuda_version", field_read(".cuda_version", NULL).text);
    if (!report.xml)
        putchar('\n');
    if (request->units) {
        print_units(&report);
    } else {
        print_value(&report, "Attached GPUs", "attached_gpus", field_read("count", NULL).text);
        for (unsigned i = 0; i < request->device_count; i++)
            print_device(request, request->devices[i]);
    }
    if (report.xml)
        puts("</nvidia_smi_log>");
}
