/* The PCI addresses that a program sees. Its CUDA and NVML libraries each work them out, by the one rule here.
 *
 * Servers of one make have their GPUs at the same addresses, and the client's machine may have some other device at one
 * of them. Programs take an address for a GPU's identity, and look it up in /sys. So a number, the server's shift, is
 * added to the domain of each address on a server. Unless there is a clash, the shift is 0. */
#pragma once

#include "api/protocol.h" /* struct pci_address */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The `count` addresses from `first` on are one server's, and those before are the earlier servers', already shifted.
 * Adds the least shift with which this server shares no domain with those, and none of its addresses holds anything but
 * an NVIDIA GPU on this machine. Returns that shift. */
uint32_t pci_shift_server(struct pci_address *addresses, size_t first, size_t count);

/* Turns a program's "[domain:]bus:device[.function]" into the same on a server with this shift. Text of another form is
 * copied, for the server's driver to judge. Returns false if the server can have no such address. */
bool pci_text_for_server(const char *text, uint32_t shift, char *out, size_t capacity);
