/* The calls that start a session and describe devices. */
#include "worker/core/device.h"
#include "account/account.h"
#include "account/peers.h"
#include "generated/worker.h"
#include "wire/roaming.h"
#include "worker/api/context.h"
#include "worker/core/context.h"
#include "worker/core/environment.h"
#include "worker/core/job.h"
#include "worker/core/seal.h"
#include "worker/core/space.h"
#include "worker/limits/pinned.h"
#include "worker/memory/taps.h"

CUresult worker_ydWelcome(struct job *job, yd_welcome *welcome)
{
    if (!welcome)
        return CUDA_ERROR_INVALID_VALUE;
    if (account_roam_state() == ROAM_AWAY) {
        account_ask_for_home("another of its processes starts");
        return YD_ERROR_AWAY;
    }
    const struct span window = space_window(), pools = space_pool_zone();
    *welcome = (yd_welcome){window.start, window.size, pools.start, pools.size, 0, pinned_is_limited()};
    if (driver.cuDriverGetVersion(&welcome->driver_version))
        welcome->driver_version = CUDA_VERSION; /* ydStart gives the reason */
    return CUDA_SUCCESS;
}

static uint32_t pci_attribute(CUdevice_attribute attribute, CUdevice device)
{
    int value = 0;
    driver.cuDeviceGetAttribute(&value, attribute, device);
    return value;
}

CUresult worker_ydStart(struct job *job, const yd_variables *variables, const yd_process *process, int *count,
                        CUuuid *uuids, yd_pci_address *addresses)
{
    if (!variables || !process || !count || !uuids || !addresses)
        return CUDA_ERROR_INVALID_VALUE;
    if (!environment_matches(variables)) {
        if (device_is_started())
            return YD_ERROR_WARM;
        if (!environment_apply(variables))
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
    taps_install();
    CUresult result = device_start(count);
    context_prepare_thread();
    for (CUdevice device = 0; !result && device < *count; device++) {
        result = driver.cuDeviceGetUuid_v2(&uuids[device], device);
        addresses[device] = (yd_pci_address){pci_attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device),
                                             pci_attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device),
                                             pci_attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device)};
    }
    account_set_client(process->pid, process->pid_namespace);
    return result;
}

CUresult worker_ydChoose(struct job *job, const int *ordinals, unsigned workers)
{
    if (!ordinals || space_server_index() >= workers || !device_choose(ordinals))
        return CUDA_ERROR_INVALID_VALUE;
    object_divide_handles(space_server_index(), workers);
    if (device_to_client(0) < 0)
        context_cool();
    return CUDA_SUCCESS;
}

/* NVIDIA's driver writes before the buffer if its length is 0. */
CUresult worker_cuDeviceGetName(struct job *job, char *name, int len, CUdevice dev)
{
    return len > 0 ? driver.cuDeviceGetName(name, len, dev) : CUDA_ERROR_INVALID_VALUE;
}

CUresult worker_ydDescribeDevice(struct job *job, CUdevice device, unsigned count, int *values, CUresult *results)
{
    if (!values || !results)
        return CUDA_ERROR_INVALID_VALUE;
    driver_probing = true;
    for (unsigned i = 0; i < count; i++)
        results[i] = i ? driver.cuDeviceGetAttribute(&values[i], i, device) : CUDA_ERROR_INVALID_VALUE;
    driver_probing = false;
    return CUDA_SUCCESS;
}

/* The name is the tenant's own on this server, as IPC handles are. */
CUresult worker_ydNamePeerGroup(struct job *job, CUdevice device, uint64_t *name)
{
    if (!name || device < 0 || device >= device_count())
        return CUDA_ERROR_INVALID_VALUE;
    uint32_t group = account_peer_group(device);
    *name = seal_name(group);
    return group == PEERS_UNKNOWN ? CUDA_ERROR_TIMEOUT : CUDA_SUCCESS;
}

CUresult worker_ydNoteRanks(struct job *job)
{
    account_note_ranks();
    return CUDA_SUCCESS;
}
