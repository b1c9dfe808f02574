/* yonder-nvml-worker DRIVER: answers one client's NVML queries from the library DRIVER. */
#include <errno.h>

#include "account/listener.h"
#include "base/log.h"
#include "link/link.h"
#include "nvml/worker/call.h"
#include "nvml/worker/processes.h"

int main(int argc, char **argv)
{
    if (argc != 2) {
        log_error("usage: yonder-nvml-worker DRIVER. `yonder serve` starts this program.");
        return 2;
    }
    static struct link_listener *listener;
    struct link_grant grant;
    struct lane *lane;
    unsigned index;
    struct query_hello theirs;
    if (account_open_listener(LINK_CONTROL_FD, &grant, &listener) != 0 ||
        link_listener_accept(listener, &index, &lane) != 0 || lane_receive_all(lane, &theirs, sizeof theirs) != 0)
        return 1;

    static struct devices devices;
    struct query_hello ours = {.version = QUERY_VERSION, .result = devices_init(&devices, argv[1])};
    ours.devices = devices.count;
    processes_init(&devices, listener);
    const struct iovec parts[] = {{&ours, sizeof ours}, {devices.addresses, devices.count * sizeof *devices.addresses}};
    int error = lane_send(lane, parts, devices.count ? 2 : 1);
    bool is_ready = theirs.version == QUERY_VERSION && ours.result == NVML_SUCCESS;
    while (is_ready && !error)
        error = call_answer(lane, &devices);
    lane_destroy(lane);
    return !is_ready || error == -EPROTO || error == -ENOMEM;
}
