#include "wire/pci.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Gives an empty string if this machine has no device at the address. */
static void read_property(struct pci_address address, const char *name, char text[static 16])
{
    char path[96];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%04x:%02x:%02x.0/%s", address.domain, address.bus, address.device,
             name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(text, 16, file))
        *text = '\0';
    if (file)
        fclose(file);
}

/* An NVIDIA GPU does not count, because the server may be this machine. Class 3 is that of display controllers. */
static bool holds_other_device(struct pci_address address)
{
    char vendor[16], class[16];
    read_property(address, "vendor", vendor);
    read_property(address, "class", class);
    return *vendor && (strncmp(vendor, "0x10de", 6) != 0 || strncmp(class, "0x03", 4) != 0);
}

static bool clashes(const struct pci_address *addresses, size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        for (size_t earlier = 0; earlier < first; earlier++)
            if (addresses[earlier].domain == addresses[i].domain)
                return true;
        if (holds_other_device(addresses[i]))
            return true;
    }
    return false;
}

uint32_t pci_shift_server(struct pci_address *addresses, size_t first, size_t count)
{
    uint32_t shift = 0;
    for (; clashes(addresses, first, count); shift++)
        for (size_t i = first; i < first + count; i++)
            addresses[i].domain++;
    return shift;
}

bool pci_text_for_server(const char *text, uint32_t shift, char *out, size_t capacity)
{
    const char *colon = strchr(text, ':');
    if (!shift || !colon)
        return (size_t)snprintf(out, capacity, "%s", text) < capacity;
    /* Without a domain the text means domain 0, which is below any shifted one. */
    if (!strchr(colon + 1, ':'))
        return false;
    char *end;
    unsigned long domain = strtoul(text, &end, 16);
    return end == colon && domain >= shift && domain <= UINT32_MAX &&
           (size_t)snprintf(out, capacity, "%04lx%s", domain - shift, colon) < capacity;
}
