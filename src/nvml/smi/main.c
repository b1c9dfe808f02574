/* nvidia-smi for a remote GPU: the forms that only read. It is an ordinary user of NVML. */
#include "nvml/smi/fail.h"
#include "nvml/smi/forms.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static nvmlReturn_t find_device(const char *id, nvmlDevice_t *device)
{
    char *end;
    unsigned long index = strtoul(id, &end, 10);
    if (isdigit((unsigned char)*id) && !*end && index < QUERY_MAX_DEVICES)
        return nvmlDeviceGetHandleByIndex_v2((unsigned)index, device);
    if (strchr(id, ':'))
        return nvmlDeviceGetHandleByPciBusId_v2(id, device);
    return strchr(id, '-') ? nvmlDeviceGetHandleByUUID(id, device) : nvmlDeviceGetHandleBySerial(id, device);
}

static void choose_devices(struct request *request)
{
    if (request->ids.count > QUERY_MAX_DEVICES)
        FAIL(EXIT_USAGE, "-i takes at most %d GPUs.", QUERY_MAX_DEVICES);
    unsigned count = 0;
    for (; count < request->ids.count; count++)
        if (find_device(request->ids.each[count], &request->devices[count]) != NVML_SUCCESS)
            FAIL(EXIT_NOT_FOUND, "there is no GPU \"%s\". -L lists them.", request->ids.each[count]);
    while (!request->ids.count && count < QUERY_MAX_DEVICES &&
           nvmlDeviceGetHandleByIndex_v2(count, &request->devices[count]) == NVML_SUCCESS)
        count++;
    if (count == 0)
        FAIL(EXIT_NOT_FOUND, "the server shows no devices. Check its CUDA_VISIBLE_DEVICES.");
    request->device_count = count;
}

static void print_round(const struct request *request, bool is_first)
{
    switch (request->form) {
    case FORM_LIST:
        summary_print_list(request);
        break;
    case FORM_VERSION:
        summary_print_version();
        break;
    case FORM_QUERY_GPU:
    case FORM_QUERY_PROCESSES:
        if (is_first && !request->no_header)
            csv_print_header(request);
        csv_print_rows(request);
        break;
    case FORM_REPORT:
        report_print(request);
        break;
    case FORM_TOPOLOGY:
    case FORM_PCI_TOPOLOGY:
        topology_print_matrix(request);
        break;
    case FORM_PEERS:
        topology_print_peers(request);
        break;
    case FORM_NVLINK:
        topology_print_nvlinks(request);
        break;
    case FORM_DEVICE_MONITOR:
    case FORM_PROCESS_MONITOR:
        if (is_first)
            monitor_print_header(request);
        monitor_print_rows(request);
        break;
    default:
        summary_print(request);
    }
}

int main(int argc, char **argv)
{
    static struct request request;
    request_parse(&request, argc, argv);
    if (request.form == FORM_HELP_GPU || request.form == FORM_HELP_PROCESSES) {
        csv_print_help(&request);
        return 0;
    }
    csv_check(&request);
    report_check(&request);
    /* If this fails, the library has logged the cause. */
    if (nvmlInit_v2() != NVML_SUCCESS)
        return EXIT_NO_DRIVER;
    choose_devices(&request);
    if (request.file && !freopen(request.file, "w", stdout))
        FAIL(EXIT_FAILURE, "cannot write \"%s\": %s.", request.file, strerror(errno));
    for (long round = 0; !request.rounds || round < request.rounds; round++) {
        if (round > 0)
            nanosleep(&(struct timespec){request.period_ms / 1000, request.period_ms % 1000 * 1000000}, NULL);
        print_round(&request, round == 0);
        if (fflush(stdout) != 0)
            FAIL(EXIT_FAILURE, "cannot write: %s.", strerror(errno));
    }
    nvmlShutdown();
    return 0;
}
