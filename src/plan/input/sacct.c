#include "plan/input/sacct.h"

#include "base/options.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define DIGITS "0123456789"

/* The type of a MIG instance is a part of its profile's name, such as nvidia_a100_3g.20gb, or a site's own word. */
static bool is_mig_type(const char *type)
{
    for (const char *at = type; *at; at++) {
        bool slices = *at >= '1' && *at <= '7' && at[1] == 'g' && (at == type || !isdigit((unsigned char)at[-1]));
        if (slices && (at[2] ? strchr("._-", at[2]) && isdigit((unsigned char)at[3]) : at == type))
            return true;
    }
    return strcasestr(type, "mig");
}

/* Returns what follows the resource's name, which is "" or ":TYPE", or null if `name` is that of another. */
static const char *match(const char *name, const char *resource)
{
    size_t length = strlen(resource);
    return strncasecmp(name, resource, length) == 0 && (!name[length] || name[length] == ':') ? name + length : NULL;
}

const char *sacct_read_resources(const char *text, struct sacct_resources *out)
{
    /* gres/gpu is the total, with MIG instances. Each type is listed too if the site records it. */
    double total = 0, typed = 0, instances = 0;
    *out = (struct sacct_resources){.utilisation = -1};
    for (const char *item = text, *end; item && *item; item = end + (*end != '\0')) {
        end = strchrnul(item, ',');
        if (!memchr(item, '=', end - item) || end[-1] == '+')
            return "That is no whole list of resources. Run sacct with --parsable2";
        item += strspn(item, " ");
        char name[128] = "";
        if (strncasecmp(item, "gres/", 5) != 0 || (size_t)(end - item) >= sizeof name)
            continue;
        memcpy(name, item, end - item);
        char *number = strchr(name, '=');
        *number++ = '\0';
        const char *type = match(name, "gres/gpu");
        bool shared = match(name, "gres/shard") || match(name, "gres/mps");
        bool utilisation = match(name, "gres/gpuutil"), memory = match(name, "gres/gpumem");
        uint64_t value = 0;
        if ((type || shared || utilisation || memory) && !option_parse_size(number, &value))
            return "One of its values is no number. Mend the row or remove it";
        if (type)
            *(!*type ? &total : is_mig_type(type + 1) ? &instances : &typed) += (double)value;
        out->part_of_gpu |= shared && value > 0;
        out->utilisation = utilisation ? (double)value : out->utilisation;
        out->memory = memory ? (double)value : out->memory;
    }
    out->gpus = fmax(total - instances, typed);
    out->part_of_gpu |= instances > 0;
    return NULL;
}

bool sacct_is_job_id(const char *text)
{
    const char *rest = text + strspn(text, DIGITS "_+[]-,%:");
    return isdigit((unsigned char)*text) && (!*rest || (*rest == '.' && !strpbrk(rest, " \n")));
}

bool sacct_is_special_step(const char *name)
{
    return strcmp(name, "batch") == 0 || strcmp(name, "extern") == 0 || strcmp(name, "interactive") == 0;
}

bool sacct_is_invalid_time(const char *text)
{
    return strcmp(text, "INVALID") == 0;
}
