#include "link/rdma/port.h"

#include "base/log.h"
#include "base/options.h"
#include "link/core/net.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>

/* A port lists an identifier for each of its addresses and each version of RoCE. */
enum { MOST_GIDS = 1024 };

enum fitness { UNFIT, FIT_ANY_ADDRESS, FIT_IPV4, FIT_INFINIBAND, FIT_SAME_ADDRESS };

struct search {
    const char *device; /* null for any */
    struct in6_addr address;
    bool any_address;
    enum fitness fitness;
    struct rdma_port best;
};

struct verbs verbs;
static bool loaded;

static void load(void)
{
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);
    loaded = library && (verbs.query_gid_table = dlsym(library, "_ibv_query_gid_table"));
#define RESOLVE(name) loaded = loaded && (verbs.name = dlsym(library, "ibv_" #name));
    VERBS(RESOLVE)
    if (!loaded) {
        log_debug("no RDMA: %s.", dlerror());
        return;
    }
    /* Before Linux 5.12, a fork would otherwise take the queues' pages away from under the adapter. It fails only
     * if the program has used verbs already, and has then made this choice itself. */
    verbs.fork_init();
}

/* RoCE writes an IPv4 address as IPv6 maps it. */
static struct in6_addr own_address(int fd)
{
    struct net_address own = {.size = sizeof own.storage};
    getsockname(fd, (struct sockaddr *)&own.storage, &own.size);
    if (own.storage.ss_family == AF_INET6)
        return ((struct sockaddr_in6 *)&own.storage)->sin6_addr;
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    mapped.s6_addr32[3] = ((struct sockaddr_in *)&own.storage)->sin_addr.s_addr;
    return mapped;
}

static enum fitness judge(const struct search *search, const struct ibv_gid_entry *entry)
{
    struct in6_addr address;
    memcpy(&address, entry->gid.raw, sizeof address);
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return FIT_INFINIBAND;
    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return UNFIT;
    if (IN6_ARE_ADDR_EQUAL(&address, &search->address))
        return FIT_SAME_ADDRESS;
    if (!search->any_address || IN6_IS_ADDR_LINKLOCAL(&address))
        return UNFIT;
    return IN6_IS_ADDR_V4MAPPED(&address) ? FIT_IPV4 : FIT_ANY_ADDRESS;
}

static void search_device(struct search *search, struct ibv_device *device, struct ibv_gid_entry *entries)
{
    /* iWARP and EFA have no reliable connections that can be set up by hand. */
    if (device->transport_type != IBV_TRANSPORT_IB || (search->device && strcmp(device->name, search->device) != 0))
        return;
    struct ibv_context *context = verbs.open_device(device), *earlier = search->best.context;
    if (!context)
        return;
    ssize_t count = verbs.query_gid_table(context, entries, MOST_GIDS, 0, sizeof *entries);
    for (ssize_t i = 0; i < count; i++) {
        struct rdma_port port = {.context = context, .gid = entries[i]};
        enum fitness fitness = judge(search, &entries[i]);
        if (fitness > search->fitness &&
            verbs.query_port(context, (uint8_t)port.gid.port_num, (void *)&port.attributes) == 0 &&
            port.attributes.state == IBV_PORT_ACTIVE) {
            search->fitness = fitness;
            search->best = port;
        }
    }
    struct ibv_context *loser = search->best.context == context ? earlier : context;
    if (loser)
        verbs.close_device(loser);
}

int rdma_port_open(int fd, struct rdma_port *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    struct ibv_device **devices = loaded ? verbs.get_device_list(NULL) : NULL;
    if (!devices)
        return -ENODEV;
    struct search search = {.device = option_text(OPTION_RDMA_DEVICE)};
    search.any_address = search.device || fd < 0;
    if (fd >= 0)
        search.address = own_address(fd);
    struct ibv_gid_entry *entries = calloc(MOST_GIDS, sizeof *entries);
    for (struct ibv_device **device = devices; entries && *device; device++)
        search_device(&search, *device, entries);
    free(entries);
    verbs.free_device_list(devices);
    *out = search.best;
    return out->context ? 0 : -ENODEV;
}
