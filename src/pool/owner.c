#include "pool/owner.h"

#include "base/text.h"

#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

struct owner owner_of_this_process(const char *slurm_job)
{
    struct owner owner = {.pid = getpid()};
    char host[HOST_NAME_MAX + 1] = "", strings[4096];
    gethostname(host, sizeof host - 1);
    text_clean(owner.host, sizeof owner.host, host);
    text_clean(owner.slurm_job, sizeof owner.slurm_job, slurm_job ? slurm_job : "");
    struct passwd entry, *found = NULL;
    /* In a container the user often has a number and no name. */
    if (getpwuid_r(getuid(), &entry, strings, sizeof strings, &found) == 0 && found)
        text_clean(owner.user, sizeof owner.user, entry.pw_name);
    else
        snprintf(owner.user, sizeof owner.user, "%u", getuid());
    return owner;
}

static const char *unless_empty(const char *text)
{
    return *text ? text : NULL;
}

json_t *owner_to_json(const struct owner *owner)
{
    return json_pack("{s:s*, s:s*, s:o*, s:s*, s:s*, s:s*, s:s*}", "host", unless_empty(owner->host), "user",
                     unless_empty(owner->user), "pid", owner->pid ? json_integer(owner->pid) : NULL, "slurm_job",
                     unless_empty(owner->slurm_job), "cluster", unless_empty(owner->cluster), "namespace",
                     unless_empty(owner->namespace), "pod", unless_empty(owner->pod));
}

static void read_text(const json_t *object, const char *name, char *out, size_t capacity)
{
    const char *text = json_string_value(json_object_get(object, name));
    text_clean(out, capacity, text ? text : "");
}

struct owner owner_from_json(const json_t *object)
{
    json_int_t pid = json_integer_value(json_object_get(object, "pid"));
    struct owner owner = {.pid = pid > 0 && pid <= INT_MAX ? (int)pid : 0};
    read_text(object, "host", owner.host, sizeof owner.host);
    read_text(object, "user", owner.user, sizeof owner.user);
    read_text(object, "slurm_job", owner.slurm_job, sizeof owner.slurm_job);
    read_text(object, "cluster", owner.cluster, sizeof owner.cluster);
    read_text(object, "namespace", owner.namespace, sizeof owner.namespace);
    read_text(object, "pod", owner.pod, sizeof owner.pod);
    return owner;
}

const char *owner_describe(const struct owner *owner, char text[OWNER_TEXT_SIZE])
{
    if (*owner->namespace) {
        snprintf(text, OWNER_TEXT_SIZE, "pod %s/%s%s%s", owner->namespace, owner->pod, *owner->host ? " on " : "",
                 owner->host);
        return text;
    }
    snprintf(text, OWNER_TEXT_SIZE, "%s", *owner->user ? owner->user : "unknown");
    if (*owner->host)
        text_append(text, OWNER_TEXT_SIZE, "@%s", owner->host);
    if (owner->pid)
        text_append(text, OWNER_TEXT_SIZE, ", process %d", owner->pid);
    if (*owner->slurm_job)
        text_append(text, OWNER_TEXT_SIZE, ", Slurm job %s", owner->slurm_job);
    return text;
}
