/* nvidia-smi --query-gpu and --query-compute-apps. */
#include "nvml/smi/fail.h"
#include "nvml/smi/field.h"
#include "nvml/smi/forms.h"
#include "nvml/smi/processes.h"

#include <stdio.h>
#include <string.h>

/* The columns of a process. Those from OF_THE_GPU on are fields of the GPU that it runs on. */
enum { PID, NAME, MEMORY, OF_THE_GPU };
static const struct field process_table[] = {
    [PID] = {.names = "pid"},
    [NAME] = {.names = "process_name|name"},
    [MEMORY] = {.names = "used_gpu_memory|used_memory", .unit = "MiB"},
    [OF_THE_GPU] = {.names = "timestamp"},
    {.names = "gpu_name"},
    {.names = "gpu_bus_id"},
    {.names = "gpu_serial"},
    {.names = "gpu_uuid"},
    {0},
};

static const struct field *table_for(const struct request *request)
{
    return request->form == FORM_QUERY_PROCESSES || request->form == FORM_HELP_PROCESSES ? process_table : field_table;
}

static const struct field *find_column(const struct request *request, unsigned index)
{
    const char *name = request->columns.each[index];
    for (const struct field *field = table_for(request); field->names; field++)
        if (*name != '.' && field_is_named(field->names, name))
            return field;
    FAIL(EXIT_USAGE, "\"%s\" is not a field. --help-query-%s lists them.", name,
         table_for(request) == field_table ? "gpu" : "compute-apps");
}

void csv_check(const struct request *request)
{
    for (unsigned i = 0; i < request->columns.count; i++)
        find_column(request, i);
}

/* Exporters find the fields by reading this: each is in quotes, at the start of a line that follows an empty one. */
void csv_print_help(const struct request *request)
{
    puts("The fields that can be queried:");
    for (const struct field *field = table_for(request); field->names; field++) {
        if (*field->names == '.')
            continue;
        int length = (int)strcspn(field->names, "|");
        printf("\n\"%.*s\"", length, field->names);
        if (field->names[length])
            printf(" or \"%s\"", field->names + length + 1);
        putchar('\n');
    }
}

void csv_print_header(const struct request *request)
{
    for (unsigned i = 0; i < request->columns.count; i++) {
        const struct field *field = find_column(request, i);
        printf("%s%.*s", i ? ", " : "", (int)strcspn(field->names, "|"), field->names);
        if (field->unit)
            printf(" [%s]", field->unit);
    }
    putchar('\n');
}

static void print_field(const struct request *request, const char *name, nvmlDevice_t device)
{
    struct value value = request->no_units ? field_read(name, device) : field_read_with_unit(name, device, " ");
    printf(value.result == NVML_SUCCESS ? "%s" : "[%s]", value.text);
}

/* `process` is null for a row of --query-gpu. */
static void print_row(const struct request *request, nvmlDevice_t device, const nvmlProcessInfo_v2_t *process)
{
    for (unsigned i = 0; i < request->columns.count; i++) {
        ptrdiff_t column = process ? find_column(request, i) - process_table : OF_THE_GPU;
        fputs(i ? ", " : "", stdout);
        if (column == PID)
            printf("%u", process->pid);
        else if (column == NAME)
            fputs(processes_name(process->pid).text, stdout);
        else if (column == MEMORY)
            printf("%llu%s", field_mebibytes(process->usedGpuMemory), request->no_units ? "" : " MiB");
        else
            print_field(request, request->columns.each[i], device);
    }
    putchar('\n');
}

void csv_print_rows(const struct request *request)
{
    for (unsigned i = 0; i < request->device_count; i++) {
        if (request->form == FORM_QUERY_GPU) {
            print_row(request, request->devices[i], NULL);
            continue;
        }
        struct process_list list;
        processes_read(request->devices[i], &list);
        for (unsigned process = 0; process < list.count; process++)
            print_row(request, request->devices[i], &list.each[process]);
    }
}
