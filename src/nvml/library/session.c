#include "nvml/library/session.h"

#include <pthread.h>
#include <string.h>

#include "base/log.h"
#include "job/own_lease.h"
#include "link/link.h"
#include "nvml/library/exchange.h"
#include "wire/pci.h"

/* A run's devices are those of its first server, then those of its second, and so on. */
struct server {
    struct link *link;
    struct lane *lane;
    unsigned first, devices; /* the run's index of its first device, and how many it has */
    uint32_t pci_shift;
};

/* Guards the session. It is held for a whole round trip, so that a lane carries one call at a time, and across a fork,
 * so that the child never inherits half a call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    unsigned users; /* calls of nvmlInit that no nvmlShutdown has matched yet */
    unsigned devices;
    unsigned connected; /* how many of `servers` have a link */
    struct server servers[LINK_MAX_SERVERS];
    struct pci_address addresses[QUERY_MAX_DEVICES];
    bool lost; /* queries fail until the next nvmlInit */
} session;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* In the child of a fork. The links stay the parent's, so the child closes its copies without a word to the servers. */
static void forget_parent_link(void)
{
    while (session.connected)
        link_abandon(session.servers[--session.connected].link);
    drop_lock();
}

static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, forget_parent_link);
}

static void disconnect_locked(void)
{
    while (session.connected)
        link_destroy(session.servers[--session.connected].link);
}

static nvmlReturn_t greet_locked(struct server *server)
{
    const char *name = link_server_name(server->link);
    struct query_hello hello = {.version = QUERY_VERSION};
    int error = link_open_lane(server->link, 0, &server->lane);
    if (!error)
        error = lane_send(server->lane, &(struct iovec){&hello, sizeof hello}, 1);
    if (!error)
        error = exchange_receive(server->lane, &hello, sizeof hello);
    if (error) {
        log_error("%s started no NVML worker: %s. See that server's log.", name, strerror(-error));
        return NVML_ERROR_DRIVER_NOT_LOADED;
    }
    if (hello.version != QUERY_VERSION || hello.devices > QUERY_MAX_DEVICES - server->first) {
        log_error("%s speaks NVML protocol %u and this client %d. Install the same release at both ends.", name,
                  hello.version, QUERY_VERSION);
        return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    }
    if (hello.result != NVML_SUCCESS) {
        log_error("NVML failed to start on %s: %s. Check nvidia-smi there.", name, nvmlErrorString(hello.result));
        return hello.result;
    }
    server->devices = hello.devices;
    error =
        exchange_receive(server->lane, session.addresses + server->first, hello.devices * sizeof *session.addresses);
    if (error) {
        log_error("lost %s while NVML started: %s. See that server's log.", name, strerror(-error));
        return NVML_ERROR_DRIVER_NOT_LOADED;
    }
    server->pci_shift = pci_shift_server(session.addresses, server->first, server->devices);
    return NVML_SUCCESS;
}

static nvmlReturn_t connect_locked(void)
{
    if (session.connected)
        return NVML_SUCCESS;
    int count = own_lease_look() < 0 ? 0 : link_count();
    unsigned devices = 0;
    nvmlReturn_t result = count > 0 ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
    for (int i = 0; i < count && result == NVML_SUCCESS; i++) {
        struct server *server = &session.servers[i];
        *server = (struct server){.first = devices};
        result = NVML_ERROR_DRIVER_NOT_LOADED;
        if (link_connect_to(i, LINK_ROLE_NVML, &server->link) == 0) {
            session.connected++;
            result = greet_locked(server);
        }
        devices += server->devices;
    }
    if (result == NVML_SUCCESS)
        session.devices = devices;
    else
        disconnect_locked();
    return result;
}

nvmlReturn_t session_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    take_lock();
    nvmlReturn_t result = connect_locked();
    if (result == NVML_SUCCESS) {
        session.users++;
        session.lost = false;
    }
    drop_lock();
    return result;
}

nvmlReturn_t session_close(void)
{
    take_lock();
    nvmlReturn_t result = session.users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
    if (session.users && --session.users == 0)
        disconnect_locked();
    drop_lock();
    return result;
}

