/* nvidia-smi topo and nvlink. The matrix has no network cards, since the server's are of no use to the program. */
#include "nvml/smi/field.h"
#include "nvml/smi/forms.h"
#include "nvml/smi/readers.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { MASK_WORDS = 128, WORD_BITS = sizeof(unsigned long) * CHAR_BIT };

/* NVIDIA's nvidia-smi underlines the heading even in a pipe, and scripts expect that. */
#define UNDERLINE "\033[4m"
#define PLAIN "\033[0m"

static bool is_active(nvmlDevice_t device, unsigned link)
{
    nvmlEnableState_t state = NVML_FEATURE_DISABLED;
    return field_check(nvmlDeviceGetNvLinkState(device, link, &state)) == NVML_SUCCESS && state == NVML_FEATURE_ENABLED;
}

/* Where a GPU's active NVLinks end. */
struct nvlinks {
    unsigned to_switches, count;
    nvmlPciInfo_t ends[NVML_NVLINK_MAX_LINKS];
};

static void read_nvlinks(nvmlDevice_t device, struct nvlinks *links)
{
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; link++) {
        nvmlIntNvLinkDeviceType_t type;
        if (!is_active(device, link))
            continue;
        if (nvmlDeviceGetNvLinkRemoteDeviceType(device, link, &type) == NVML_SUCCESS &&
            type == NVML_NVLINK_DEVICE_TYPE_SWITCH)
            links->to_switches++;
        else if (nvmlDeviceGetNvLinkRemotePciInfo_v2(device, link, &links->ends[links->count]) == NVML_SUCCESS)
            links->count++;
    }
}

static nvmlGpuP2PStatus_t peer_status(nvmlDevice_t device, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t index)
{
    nvmlGpuP2PStatus_t status;
    bool is_known = field_check(nvmlDeviceGetP2PStatus(device, other, index, &status)) == NVML_SUCCESS;
    return is_known && status < NVML_P2P_STATUS_UNKNOWN ? status : NVML_P2P_STATUS_UNKNOWN;
}

static unsigned count_nvlinks(nvmlDevice_t device, const struct nvlinks *links, nvmlDevice_t other)
{
    nvmlPciInfo_t pci;
    if (peer_status(device, other, NVML_P2P_CAPS_INDEX_NVLINK) != NVML_P2P_STATUS_OK ||
        nvmlDeviceGetPciInfo_v3(other, &pci) != NVML_SUCCESS)
        return 0;
    unsigned count = links->to_switches;
    for (const nvmlPciInfo_t *end = links->ends; end < links->ends + links->count; end++)
        count += end->domain == pci.domain && end->bus == pci.bus && end->device == pci.device;
    return count;
}

static const char *pci_path(nvmlDevice_t device, nvmlDevice_t other)
{
    nvmlGpuTopologyLevel_t level;
    if (field_check(nvmlDeviceGetTopologyCommonAncestor(device, other, &level)) != NVML_SUCCESS)
        return "N/A";
    return level <= NVML_TOPOLOGY_SINGLE       ? "PIX"
           : level <= NVML_TOPOLOGY_MULTIPLE   ? "PXB"
           : level <= NVML_TOPOLOGY_HOSTBRIDGE ? "PHB"
           : level <= NVML_TOPOLOGY_NODE       ? "NODE"
                                               : "SYS";
}

static bool has_bit(const unsigned long *mask, unsigned bit)
{
    return bit < MASK_WORDS * WORD_BITS && mask[bit / WORD_BITS] >> bit % WORD_BITS & 1;
}

/* As "0-3,8". */
static void print_mask(nvmlReturn_t result, const unsigned long *mask)
{
    const char *separator = "";
    for (unsigned bit = 0; result == NVML_SUCCESS && bit < MASK_WORDS * WORD_BITS; bit++) {
        if (!has_bit(mask, bit))
            continue;
        printf("%s%u", separator, bit);
        separator = ",";
        unsigned first = bit;
        while (has_bit(mask, bit + 1))
            bit++;
        if (bit > first)
            printf("-%u", bit);
    }
    if (!*separator)
        fputs("N/A", stdout);
}

static void print_heading(const struct request *request)
{
    fputs("\t" UNDERLINE, stdout);
    for (unsigned i = 0; i < request->device_count; i++)
        printf("GPU%s\t", field_read("index", request->devices[i]).text);
}

