#include "nvml/smi/readers.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define PUT(...) snprintf(out->text, sizeof out->text, __VA_ARGS__)

/* Not every reader needs the field and the device. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* An empty string is how NVML says that a card has no serial number, say. */
static nvmlReturn_t unless_empty(nvmlReturn_t result, const struct reading *out)
{
    return result == NVML_SUCCESS && !*out->text ? NVML_ERROR_NOT_SUPPORTED : result;
}

nvmlReturn_t read_text(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    return unless_empty(field->call.text(device, out->text, sizeof out->text), out);
}

nvmlReturn_t read_indexed(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    unsigned number = 0;
    nvmlReturn_t result = field->call.indexed(device, field->arguments[0], &number);
    out->number = number;
    return result;
}

nvmlReturn_t read_pair(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    unsigned numbers[2] = {0};
    nvmlReturn_t result = field->call.pair(device, &numbers[0], &numbers[1]);
    out->number = numbers[field->arguments[0]];
    return result;
}

nvmlReturn_t read_member(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    /* Larger than any structure that the table names. */
    unsigned long long structure[128] = {field->member.version};
    nvmlReturn_t result = field->call.structure(device, structure);
    /* On a little-endian machine this widens a member of any size. */
    memcpy(&out->number, (char *)structure + field->member.offset, field->member.size);
    if (field->member.is_signed && field->member.size == sizeof(int))
        out->number = (int)out->number;
    return result;
}

nvmlReturn_t read_member_bit(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    nvmlReturn_t result = read_member(field, device, out);
    out->number = (out->number & field->arguments[0]) != 0;
    return result;
}

long long reader_number(nvmlValueType_t type, nvmlValue_t value)
{
    switch (type) {
    case NVML_VALUE_TYPE_DOUBLE:
        return (long long)value.dVal;
    case NVML_VALUE_TYPE_UNSIGNED_INT:
        return value.uiVal;
    case NVML_VALUE_TYPE_SIGNED_INT:
        return value.siVal;
    case NVML_VALUE_TYPE_UNSIGNED_SHORT:
        return value.usVal;
    default:
        return value.sllVal;
    }
}

nvmlReturn_t read_field_value(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    nvmlFieldValue_t value = {.fieldId = field->arguments[0], .scopeId = field->arguments[1]};
    nvmlReturn_t result = nvmlDeviceGetFieldValues(device, 1, &value);
    out->number = reader_number(value.valueType, value.value);
    return result == NVML_SUCCESS ? value.nvmlReturn : result;
}

nvmlReturn_t read_inforom(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    return unless_empty(nvmlDeviceGetInforomVersion(device, field->arguments[0], out->text, sizeof out->text), out);
}

nvmlReturn_t read_ecc_errors(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    const unsigned type = field->arguments[0], counter = field->arguments[1], location = field->arguments[2];
    unsigned long long errors = 0;
    nvmlReturn_t result = location == NVML_MEMORY_LOCATION_COUNT
                              ? nvmlDeviceGetTotalEccErrors(device, type, counter, &errors)
                              : nvmlDeviceGetMemoryErrorCounter(device, type, counter, location, &errors);
    out->number = (long long)errors;
    return result;
}

nvmlReturn_t read_retired_pages(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    unsigned long long addresses[QUERY_MAX_ELEMENTS];
    unsigned count = QUERY_MAX_ELEMENTS;
    nvmlReturn_t result = nvmlDeviceGetRetiredPages(device, field->arguments[0], &count, addresses);
    out->number = count;
    return result;
}

nvmlReturn_t read_remapped_rows(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    unsigned numbers[4] = {0};
    nvmlReturn_t result = nvmlDeviceGetRemappedRows(device, &numbers[0], &numbers[1], &numbers[2], &numbers[3]);
    out->number = numbers[field->arguments[0]];
    return result;
}

