#include "server/process/launch.h"

#include "base/layout.h"
#include "base/log.h"
#include "base/os/filesystem.h"
#include "base/text.h"
#include "server/process/module_cache.h"
#include "server/process/spawn.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Gives the worker's CUDA_VISIBLE_DEVICES. If the server has that variable itself, its entries are passed on as they
 * are, since they may name MIG instances. Otherwise the devices are named by UUID. */
static void name_devices(const struct inventory *inventory, const struct device_list *devices, char *text,
                         size_t capacity)
{
    for (unsigned i = 0; i < devices->count; i++) {
        const char *own = getenv("CUDA_VISIBLE_DEVICES");
        for (unsigned skipped = 0; own && skipped < devices->numbers[i]; skipped++)
            own = strchr(own, ',') ? strchr(own, ',') + 1 : "";
        if (own)
            text_append(text, capacity, "%s%.*s", i ? "," : "", (int)strcspn(own, ","), own);
        else
            text_append(text, capacity, "%sGPU-%s", i ? "," : "", inventory->devices[devices->numbers[i]].uuid);
    }
}

static void grant_cache(const struct server_config *config, struct link_grant *grant)
{
    static bool warned;
    const char *root = config->cache_folder;
    if (!*root)
        return;
    int status = module_cache_prepare(root, grant->tenant, grant->cache_folder, sizeof grant->cache_folder);
    if (status == 0 && config->sandbox)
        status = sandbox_hand_over(config->sandbox, grant->cache_folder);
    if (status == 0)
        return;
    grant->cache_folder[0] = '\0';
    if (!warned)
        log_warn("cannot keep modules in \"%s\": %s. Programs will start more slowly; choose another --cache-dir.",
                 root, strerror(-status));
    warned = true;
}

/* Makes a private folder for the temporary files of the CPU device's compiler. If that fails, the compiler uses the
 * tenant's cache folder. */
static void make_scratch(const struct sandbox *sandbox, struct process *process)
{
    const char *parent = getenv("TMPDIR");
    if (sandbox->changes_user || !parent || *parent != '/' || strlen(parent) > sizeof process->scratch / 2)
        parent = P_tmpdir;
    snprintf(process->scratch, sizeof process->scratch, "%s/yonder-worker-XXXXXX", parent);
    if (mkdtemp(process->scratch))
        sandbox_hand_over(sandbox, process->scratch);
    else
        *process->scratch = '\0';
}

int launch_worker(const struct server_config *config, const struct launch *launch, struct link_grant *grant,
                  struct process *out)
{
    const struct inventory *inventory = &config->inventory;
    *out = (struct process){.control_fd = -1};
    *grant = (struct link_grant){0};
    snprintf(grant->tenant, sizeof grant->tenant, "%s", launch->tenant);
    grant_cache(config, grant);

    bool is_cuda = launch->kind == REQUEST_CUDA, is_probe = launch->kind == REQUEST_PROBE;
    char program[PATH_MAX] = "/proc/self/exe", driver[PATH_MAX] = LINK_PROBE_COMMAND,
         visible[ACCOUNT_MAX_DEVICES * 64] = "";
    if (!is_probe && layout_find(is_cuda ? "lib/yonder/yonder-worker" : "lib/yonder/yonder-nvml-worker", program) < 0)
        return -ENOENT;
    if (!is_probe && inventory->kind == DEVICE_CPU)
        layout_path(LAYOUT_CPU_DRIVER, driver);
    else if (!is_probe)
        snprintf(driver, sizeof driver, "%s", is_cuda ? "libcuda.so.1" : "libnvidia-ml.so.1");
    name_devices(inventory, &launch->devices, visible, sizeof visible);
    if (config->sandbox && is_cuda && inventory->kind == DEVICE_CPU)
        make_scratch(config->sandbox, out);

    const struct spawn_setting setting = {
        .visible = inventory->count > 1 ? visible : NULL,
        .server_index = launch->server_index,
        .lasting = launch->lasting,
        .mirrors = is_cuda,
        .sandbox = config->sandbox,
        .scope = {.driver = is_probe ? NULL : driver,
                  .home = *grant->cache_folder ? grant->cache_folder : NULL,
                  .scratch = *out->scratch ? out->scratch : NULL,
                  .has_gpu = !is_probe && inventory->kind == DEVICE_GPU},
    };
    out->pid = spawn_with_channel((char *[]){program, driver, launch->warm ? "--warm" : NULL, NULL}, &setting,
                                  &out->control_fd);
    if (out->pid > 0)
        return 0;
    log_error("cannot start a worker: %s. Raise the server's limits or lower --max-clients.", strerror(-out->pid));
    launch_clean_up(out);
    return out->pid;
}

void launch_clean_up(const struct process *process)
{
    if (*process->scratch)
        filesystem_remove_tree(process->scratch);
}
