/* `yonder doctor` goes along the path of a CUDA call, from this installation to a kernel on each server. */
#include "cli/commands/doctor.h"

#include "base/layout.h"
#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/support/table.h"
#include "job/pool_options.h"
#include "server/process/device_probe.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LINE_SIZE = 1200, PATIENCE_US = 120000000, POLL_US = 5000 };

bool doctor_say(enum finding finding, const char *check, const char *format, ...)
{
    static const char *const words[] = {"ok", "warning", "FAILED"};
    char text[LINE_SIZE], clean[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_clean(clean, sizeof clean, text);
    printf("%-7s  %-8s %s\n", words[finding], check, clean);
    fflush(stdout);
    return finding != FINDING_FAILED;
}

/* ---- The log. Where Yonder fails it logs the cause and the fix, so those lines become a check's findings. */

static int open_log(void)
{
    int log = memfd_create("log", MFD_CLOEXEC);
    return log >= 0 ? log : dup(STDERR_FILENO);
}

/* Closes the log, and returns how many lines it had. */
static unsigned report_log(int log, enum finding finding, const char *check)
{
    static const char prefix[] = "yonder: ";
    unsigned count = 0;
    FILE *file = lseek(log, 0, SEEK_SET) == 0 ? fdopen(log, "r") : NULL;
    for (char line[LINE_SIZE]; file && fgets(line, sizeof line, file); count++) {
        line[strcspn(line, "\n")] = '\0';
        doctor_say(finding, check, "%s", line + (strncmp(line, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0));
    }
    if (file)
        fclose(file);
    else
        close(log);
    return count;
}

static bool check_logged(const char *check, int (*read)(struct pool_config *config), struct pool_config *config)
{
    int log = open_log();
    log_redirect(log);
    int status = read(config);
    log_redirect(STDERR_FILENO);
    if (!report_log(log, status < 0 ? FINDING_FAILED : FINDING_WARNING, check) && status < 0)
        doctor_say(FINDING_FAILED, check, "%s.", strerror(-status));
    return status >= 0;
}

/* ---- This machine */

static bool check_installation(void)
{
    static const char *const parts[] = {LAYOUT_CLIENT_FOLDER "/libcuda.so.1", LAYOUT_CLIENT_FOLDER "/libnvidia-ml.so.1",
                                        LAYOUT_CLIENT_FOLDER "/libnccl-net.so", "lib/yonder/yonder-worker",
                                        LAYOUT_CPU_DRIVER};
    char path[PATH_MAX];
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        layout_path(parts[i], path);
        if (access(path, R_OK) < 0)
            return doctor_say(FINDING_FAILED, "install", "cannot read \"%s\": %m. Install Yonder again.", path);
    }
    layout_path("lib/yonder", path);
    return doctor_say(FINDING_OK, "install", "Yonder " YONDER_VERSION ", protocol %d.%d, in %s", PROTOCOL_LINK_VERSION,
                      PROTOCOL_CALL_VERSION, path);
}

static void check_driver(void)
{
    static struct inventory inventory;
    inventory_take(DEVICE_GPU, &inventory);
    if (inventory.kind == DEVICE_GPU)
        doctor_say(FINDING_OK, "driver", "this machine can serve %s", inventory.text);
    else if (strstr(inventory.text, "is not installed") && access("/dev/nvidiactl", F_OK) < 0)
        doctor_say(FINDING_OK, "driver", "NVIDIA's is not installed here, and a client needs none");
    else
        doctor_say(FINDING_WARNING, "driver",
                   "this machine cannot serve a GPU: %s. A client needs none. For a server, get nvidia-smi to work "
                   "and check CUDA_VISIBLE_DEVICES.",
                   inventory.text);
}

/* ---- Servers */

static _Noreturn void run_client(const char *server, int log)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log, STDERR_FILENO);
    if (server)
        option_set(OPTION_SERVER, server);
    option_set(OPTION_NAME, "yonder doctor");
    _exit(run_main((char *[]){"/proc/self/exe", DOCTOR_COMMAND, NULL}));
}

/* Has doctor_examine run under a lease on the server or, with null, wherever a program would run. */
static bool check_client(const char *server)
{
    int log = open_log(), status = 0;
    pid_t child = fork();
    if (child == 0)
        run_client(server, log);
    if (child < 0) {
        close(log);
        return doctor_say(FINDING_FAILED, "kernel", "cannot start a process: %m. Raise the limit on processes.");
    }
    int64_t deadline = deadline_in(PATIENCE_US);
    for (; waitpid(child, &status, WNOHANG) == 0; usleep(POLL_US))
        if (deadline_left(deadline) <= 0)
            kill(child, SIGKILL);
    const char *check = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_RUN_FAILED ? "lease" : "kernel";
    report_log(log, status ? FINDING_FAILED : FINDING_WARNING, status ? check : "run");
    if (WIFSIGNALED(status))
        doctor_say(FINDING_FAILED, "kernel", "the test %s. See the server's log, and nvidia-smi there.",
                   deadline_left(deadline) <= 0 ? "did not end in two minutes" : "crashed");
    return status == 0;
}