static nvmlReturn_t check_locked(bool valid)
{
    if (!session.users)
        return NVML_ERROR_UNINITIALIZED;
    return valid ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t session_device_count(unsigned *count)
{
    take_lock();
    nvmlReturn_t result = check_locked(count != NULL);
    if (result == NVML_SUCCESS)
        *count = session.devices;
    drop_lock();
    return result;
}

nvmlReturn_t session_device_at(unsigned index, nvmlDevice_t *device)
{
    take_lock();
    nvmlReturn_t result = check_locked(device && index < session.devices);
    if (result == NVML_SUCCESS)
        *device = exchange_handle(index);
    drop_lock();
    return result;
}

nvmlReturn_t session_device_index(nvmlDevice_t device, unsigned *index)
{
    uintptr_t offset = exchange_index(device);
    take_lock();
    nvmlReturn_t result = check_locked(index && offset < session.devices);
    if (result == NVML_SUCCESS)
        *index = (unsigned)offset;
    drop_lock();
    return result;
}

bool session_is_open(void)
{
    take_lock();
    bool is_open = session.users > 0;
    drop_lock();
    return is_open;
}

nvmlReturn_t session_locate(nvmlDevice_t device, struct device_location *location)
{
    uintptr_t index = exchange_index(device);
    take_lock();
    nvmlReturn_t result = check_locked(index < session.devices);
    /* A server's entry outlasts its link, so this also works in the child of a fork. */
    for (unsigned i = 0; result == NVML_SUCCESS && i < LINK_MAX_SERVERS; i++)
        if (index - session.servers[i].first < session.servers[i].devices) {
            *location = (struct device_location){i, session.servers[i].pci_shift};
            break;
        }
    drop_lock();
    return result;
}

nvmlReturn_t session_refuse(const char *function)
{
    log_info("%s is not supported on a remote GPU.", function);
    return session_is_open() ? NVML_ERROR_NOT_SUPPORTED : NVML_ERROR_UNINITIALIZED;
}

/* Stands for a result when the lease has gone to another server, which is to be asked instead. */
#define MOVED ((nvmlReturn_t)-1)

static nvmlReturn_t ask_server_locked(const struct server *server, struct query_request *request,
                                      const uintptr_t *arguments)
{
    /* A PCI address is the first parameter of the calls that have one. */
    const struct query *query = &query_table[request->opcode];
    char bus_id[QUERY_STRING_SIZE];
    uintptr_t translated[QUERY_MAX_PARAMETERS];
    memcpy(translated, arguments, query->count * sizeof *arguments);
    if (query->parameters[0].kind == QUERY_BUS_ID && arguments[0]) {
        if (!pci_text_for_server((const char *)arguments[0], server->pci_shift, bus_id, sizeof bus_id))
            return NVML_ERROR_NOT_FOUND;
        translated[0] = (uintptr_t)bus_id;
    }
    nvmlReturn_t result;
    int error = exchange_call(server->lane, server->first, request, translated, &result);
    if (!error)
        return result;
    if (link_lease_has_moved(server->link)) {
        disconnect_locked();
        return MOVED;
    }
    char reason[LINK_REASON_SIZE];
    if (link_ask_reason(server->link, error, reason))
        log_error("%s. NVML reports its GPUs as lost.", reason);
    else
        log_error("lost %s during %s: %s. NVML reports its GPUs as lost until nvmlInit is called again.",
                  link_server_name(server->link), query->name, strerror(-error));
    disconnect_locked();
    session.lost = true;
    return NVML_ERROR_GPU_IS_LOST;
}

/* Gives the request's devices the indices that they have on `server`, if they are all there. */
static bool renumber_devices(const struct server *server, struct query_request *request)
{
    const struct query *query = &query_table[request->opcode];
    for (unsigned i = 0; i < query->count; i++) {
        if (query->parameters[i].kind != QUERY_DEVICE)
            continue;
        request->values[i] -= server->first;
        if (request->values[i] >= server->devices)
            return false;
    }
    return true;
}

/* A query that names no device goes to the first server, and on to the next while it finds nothing. A query that
 * names devices of two servers is not supported, since neither server could answer it. */
static nvmlReturn_t route_locked(const struct query_request *request, const uintptr_t *arguments)
{
    session.lost = session.lost || connect_locked() != NVML_SUCCESS;
    if (session.lost)
        return NVML_ERROR_GPU_IS_LOST;
    nvmlReturn_t result = NVML_ERROR_NOT_SUPPORTED;
    for (unsigned i = 0; i < session.connected; i++) {
        struct query_request local = *request;
        if (!renumber_devices(&session.servers[i], &local))
            continue;
        result = ask_server_locked(&session.servers[i], &local, arguments);
        if (result != NVML_ERROR_NOT_FOUND)
            break;
    }
    return result;
}

nvmlReturn_t session_query(unsigned opcode, const uintptr_t *arguments)
{
    struct query_request request = {.opcode = opcode};
    take_lock();
    nvmlReturn_t result =
        session.users ? exchange_describe(&request, arguments, session.devices) : NVML_ERROR_UNINITIALIZED;
    if (result == NVML_SUCCESS)
        while ((result = route_locked(&request, arguments)) == MOVED)
            continue;
    drop_lock();
    log_line(LOG_LEVEL_TRACE, "%s = %d", query_table[opcode].name, result);
    return result;
}
