#include "pool/request.h"

#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "link/tls/tls.h"

#include <errno.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_GPUS = LINK_MAX_SERVERS * ACCOUNT_MAX_DEVICES, LEAST_MEMORY = 1 << 20 };

/* A digest, since arguments can hold secrets. Without one the job is merely unknown. */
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

static void name_job(char **argv, struct request *request)
{
    const char *name = option_text(OPTION_NAME);
    char folder[PATH_MAX] = "";
    if (name)
        identify((char *[]){(char *)name, NULL}, folder, request->job);
    else if (argv)
        identify(argv, getcwd(folder, sizeof folder) ? folder : "", request->job);
    text_clean(request->program, sizeof request->program, name ? name : argv ? basename(argv[0]) : "");
}

static int read_amounts(struct request *request)
{
    const char *gpus = option_text(OPTION_GPUS), *share = option_text(OPTION_SHARE);
    request->states_gpus = gpus != NULL;
    request->gpus = !gpus;
    if (gpus && strcasecmp(gpus, "all") != 0 && !option_parse_number(gpus, 1, MOST_GPUS, &request->gpus))
        return option_refuse(OPTION_GPUS, "a whole number from 1 to 512, or all");
    if (share && !option_parse_percent(share, &request->share))
        return option_refuse(OPTION_SHARE, "a whole number from 1 to 100");
    const char *memory = option_text(OPTION_MEMORY);
    if (memory && (!option_parse_size(memory, &request->memory) || request->memory < LEAST_MEMORY))
        return option_refuse(OPTION_MEMORY, "a size of 1M or more, such as 20G");
    return 0;
}

int request_read(char **argv, struct request *out)
{
    *out = (struct request){0};
    unsigned policy, device = DEVICE_NONE;
    if (read_amounts(out) < 0 || option_switch(OPTION_EXCLUSIVE, &out->exclusive) < 0 ||
        option_switch(OPTION_WAIT, &out->wait) < 0 || option_choice(OPTION_POLICY, &policy) < 0 ||
        (option_text(OPTION_DEVICE) && option_choice(OPTION_DEVICE, &device) < 0))
        return -EINVAL;
    out->policy = policy;
    out->device = device;
    name_job(argv, out);
    return 0;
}

bool request_is_stated(void)
{
    static const enum option_id stating[] = {OPTION_SERVER,    OPTION_KEY,    OPTION_DEVICE,
                                             OPTION_GPUS,      OPTION_MEMORY, OPTION_SHARE,
                                             OPTION_EXCLUSIVE, OPTION_POLICY, OPTION_DRY_RUN};
    for (size_t i = 0; i < sizeof stating / sizeof *stating; i++)
        if (option_flag(stating[i]))
            return true;
    return false;
}

json_t *request_to_json(const struct request *request, const char *ask)
{
    return json_pack("{s:s, s:i, s:I, s:i, s:b, s:b, s:s, s:s}", "ask", ask, "gpus", request->gpus, "memory",
                     (json_int_t)request->memory, "share", request->share, "exclusive", request->exclusive, "pack",
                     request->policy == POLICY_PACK, "program", request->program, "job", request->job);
}

void request_describe(const struct request *request, unsigned gpus, char *text, size_t capacity)
{
    snprintf(text, capacity, "%u %sdevice%s", gpus ? gpus : 1, request->exclusive ? "exclusive " : "",
             gpus > 1 ? "s" : "");
    if (request->memory)
        text_append(text, capacity, " with %s", SIZE_TEXT(request->memory));
    if (request->share)
        text_append(text, capacity, " %s a share of %u", request->memory ? "and" : "with", request->share);
}
