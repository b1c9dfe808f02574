#include "worker/move/peer.h"

#include "worker/core/device.h"
#include "worker/core/driver.h"

#include <errno.h>

int peer_send(struct lane *lane, struct peer_header header, const void *bytes)
{
    return lane_send(lane, (struct iovec[]){{&header, sizeof header}, {(void *)bytes, header.size}},
                     header.size ? 2 : 1);
}

int peer_receive_body(struct lane *lane, const struct peer_header *header, struct buffer *body)
{
    body->size = 0;
    void *bytes = header->size < SIZE_MAX / 4 ? buffer_extend(body, header->size) : NULL;
    return !bytes ? -ENOMEM : header->size ? lane_receive_all(lane, bytes, header->size) : 0;
}

static struct device_kind stands_in_for; /* all zeros at home */

void peer_stand_in_for(const struct device_kind *home)
{
    stands_in_for = *home;
}

void peer_list_devices(struct buffer *kinds)
{
    if (stands_in_for.processors) {
        buffer_append(kinds, &stands_in_for, sizeof stands_in_for);
        return;
    }
    for (CUdevice device = 0; device < device_count(); device++) {
        struct device_kind kind = {0};
        driver.cuDeviceGetName(kind.name, sizeof kind.name - 1, device);
        driver.cuDeviceGetAttribute(&kind.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
        driver.cuDeviceGetAttribute(&kind.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
        driver.cuDeviceGetAttribute(&kind.processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
        driver.cuDriverGetVersion(&kind.driver_version);
        buffer_append(kinds, &kind, sizeof kind);
    }
}
