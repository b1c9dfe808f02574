#include "job/pool_options.h"

#include "base/log.h"
#include "base/options.h"
#include "base/text.h"

#include <errno.h>
#include <strings.h>

enum { MOST_GPUS = LINK_MAX_SERVERS * LINK_MAX_DEVICES, LEAST_MEMORY = 1 << 20, MOST_REASON_BYTES = 120 };

int pool_read_options(struct pool_config *out)
{
    *out = (struct pool_config){0};
    int status = servers_read(&out->servers);
    if (status == -ENOENT)
        log_error("no server is set. Give --server, or set YONDER_SERVERS or \"server\" in the configuration.");
    if (status == 0 && (status = admission_read_settings(&out->settings)) < 0)
        pool_config_fini(out);
    out->grace_s = net_grace_s();
    return status;
}

/* A spill of 0 is none, so that a flag can undo a variable or the file. */
static int read_spill(struct request *request)
{
    const char *spill = option_text(OPTION_SPILL);
    if (spill && (!option_parse_size(spill, &request->spill) || request->spill > MOST_SPILL ||
                  (request->spill && request->spill < LEAST_MEMORY)))
        return option_refuse(OPTION_SPILL, "a size from 1M to 1T, such as 24G, or 0");
    if (request->spill && !request->memory)
        return option_refuse(OPTION_SPILL, "it together with --memory, which says how much stays on the device");
    return 0;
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
    return read_spill(request);
}

struct owner owner_read(void)
{
    /* The Slurm plugin names its lease "slurm-JOB". Where it runs, SLURM_JOB_ID may be unset or an enclosing job's. */
    const char *name = option_flag(OPTION_NAME), *number = name && strncmp(name, "slurm-", 6) == 0 ? name + 6 : "";
    return owner_of_this_process(*number && !number[strspn(number, "0123456789")] ? number : getenv("SLURM_JOB_ID"));
}

int request_read(char **argv, struct request *out)
{
    *out = (struct request){0};
    unsigned policy, priority = 0, device = DEVICE_NONE;
    if (read_amounts(out) < 0 || option_switch(OPTION_EXCLUSIVE, &out->exclusive) < 0 ||
        option_switch(OPTION_WAIT, &out->wait) < 0 || option_choice(OPTION_POLICY, &policy) < 0 ||
        (option_text(OPTION_PRIORITY) && option_choice(OPTION_PRIORITY, &priority) < 0) ||
        (option_text(OPTION_DEVICE) && option_choice(OPTION_DEVICE, &device) < 0))
        return -EINVAL;
    out->owner = owner_read();
    out->policy = policy;
    out->states_priority = option_text(OPTION_PRIORITY);
    out->priority = PRIORITY_LOW + (int)priority;
    out->device = device;
    request_name_job(out, option_text(OPTION_NAME), argv);
    return 0;
}

bool request_is_stated(void)
{
    static const enum option_id stating[] = {OPTION_SERVER,  OPTION_KEY,      OPTION_DEVICE,    OPTION_GPUS,
                                             OPTION_MEMORY,  OPTION_SHARE,    OPTION_EXCLUSIVE, OPTION_POLICY,
                                             OPTION_DRY_RUN, OPTION_PRIORITY, OPTION_SPILL,     OPTION_ROAM};
    for (size_t i = 0; i < sizeof stating / sizeof *stating; i++)
        if (option_flag(stating[i]))
            return true;
    return false;
}

json_t *sign_question(json_t *question)
{
    struct owner owner = owner_read();
    json_object_set_new(question, "owner", owner_to_json(&owner));
    if (option_text(OPTION_REASON)) {
        char reason[MOST_REASON_BYTES + 1];
        text_clean(reason, sizeof reason, option_text(OPTION_REASON));
        json_object_set_new(question, "reason", json_string(reason));
    }
    return question;
}

json_t *ask_all_servers(json_t *question)
{
    struct pool_config config;
    json_t *answers = pool_read_options(&config) == 0 ? fanout_ask_all(&config, question) : NULL;
    pool_config_fini(&config);
    json_decref(question);
    return answers;
}
