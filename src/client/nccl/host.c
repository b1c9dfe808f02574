#include "client/nccl/host.h"

#include "base/log.h"
#include "base/map.h"
#include "base/options.h"
#include "client/nccl/imports.h"
#include "client/nccl/links.h"
#include "client/state/context.h"
#include "client/state/session.h"
#include "generated/client.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- Defaults */

enum reach {
    ANYWHERE,
    ONE_NODE,       /* with any other value, the ranks of a host need a node's Unix sockets or files */
    ONE_NODE_IF_ON, /* likewise, and where they have those, NCCL's own default is better */
};

static const struct setting {
    const char *name, *value;
    enum reach reach;
} defaults[] = {
    /* Peers then exchange IPC handles, which are plain bytes, in place of file descriptors. */
    {"NCCL_CUMEM_ENABLE", "0", ONE_NODE_IF_ON},
    {"NCCL_NVLS_ENABLE", "0", ONE_NODE_IF_ON},
    /* The shared-memory transport's payload would pass through both clients. */
    {"NCCL_SHM_DISABLE", "1", ONE_NODE},
    {"NCCL_P2P_USE_CUDA_MEMCPY", "0", ONE_NODE},
    /* No rank relays for another. NCCL would find it by NVML's index, which is not the same in two leases. */
    {"NCCL_PXN_DISABLE", "1", ONE_NODE},
    {"NCCL_NVB_DISABLE", "1", ANYWHERE},
    /* The server has asked its driver which GPUs are peers. NCCL would go by this node's buses, and by that index. */
    {"NCCL_P2P_LEVEL", "SYS", ANYWHERE},
    {"NCCL_IGNORE_DISABLED_P2P", "2", ANYWHERE},
};

/* NCCL has put the settings of its nccl.conf into the environment before it reads any. */
static bool user_needs_one_node(void)
{
    for (const struct setting *each = defaults; each < defaults + COUNT(defaults); each++) {
        const char *own = getenv(each->name);
        if (each->reach != ANYWHERE && own && *own && strcmp(own, each->value) != 0)
            return true;
    }
    return false;
}

static const char *default_for(const char *name)
{
    for (const struct setting *each = defaults; each < defaults + COUNT(defaults); each++)
        if (strcmp(name, each->name) == 0)
            return each->reach == ONE_NODE_IF_ON && user_needs_one_node() ? NULL : each->value;
    return NULL;
}

/* ---- Names */

static uint64_t process_name; /* random, and set before any answer is given */

/* NCCL has made the rank's device current in the thread that asks. A rank whose group is not known has no peer. */
static uint64_t name_group(void)
{
    const struct context *context = session_ready ? context_current() : NULL;
    uint64_t name;
    if (context && remote_ydNamePeerGroup_with(OPTIONS(.internal = true), context->device, &name) == CUDA_SUCCESS)
        return name;
    log_warn("NCCL has a rank whose server has not said which GPUs are its peers. That rank uses the network.");
    return hash_mix(hash_mix(process_name, getpid()), context ? context->device : -1);
}

/* From what NCCL itself names a host by. */
static uint64_t name_node(void)
{
    char text[HOST_NAME_MAX + 64] = "";
    gethostname(text, HOST_NAME_MAX);
    FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (boot) {
        fscanf(boot, "%40s", text + strlen(text));
        fclose(boot);
    }
    return hash_bytes(0, text, strlen(text));
}

static const char *name_host(void)
{
    static _Thread_local char text[32];
    snprintf(text, sizeof text, "yonder-%016" PRIx64, name_group() ^ (user_needs_one_node() ? name_node() : 0));
    return text;
}

/* ---- What NCCL calls */

/* NCCL reads this variable when it first chooses a transport between two ranks, which a rank that is alone never does.
 */
static void note_ranks(const char *name)
{
    if (strcmp(name, "NCCL_P2P_USE_CUDA_MEMCPY") != 0 || !session_ready)
        return;
    FOR_EACH_REMOTE (remote)
        (void)remote_ydNoteRanks_with(OPTIONS(.server = remote, .internal = true));
}