static void print_matrix_row(const struct request *request, nvmlDevice_t device)
{
    struct nvlinks links = {0};
    if (request->form == FORM_TOPOLOGY && request->device_count > 1)
        read_nvlinks(device, &links);
    printf("GPU%s\t", field_read("index", device).text);
    for (unsigned i = 0; i < request->device_count; i++) {
        nvmlDevice_t other = request->devices[i];
        unsigned count = other == device ? 0 : count_nvlinks(device, &links, other);
        if (count)
            printf("NV%u\t", count);
        else
            printf("%s\t", other == device ? " X " : pci_path(device, other));
    }
    unsigned long mask[MASK_WORDS];
    print_mask(nvmlDeviceGetCpuAffinity(device, MASK_WORDS, mask), mask);
    putchar('\t');
    print_mask(nvmlDeviceGetMemoryAffinity(device, MASK_WORDS, mask, NVML_AFFINITY_SCOPE_NODE), mask);
    /* A remote GPU is no NUMA node of this machine. */
    puts("\t\tN/A");
}

void topology_print_matrix(const struct request *request)
{
    print_heading(request);
    puts("CPU Affinity\tNUMA Affinity\tGPU NUMA ID" PLAIN);
    for (unsigned i = 0; i < request->device_count; i++)
        print_matrix_row(request, request->devices[i]);
    puts("\nLegend:\n\n"
         "  X    = Self\n"
         "  SYS  = On different servers, or on different NUMA nodes of one\n"
         "  NODE = Under different PCIe host bridges of one NUMA node\n"
         "  PHB  = Under one PCIe host bridge\n"
         "  PXB  = Joined by several PCIe bridges, below the host bridge\n"
         "  PIX  = Joined by one PCIe bridge at most");
    if (request->form == FORM_TOPOLOGY)
        puts("  NV#  = Joined by # NVLinks");
}

void topology_print_peers(const struct request *request)
{
    /* In the order of nvmlGpuP2PStatus_t. */
    static const char *const words[] = {"OK", "CNS", "GNS", "TNS", "NS", "NS", "U"};
    putchar(' ');
    print_heading(request);
    puts(PLAIN);
    for (unsigned row = 0; row < request->device_count; row++) {
        nvmlDevice_t device = request->devices[row];
        printf(" GPU%s\t", field_read("index", device).text);
        for (unsigned i = 0; i < request->device_count; i++)
            printf("%s\t", i == row ? "X" : words[peer_status(device, request->devices[i], request->peer_index)]);
        putchar('\n');
    }
    puts("\nLegend:\n\n"
         "  X    = Self\n"
         "  OK   = Supported\n"
         "  CNS  = The chipset lacks it\n"
         "  GNS  = The GPU lacks it\n"
         "  TNS  = The topology lacks it\n"
         "  NS   = Not supported, as between servers\n"
         "  U    = Unknown");
}

static bool read_value(nvmlDevice_t device, unsigned id, unsigned scope, long long *number)
{
    struct reading reading;
    bool is_read =
        field_check(read_field_value(&(struct field){.arguments = {id, scope}}, device, &reading)) == NVML_SUCCESS;
    *number = is_read ? reading.number : 0;
    return is_read;
}

/* A GPU that has no NVLinks is left out. */
void topology_print_nvlinks(const struct request *request)
{
    for (unsigned i = 0; i < request->device_count; i++) {
        nvmlDevice_t device = request->devices[i];
        long long count, megabytes;
        read_value(device, NVML_FI_DEV_NVLINK_LINK_COUNT, 0, &count);
        if (count)
            printf("GPU %s: %s (UUID: %s)\n", field_read("index", device).text, field_read("name", device).text,
                   field_read("uuid", device).text);
        for (unsigned link = 0; link < count && link < NVML_NVLINK_MAX_LINKS; link++) {
            if (!is_active(device, link))
                printf("\t Link %u: <inactive>\n", link);
            else if (read_value(device, NVML_FI_DEV_NVLINK_GET_SPEED, link, &megabytes) ||
                     read_value(device, NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0, &megabytes))
                printf("\t Link %u: %g GB/s\n", link, (double)megabytes / 1000);
            else
                printf("\t Link %u: N/A\n", link);
        }
    }
}