nvmlReturn_t read_encoder_stats(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    unsigned numbers[3] = {0};
    nvmlReturn_t result = nvmlDeviceGetEncoderStats(device, &numbers[0], &numbers[1], &numbers[2]);
    out->number = numbers[field->arguments[0]];
    return result;
}

nvmlReturn_t read_dram_encryption(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    nvmlDramEncryptionInfo_t modes[2] = {{.version = nvmlDramEncryptionInfo_v1},
                                         {.version = nvmlDramEncryptionInfo_v1}};
    nvmlReturn_t result = nvmlDeviceGetDramEncryptionMode(device, &modes[0], &modes[1]);
    out->number = modes[field->arguments[0]].encryptionState;
    return result;
}

nvmlReturn_t read_fabric(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    nvmlGpuFabricInfo_t fabric = {0};
    nvmlReturn_t result = nvmlDeviceGetGpuFabricInfo(device, &fabric);
    enum fabric_part part = field->arguments[0];
    /* All but the state have a meaning only once the GPU has joined the fabric. */
    if (result == NVML_SUCCESS && (fabric.state == NVML_GPU_FABRIC_STATE_NOT_SUPPORTED ||
                                   (part != FABRIC_STATE && fabric.state != NVML_GPU_FABRIC_STATE_COMPLETED)))
        return NVML_ERROR_NOT_SUPPORTED;
    out->number = part == FABRIC_STATE ? fabric.state : fabric.cliqueId;
    if (part == FABRIC_STATUS)
        PUT("%s", nvmlErrorString(fabric.status));
    for (size_t i = 0; part == FABRIC_CLUSTER && i < sizeof fabric.clusterUuid; i++)
        sprintf(strchr(out->text, '\0'), "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", fabric.clusterUuid[i]);
    return result;
}

nvmlReturn_t read_timestamp(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char seconds[32];
    strftime(seconds, sizeof seconds, "%Y/%m/%d %H:%M:%S", localtime_r(&now.tv_sec, &(struct tm){0}));
    PUT("%s.%03ld", seconds, now.tv_nsec / 1000000);
    return NVML_SUCCESS;
}

nvmlReturn_t read_count(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    unsigned count = 0;
    nvmlReturn_t result = nvmlDeviceGetCount_v2(&count);
    out->number = count;
    return result;
}

nvmlReturn_t read_driver_version(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    return nvmlSystemGetDriverVersion(out->text, sizeof out->text);
}

/* NVML's own "13.580.178.04" is shown as "580.178". */
nvmlReturn_t read_nvml_version(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    char whole[NVML_SYSTEM_NVML_VERSION_BUFFER_SIZE] = "", *rest = whole;
    nvmlReturn_t result = nvmlSystemGetNVMLVersion(whole, sizeof whole);
    strsep(&rest, ".");
    const char *major = strsep(&rest, "."), *minor = strsep(&rest, ".");
    if (minor)
        PUT("%s.%s", major, minor);
    return unless_empty(result, out);
}

nvmlReturn_t read_cuda_version(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    int version = 0;
    nvmlReturn_t result = nvmlSystemGetCudaDriverVersion_v2(&version);
    PUT("%d.%d", version / 1000, version % 1000 / 10);
    return result;
}

nvmlReturn_t read_bus_id(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    nvmlPciInfo_t pci = {0};
    nvmlReturn_t result = nvmlDeviceGetPciInfo_v3(device, &pci);
    PUT("%.*s", (int)sizeof pci.busId, pci.busId);
    return result;
}

nvmlReturn_t read_compute_capability(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    int major = 0, minor = 0;
    nvmlReturn_t result = nvmlDeviceGetCudaComputeCapability(device, &major, &minor);
    PUT("%d.%d", major, minor);
    return result;
}

nvmlReturn_t read_gsp_version(const struct field *field, nvmlDevice_t device, struct reading *out)
{
    return unless_empty(nvmlDeviceGetGspFirmwareVersion(device, out->text), out);
}
