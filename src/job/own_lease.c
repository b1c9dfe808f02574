#include "job/own_lease.h"

#include "base/buffer.h"
#include "base/options.h"
#include "job/pool_options.h"
#include "pool/lease_set.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define PLACEMENT_NAME "yonder-placement"

/* The devices that the process uses: leases, or before there are any, the devices that NVML has shown. */
struct placement {
    atomic_size_t count; /* 0 while the entries are being written */
    struct server_entry entries[LINK_MAX_SERVERS];
};

/* What Jansson sees as `stdin` in a shared library: see CMakeLists.txt. It only compares a stream with it. */
FILE *__wrap_stdin;

static struct lease_set leases;

/* ---- Sharing the choice. The two libraries export only NVIDIA's functions and may not change the environment of a
 * program with threads, so they meet in a named mapping, which each finds in /proc. A child of a fork lacks it. */

static struct placement *find_placement(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    struct placement *found = NULL;
    for (char line[256]; maps && !found && fgets(line, sizeof line, maps);)
        if (strstr(line, "/memfd:" PLACEMENT_NAME " "))
            found = (struct placement *)strtoul(line, NULL, 16);
    if (maps)
        fclose(maps);
    return found;
}

static struct placement *create_placement(void)
{
    int fd = memfd_create(PLACEMENT_NAME, MFD_CLOEXEC);
    if (fd < 0)
        return NULL;
    const size_t size = sizeof(struct placement);
    void *mapping = ftruncate(fd, size) == 0 ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    close(fd);
    return mapping != MAP_FAILED && madvise(mapping, size, MADV_DONTFORK) == 0 ? mapping : NULL;
}

/* `shared` is null if there is no mapping yet. If none can be made, the other library makes a choice of its own. */
static void publish(struct placement *shared, const struct server_entry *entries, size_t count)
{
    servers_override(entries, count);
    if (!shared && !(shared = create_placement()))
        return;
    shared->count = 0;
    memcpy(shared->entries, entries, count * sizeof *entries);
    shared->count = count;
}

/* ---- Choosing */

/* Names the job as `yonder run` would, so that its earlier runs there predict this one. */
static void name_after_command_line(struct request *request)
{
    FILE *file = fopen("/proc/self/cmdline", "re");
    struct buffer words = {0};
    char *word = NULL;
    for (size_t capacity = 0; file && getdelim(&word, &capacity, '\0', file) > 0; word = NULL, capacity = 0)
        buffer_append(&words, &word, sizeof word);
    free(word);
    size_t count = words.size / sizeof word;
    buffer_append(&words, &(char *){NULL}, sizeof word);
    char **argv = (char **)words.bytes;
    request_name_job(request, option_text(OPTION_NAME), count > 0 && !words.failed ? argv : NULL);
    for (size_t i = 0; i < count; i++)
        free(argv[i]);
    free(argv);
    if (file)
        fclose(file);
}

static int read_variables(struct pool_config *config, struct request *request)
{
    if (request_read(NULL, request) < 0)
        return -EINVAL;
    name_after_command_line(request);
    request->implicit = true;
    /* Unless YONDER_GPUS says otherwise, such a program sees all the devices of one server, as it would locally. */
    if (!request->states_gpus)
        request->gpus = 0;
    return pool_read_options(config);
}

static bool has_choice_to_make(void)
{
    servers_override(NULL, 0);
    return !servers_are_leased() && servers_are_set();
}

/* Returns how many servers the plan has. */
static size_t list_planned_devices(const struct search *search, struct server_entry entries[LINK_MAX_SERVERS])
{
    size_t count = 0;
    for (size_t i = 0; i < search->count; i++) {
        if (!search->takes[i])
            continue;
        const struct candidate *candidate = search_candidate(search, i);
        const json_t *numbers = json_object_get(candidate->answer, "devices");
        struct server_entry *entry = &entries[count++];
        *entry = (struct server_entry){.name = candidate->client.server.name};
        for (size_t j = 0; j < search->takes[i] && j < json_array_size(numbers) && j < LINK_MAX_DEVICES; j++)
            entry->devices.numbers[entry->devices.count++] = (uint8_t)json_integer_value(json_array_get(numbers, j));
    }
    return count;
}

static int choose_without_leasing(struct placement *shared, const struct pool_config *config,
                                  const struct request *request)
{
    struct search search;
    int status = search_open(&search, config, request);
    if (status < 0)
        return status;
    if (search_plan(&search) || search_plan_to_wait(&search)) {
        struct server_entry entries[LINK_MAX_SERVERS];
        publish(shared, entries, list_planned_devices(&search, entries));
    } else {
        if (!request->quiet)
            search_explain_refusal(&search);
        status = -EHOSTUNREACH;
    }
    search_close(&search);
    return status;
}

/* Tries quietly for the very devices that NVML has shown before: to lease them or, for a trial, to show them again. */
static bool try_shown_devices(struct placement *shared, struct pool_config config, struct request request)
{
    if (!shared || shared->count == 0 || shared->entries->leased)
        return false;
    config.servers = (struct server_list){shared->entries, shared->count, true};
    request.quiet = true;
    request.wait = request.states_gpus = false;
    int status = request.trial ? choose_without_leasing(shared, &config, &request)
                               : lease_set_acquire(&leases, &config, &request);
    explicit_bzero(&config, sizeof config);
    return status == 0;
}

int own_lease_take(void)
{
    if (!has_choice_to_make())
        return 0;
    struct placement *shared = find_placement();
    struct pool_config config = {0};
    struct request request;
    int status = read_variables(&config, &request);
    if (status == 0 && !try_shown_devices(shared, config, request))
        status = lease_set_acquire(&leases, &config, &request);
    pool_config_fini(&config);
    if (status < 0)
        return status;
    struct server_entry entries[LINK_MAX_SERVERS];
    for (size_t i = 0; i < leases.count; i++) {
        entries[i] = (struct server_entry){.name = leases.leases[i].candidate->client.server.name, .leased = true};
        servers_parse_token(leases.leases[i].token, entries[i].lease);
    }
    publish(shared, entries, leases.count);
    return 0;
}

void own_lease_hand_over(void)
{
    if (leases.count > 0)
        lease_set_close(&leases);
}

int own_lease_look(void)
{
    if (!has_choice_to_make())
        return 0;
    struct placement *shared = find_placement();
    if (shared && shared->count > 0 && shared->entries->leased) {
        servers_override(shared->entries, shared->count);
        return 0;
    }
    struct pool_config config = {0};
    struct request request;
    int status = read_variables(&config, &request);
    request.trial = true;
    if (status == 0 && !config.servers.takes_all && !try_shown_devices(shared, config, request))
        status = choose_without_leasing(shared, &config, &request);
    pool_config_fini(&config);
    return status;
}