static bool check_server(const json_t *server)
{
    const char *name = field_text(server, "server"), *release = field_text(server, "release");
    const json_t *devices = json_object_get(server, "devices");
    if (*field_text(server, "error"))
        return doctor_say(FINDING_FAILED, "server", "%s", field_text(server, "error"));
    if (json_array_size(devices) == 0)
        return doctor_say(FINDING_FAILED, "server",
                          "%s has no GPU. Restart it once nvidia-smi works there, or start it with --device cpu.",
                          name);
    doctor_say(FINDING_OK, "server", "%s accepts the key, runs Yonder %s and has %zu x %s", name, release,
               json_array_size(devices), field_text(json_array_get(devices, 0), "name"));
    if (strcmp(release, YONDER_VERSION) != 0)
        doctor_say(FINDING_WARNING, "server", "%s runs another release than this client. Upgrade the older.", name);
    return true;
}

/* Whether the server takes a lease now. That it is draining or leased exclusively is no fault, and gives only a
 * warning. */
static bool is_open(const json_t *server)
{
    const char *name = field_text(server, "server");
    if (json_is_true(json_object_get(server, "draining"))) {
        doctor_say(FINDING_WARNING, "lease", "%s is draining. End that with: yonder drain --resume --server %s", name,
                   name);
        return false;
    }
    const json_t *devices = json_object_get(server, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++)
        if (!json_is_true(json_object_get(json_array_get(devices, i), "exclusive")))
            return true;
    doctor_say(FINDING_WARNING, "lease", "%s is leased exclusively. Try it again later.", name);
    return false;
}

/* The pairs grow with the square of the servers, so only as many are tried as one program can use. */
static void check_peers(const json_t *servers)
{
    struct net_name names[LINK_MAX_SERVERS];
    unsigned count = 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        if (json_array_size(json_object_get(server, "devices")) == 0)
            continue;
        if (count == LINK_MAX_SERVERS) {
            doctor_say(FINDING_OK, "peers", "only the first %u servers are tried. Name others with --server", count);
            break;
        }
        count += net_parse_name(field_text(server, "server"), &names[count]) == 0;
    }
    if (count < 2)
        return;
    int log = open_log();
    log_redirect(log);
    doctor_check_peers(names, count);
    log_redirect(STDERR_FILENO);
    report_log(log, FINDING_WARNING, "peers");
}

/* Tries a kernel on each server. A list that names devices describes one run, so it is tried once, as a whole. */
static bool check_servers(bool is_one_run)
{
    json_t *servers = ask_all_servers(json_pack("{s:s}", "ask", "status"));
    bool sound = servers != NULL, tried = false;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        if (!check_server(server)) {
            sound = false;
        } else if (!is_one_run && is_open(server)) {
            sound &= check_client(field_text(server, "server"));
            tried = true;
        }
    }
    check_peers(servers);
    json_decref(servers);
    if (!sound || tried)
        return sound;
    return is_one_run ? check_client(NULL) : doctor_say(FINDING_FAILED, "kernel", "no server takes a lease now.");
}

static int read_servers(struct pool_config *config)
{
    return servers_are_leased() ? servers_read_leases(&config->servers) : servers_read(&config->servers);
}

static int read_key(struct pool_config *config)
{
    return config->servers.count ? admission_read_settings_for(config->servers.entries, &config->settings)
                                 : admission_read_settings(&config->settings);
}

static bool check_pool(void)
{
    struct pool_config config = {0};
    bool listed = check_logged("servers", read_servers, &config), keyed = check_logged("key", read_key, &config);
    bool is_one_run = config.servers.takes_all;
    free(config.servers.entries);
    if (keyed)
        doctor_say(FINDING_OK, "key", "\"%s\", of tenant \"%s\"", config.settings.key_path, config.settings.key.tenant);
    return listed && keyed && (servers_are_leased() ? check_client(NULL) : check_servers(is_one_run));
}

int doctor_main(char **operands)
{
    struct request request;
    if (request_read((char *[]){"doctor", NULL}, &request) < 0)
        return EXIT_USAGE;
    bool sound = check_installation();
    if (sound) {
        check_driver();
        doctor_check_host_memory();
        sound = servers_are_set() || servers_are_leased() ? check_pool() : check_client(NULL);
    }
    if (*operands && !sound)
        doctor_say(FINDING_WARNING, "program", "it was not run. Mend the failures above first.");
    else if (*operands)
        sound = doctor_trace_program(operands);
    return sound ? EXIT_SUCCESS : EXIT_FAILURE;
}
