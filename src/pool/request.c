#include "pool/request.h"

#include "base/text.h"
#include "link/tls/tls.h"

#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A job is known to servers by a digest of its folder and words, since arguments can hold secrets. If the digest fails,
 * `job` stays empty and the run merely has no history. */
static void identify(char *const *words, const char *folder, char job[65])
{
    EVP_MD_CTX *digest = tls_init() == 0 ? EVP_MD_CTX_new() : NULL;
    bool sound =
        digest && EVP_DigestInit_ex(digest, EVP_sha256(), NULL) && EVP_DigestUpdate(digest, folder, strlen(folder) + 1);
    for (; sound && *words; words++)
        sound = EVP_DigestUpdate(digest, *words, strlen(*words) + 1);
    uint8_t bytes[EVP_MAX_MD_SIZE];
    if (sound && EVP_DigestFinal_ex(digest, bytes, NULL))
        for (size_t i = 0; i < 32; i++)
            snprintf(job + 2 * i, 3, "%02x", bytes[i]);
    EVP_MD_CTX_free(digest);
}

void request_name_job(struct request *request, const char *name, char *const *argv)
{
    char folder[PATH_MAX] = "";
    if (name)
        identify((char *[]){(char *)name, NULL}, folder, request->job);
    else if (argv)
        identify(argv, getcwd(folder, sizeof folder) ? folder : "", request->job);
    text_clean(request->program, sizeof request->program, name ? name : argv ? basename(argv[0]) : "");
}

/* A server that cannot spill would ignore a field of its own and grant less than was asked. This form it refuses. */
static json_t *memory_to_json(const struct request *request)
{
    if (!request->spill)
        return json_integer((json_int_t)request->memory);
    return json_pack("{s:I, s:I}", "device", (json_int_t)request->memory, "spill", (json_int_t)request->spill);
}

json_t *request_to_json(const struct request *request, const char *ask)
{
    return json_pack("{s:s, s:i, s:o, s:i, s:b, s:b, s:s, s:s, s:b, s:b, s:b, s:o, s:s*, s:o*}", "ask", ask, "gpus",
                     request->gpus, "memory", memory_to_json(request), "share", request->share, "exclusive",
                     request->exclusive, "pack", request->policy == POLICY_PACK, "program", request->program, "job",
                     request->job, "wait", request->wait, "implicit", request->implicit, "trial", request->trial,
                     "owner", owner_to_json(&request->owner), "priority",
                     request->states_priority ? priority_name(request->priority) : NULL, "peers",
                     request->gpus > 1 ? json_true() : NULL);
}

void request_describe(const struct request *request, unsigned gpus, char *text, size_t capacity)
{
    snprintf(text, capacity, "%u %sdevice%s", gpus ? gpus : 1, request->exclusive ? "exclusive " : "",
             gpus > 1 ? "s" : "");
    if (request->memory)
        text_append(text, capacity, " with %s", SIZE_TEXT(request->memory));
    if (request->spill)
        text_append(text, capacity, " (and %s to spill)", SIZE_TEXT(request->spill));
    if (request->share)
        text_append(text, capacity, " %s a share of %u", request->memory ? "and" : "with", request->share);
}