static const char *answer_getenv(const char *name)
{
    note_ranks(name);
    const char *own = getenv(name), *given;
    if ((own && *own) || strncmp(name, "NCCL_", 5) != 0)
        return own;
    if (strcmp(name, "NCCL_HOSTID") == 0)
        given = name_host();
    else if (strcmp(name, "NCCL_TOPO_FILE") == 0)
        given = links_describe();
    else
        given = default_for(name);
    return given ? given : own;
}

static int answer_stat(const char *path, struct stat *status)
{
    int result = stat(path, status);
    if (result == 0 && strcmp(path, "/dev/shm") == 0)
        status->st_dev = name_group() ^ (user_needs_one_node() ? status->st_dev : 0);
    return result;
}

/* What programs that were built for glibc before 2.33 call. On x86-64 all versions of the structure are one. */
static int answer_versioned_stat(int version, const char *path, struct stat *status)
{
    (void)version;
    return answer_stat(path, status);
}

static ssize_t answer_readlink(const char *path, char *text, size_t size)
{
    if (strcmp(path, "/proc/self/ns/pid") != 0)
        return readlink(path, text, size);
    char name[32];
    size = MIN(size, (size_t)snprintf(name, sizeof name, "pid:[%" PRIu64 "]", process_name));
    memcpy(text, name, size);
    return (ssize_t)size;
}

/* ---- Finding NCCL */

enum question { OF_PROCESS, OF_PEERS, OF_HOST, QUESTIONS };

/* A build of NCCL has one or more names for each question. The last answer gives ranks on several nodes one host, which
 * is safe only with the others. */
static const struct answer {
    enum question question;
    const char *name;
    void *function;
} answers[] = {
    {OF_PROCESS, "readlink", answer_readlink},
    {OF_PROCESS, "__readlink_chk", answer_readlink},
    {OF_PEERS, "stat", answer_stat},
    {OF_PEERS, "stat64", answer_stat},
    {OF_PEERS, "__xstat", answer_versioned_stat},
    {OF_PEERS, "__xstat64", answer_versioned_stat},
    {OF_HOST, "getenv", answer_getenv},
};

static bool install(const struct imports *imports)
{
    unsigned asked = 0;
    for (const struct answer *each = answers; each < answers + COUNT(answers); each++)
        asked |= (unsigned)imports_has(imports, each->name) << each->question;
    if (asked != (1U << QUESTIONS) - 1 ||
        (!process_name && getrandom(&process_name, sizeof process_name, 0) != sizeof process_name))
        return false;
    for (const struct answer *each = answers; each < answers + COUNT(answers); each++)
        if (!imports_replace(imports, each->name, each->function))
            return false;
    return true;
}

static bool is_kept(void)
{
    const char *setting = getenv("YONDER_KEEP_NCCL");
    bool keep = false;
    return setting && option_parse_switch(setting, &keep) && keep;
}

/* The loader holds a lock meanwhile, so only one thread is here. */
static int visit(struct dl_phdr_info *object, size_t size, void *is_first)
{
    (void)size;
    static unsigned long long loads_seen;
    if (*(bool *)is_first && object->dlpi_adds == loads_seen)
        return 1;
    *(bool *)is_first = false;
    loads_seen = object->dlpi_adds;
    if (is_kept())
        return 1;
    struct imports imports;
    static bool has_warned;
    if (imports_read(object, &imports) && imports_defines(&imports, "ncclCommInitRank") && !install(&imports) &&
        !has_warned) {
        log_warn("cannot tell the NCCL in \"%s\" where its GPUs are, so it goes by nodes. Set NCCL_SHM_DISABLE=1.",
                 object->dlpi_name);
        has_warned = true;
    }
    return 0;
}

void nccl_follow_servers(void)
{
    dl_iterate_phdr(visit, &(bool){true});
}
