#include "kubernetes/cdi.h"

#include "base/layout.h"
#include "base/log.h"
#include "base/os/filesystem.h"
#include "kubernetes/settings.h"
#include "link/lease_folder.h"

#include <string.h>
#include <unistd.h>

/* The libraries go where the loaders of Debian's and of Red Hat's families look, so the image's settings stay its own.
 */
static const struct part {
    const char *name;
    const char *targets[5];
} parts[] = {
    {"libcuda.so.1",
     {"/usr/lib/libcuda.so.1", "/usr/lib/libcuda.so", "/usr/lib64/libcuda.so.1", "/usr/lib64/libcuda.so"}},
    {"libnvidia-ml.so.1", {"/usr/lib/libnvidia-ml.so.1", "/usr/lib64/libnvidia-ml.so.1"}},
    {"libnccl-net.so", {"/usr/lib/libnccl-net.so", "/usr/lib64/libnccl-net.so"}},
    {"bin/nvidia-smi", {"/usr/bin/nvidia-smi"}},
};

static const struct part *const parts_end = parts + sizeof parts / sizeof *parts;

int cdi_install_client(void)
{
    for (const struct part *part = parts; part < parts_end; part++) {
        struct path from, to = path_format("%s/client/%s", settings.state_dir, part->name);
        layout_path(PATH(LAYOUT_CLIENT_FOLDER "/%s", part->name), from.text);
        filesystem_make_parents(to.text);
        int status = files_copy_program(from.text, to.text);
        if (status < 0) {
            log_error("cannot copy \"%s\" to \"%s\": %s.", from.text, to.text, strerror(-status));
            return status;
        }
    }
    return 0;
}

struct path cdi_lease_folder(const char *uid, size_t index)
{
    return path_format("%s/claims/%s/%02zu", settings.state_dir, uid, index);
}

static json_t *describe_mount(const char *on_node, const char *in_container)
{
    return json_pack("{s:s, s:s, s:[ssss]}", "hostPath", on_node, "containerPath", in_container, "options", "ro",
                     "nosuid", "nodev", "bind");
}

/* Every claim of a container makes these same edits, so they cannot conflict. Triton looks for the driver only in the
 * loader's cache, in LD_LIBRARY_PATH and in its own variable. */
static json_t *describe_client(void)
{
    json_t *mounts = json_array();
    for (const struct part *part = parts; part < parts_end; part++)
        for (const char *const *target = part->targets; *target; target++)
            json_array_append_new(mounts,
                                  describe_mount(PATH("%s/client/%s", settings.state_dir, part->name), *target));
    return json_pack("{s:[ss], s:o}", "env", "TRITON_LIBCUDA_PATH=/usr/lib", SERVERS_LEASE_VARIABLE "=" LEASE_FOLDERS,
                     "mounts", mounts);
}

static struct path specification_path(const char *uid)
{
    return path_format("%s/yonder.local-lease_%s.json", settings.cdi_dir, uid);
}

int cdi_write(const char *uid, size_t lease_count)
{
    json_t *devices = json_array();
    for (size_t i = 0; i < lease_count; i++)
        json_array_append_new(devices, json_pack("{s:o, s:{s:[o]}}", "name", json_sprintf(CDI_DEVICE_FORMAT, uid, i),
                                                 "containerEdits", "mounts",
                                                 describe_mount(cdi_lease_folder(uid, i).text,
                                                                PATH(LEASE_FOLDERS "/" CDI_DEVICE_FORMAT, uid, i))));
    return files_write_json(specification_path(uid).text,
                            json_pack("{s:s, s:s, s:o, s:o}", "cdiVersion", "0.5.0", "kind", CDI_KIND, "containerEdits",
                                      describe_client(), "devices", devices));
}

void cdi_remove(const char *uid)
{
    unlink(specification_path(uid).text);
}
