#include "kubernetes/claims.h"

#include "base/log.h"
#include "base/os/filesystem.h"
#include "base/text.h"
#include "kubernetes/allocation.h"
#include "kubernetes/api.h"
#include "kubernetes/cdi.h"
#include "kubernetes/holder.h"
#include "kubernetes/names.h"
#include "pool/owner.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RECORD_VERSION = 1, STOPPING_US = 5000000 };

struct claim {
    LIST_ENTRY(claim) entry;
    char uid[NAMES_SIZE];
    bool is_busy; /* only the thread that has set this may use the rest */
    /* What claim.json holds: "version", "namespace", "name", "pod", "tenant" and "leases". Null unless prepared. */
    json_t *record;
    struct holder *holders[LINK_MAX_SERVERS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list and these flags, and each `is_busy` */
static pthread_cond_t freed = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, claim) claims;
static unsigned busy_count;
static bool is_stopping;

#define REFUSE(...) (snprintf(problem, PROBLEM_SIZE, __VA_ARGS__), false)

/* ---- Taking turns */

/* Returns the claim, which is new if it was not there, for this thread alone; or null if memory is short. */
static struct claim *enter(const char *uid)
{
    struct claim *claim;
    pthread_mutex_lock(&lock);
    for (;; pthread_cond_wait(&freed, &lock)) {
        for (claim = LIST_FIRST(&claims); claim && strcmp(claim->uid, uid) != 0;)
            claim = LIST_NEXT(claim, entry);
        if (!is_stopping && !(claim && claim->is_busy))
            break;
    }
    if (!claim && (claim = calloc(1, sizeof *claim))) {
        snprintf(claim->uid, sizeof claim->uid, "%s", uid);
        LIST_INSERT_HEAD(&claims, claim, entry);
    }
    if (claim) {
        claim->is_busy = true;
        busy_count++;
    }
    pthread_mutex_unlock(&lock);
    return claim;
}

static void leave(struct claim *claim)
{
    pthread_mutex_lock(&lock);
    claim->is_busy = false;
    busy_count--;
    if (!claim->record) {
        LIST_REMOVE(claim, entry);
        free(claim);
    }
    pthread_cond_broadcast(&freed);
    pthread_mutex_unlock(&lock);
}

void claims_stop(void)
{
    pthread_mutex_lock(&lock);
    is_stopping = true;
    for (int64_t deadline = deadline_in(STOPPING_US); busy_count && deadline_left(deadline) > 0;)
        pace_wait(&freed, &lock, deadline_left(deadline));
    pthread_mutex_unlock(&lock);
}

/* ---- One claim */

static const char *recorded(const struct claim *claim, const char *field)
{
    const char *text = json_string_value(json_object_get(claim->record, field));
    return text ? text : "";
}

static struct path folder_of(const struct claim *claim)
{
    return path_format("%s/claims/%s", settings.state_dir, claim->uid);
}

static json_t *make_question(const struct claim *claim, const json_t *terms)
{
    struct owner owner = {0};
    text_clean(owner.host, sizeof owner.host, settings.node);
    text_clean(owner.cluster, sizeof owner.cluster, settings.cluster);
    text_clean(owner.namespace, sizeof owner.namespace, recorded(claim, "namespace"));
    text_clean(owner.pod, sizeof owner.pod, recorded(claim, "pod"));
    json_t *question = json_deep_copy(terms);
    json_object_update_new(question, json_pack("{s:s, s:I, s:s, s:o}", "ask", "lease", "gpus",
                                               (json_int_t)json_array_size(json_object_get(terms, "devices")),
                                               "program", owner.pod, "owner", owner_to_json(&owner)));
    return question;
}

/* Starts the holders that are not running, and writes the CDI file, which a reboot removes. */
static bool activate(struct claim *claim, char *problem)
{
    const json_t *leases = json_object_get(claim->record, "leases");
    for (size_t i = 0; i < json_array_size(leases); i++) {
        const char *pool;
        json_t *terms;
        struct net_name server;
        if (i == LINK_MAX_SERVERS ||
            json_unpack(json_array_get(leases, i), "{s:s, s:o}", "pool", &pool, "terms", &terms) < 0 ||
            !names_parse_pool(pool, &server))
            return REFUSE("the record in %.800s is damaged. Delete the pod.", folder_of(claim).text);
        if (!claim->holders[i])
            claim->holders[i] = holder_start(cdi_lease_folder(claim->uid, i).text, recorded(claim, "tenant"), &server,
                                             make_question(claim, terms), problem);
        if (!claim->holders[i])
            return false;
    }
    int status = cdi_write(claim->uid, json_array_size(leases));
    return status == 0 || REFUSE("cannot write a CDI file in %.800s: %s.", settings.cdi_dir, strerror(-status));
}

static bool await_leases(struct claim *claim, char *problem)
{
    for (size_t i = 0; i < LINK_MAX_SERVERS && claim->holders[i]; i++)
        if (!holder_await(claim->holders[i], problem))
            return false;
    return true;
}

static void undo(struct claim *claim)
{
    cdi_remove(claim->uid);
    for (size_t i = 0; i < LINK_MAX_SERVERS && claim->holders[i]; i++)
        holder_release(claim->holders[i]);
    memset(claim->holders, 0, sizeof claim->holders);
    filesystem_remove_tree(folder_of(claim).text);
    json_decref(claim->record);
    claim->record = NULL;
}

/* Returns Kubernetes' claim of that name, or null. `failure->code` is HTTP_NOTFOUND too if it is a later claim. */
static json_t *fetch(const char *namespace, const char *name, const char *uid, struct api_failure *failure)
{
    json_t *object = api_request(
        EVHTTP_REQ_GET, PATH(API_RESOURCES "/namespaces/%s/resourceclaims/%s", namespace, name), NULL, failure);
    const char *found = "";
    if (!object || (json_unpack(object, "{s:{s:s}}", "metadata", "uid", &found) == 0 && strcmp(found, uid) == 0))
        return object;
    *failure = (struct api_failure){HTTP_NOTFOUND, "the claim has been replaced by another of the same name."};
    json_decref(object);
    return NULL;
}

/* The record is on disk before any lease is taken, so that the next plug-in finds every lease. */
static bool create(struct claim *claim, const char *namespace, const char *name, char *problem)
{
    const char *tenant = settings_find_tenant(namespace);
    if (!tenant)
        return REFUSE(
            "namespace \"%s\" has no tenant. Yonder's operator must add %s.key to its Secret, or name a tenant "
            "under `namespaces` or `defaultTenant`.",
            namespace, namespace);
    struct api_failure failure;
    json_t *object = fetch(namespace, name, claim->uid, &failure);
    if (!object)
        return REFUSE("%s", failure.text);
    json_t *leases = allocation_plan(object, problem);
    claim->record = json_pack("{s:i, s:s, s:s, s:s, s:s, s:o}", "version", RECORD_VERSION, "namespace", namespace,
                              "name", name, "pod", allocation_pod(object), "tenant", tenant, "leases", leases);
    json_decref(object);
    if (!claim->record)
        return false;
    struct path folder = folder_of(claim);
    int status = mkdir(folder.text, 0700) < 0 && errno != EEXIST
                     ? -errno
                     : files_write_json(PATH("%s/claim.json", folder.text), json_incref(claim->record));
    return status == 0 || REFUSE("cannot write to %.800s: %s.", folder.text, strerror(-status));
}

json_t *claims_prepare(const char *namespace, const char *name, const char *uid, char problem[PROBLEM_SIZE])
{
    bool is_named = names_is_valid(namespace) && names_is_valid(name) && names_is_valid(uid);
    snprintf(problem, PROBLEM_SIZE, "%s",
             is_named ? "Yonder's plug-in is out of memory." : "the claim's namespace, name or UID is not valid.");
    struct claim *claim = is_named ? enter(uid) : NULL;
    if (!claim)
        return NULL;
    bool is_new = !claim->record;
    bool is_ready = (!is_new || create(claim, namespace, name, problem)) && activate(claim, problem) &&
                    await_leases(claim, problem);
    json_t *leases = is_ready ? json_deep_copy(json_object_get(claim->record, "leases")) : NULL;
    if (!leases && is_new)
        undo(claim);
    leave(claim);
    return leases;
}

void claims_unprepare(const char *uid)
{
    struct claim *claim = names_is_valid(uid) ? enter(uid) : NULL;
    if (claim) {
        undo(claim);
        leave(claim);
    }
}

/* ---- All claims */

static void for_each_folder(void (*visit)(struct claim *claim))
{
    struct dirent **entries;
    int count = scandir(PATH("%s/claims", settings.state_dir), &entries, NULL, NULL);
    for (int i = 0; i < count; i++) {
        struct claim *claim = names_is_valid(entries[i]->d_name) ? enter(entries[i]->d_name) : NULL;
        if (claim) {
            visit(claim);
            leave(claim);
        }
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

static void restore(struct claim *claim)
{
    char problem[PROBLEM_SIZE];
    struct path path = path_format("%s/claim.json", folder_of(claim).text);
    claim->record = json_load_file(path.text, 0, NULL);
    if (access(path.text, F_OK) < 0 && errno == ENOENT) {
        undo(claim);
    } else if (json_integer_value(json_object_get(claim->record, "version")) != RECORD_VERSION) {
        log_error("cannot read \"%s\", which is damaged or from a later Yonder. Its leases are not held.", path.text);
        json_decref(claim->record);
        claim->record = NULL;
    } else if (!activate(claim, problem)) {
        log_error("%s", problem);
    }
}

int claims_restore(void)
{
    struct path folder = path_format("%s/claims/", settings.state_dir);
    filesystem_make_parents(folder.text);
    /* The descriptor stays open, and holds the lock for as long as the process lives. */
    int fd = open(folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0700) < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0) {
        log_error("cannot use \"%s\": %s.", folder.text,
                  errno == EWOULDBLOCK ? "another plug-in has it" : strerror(errno));
        return -EIO;
    }
    for_each_folder(restore);
    return 0;
}

static void drop_if_deleted(struct claim *claim)
{
    struct api_failure failure = {0};
    if (claim->record)
        json_decref(fetch(recorded(claim, "namespace"), recorded(claim, "name"), claim->uid, &failure));
    if (failure.code != HTTP_NOTFOUND)
        return;
    log_warn("ending the leases of claim %s/%s, which no longer exists.", recorded(claim, "namespace"),
             recorded(claim, "name"));
    undo(claim);
}

void claims_collect_garbage(void)
{
    for_each_folder(drop_if_deleted);
}
