#include "cli/support/private_server.h"

#include "base/log.h"
#include "base/options.h"
#include "cli/support/config.h"
#include "cli/support/scratch.h"
#include "cli/support/server_options.h"
#include "server/process/device_probe.h"
#include "server/server.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A private server is for people who have no pool. Where the settings show that one was meant, the job must not land on
 * this machine's CPU instead. --device says that a private server is wanted all the same. */
static bool is_pool_meant(void)
{
    static const char advice[] = "For a private server on this machine, give --device gpu or --device cpu";
    char path[PATH_MAX];
    if (option_is_stated(OPTION_DEVICE))
        return false;
    if (!option_is_stated(OPTION_CONFIG) && config_find_unread_servers(path))
        log_error("no server is set. \"%s\" names some, but is not the configuration that is read: move it to "
                  "~/.config/yonder/yonder.conf, or give it with --config. %s.",
                  path, advice);
    else if (option_text(OPTION_KEY))
        log_error("the key \"%s\" is set, but no server%s. Give --server before the program, or set YONDER_SERVERS, or "
                  "\"server\" under [client]. %s.",
                  option_text(OPTION_KEY), getenv("YONDER_SERVERS") ? ": YONDER_SERVERS is empty" : "", advice);
    else
        return false;
    return true;
}

static int take_inventory(struct inventory *inventory)
{
    unsigned wanted = DEVICE_GPU;
    bool stated = option_text(OPTION_DEVICE) != NULL;
    if (stated && option_choice(OPTION_DEVICE, &wanted) < 0)
        return -EINVAL;
    inventory_take(wanted, inventory);
    if (inventory->too_old) {
        log_error("%s. Upgrade the driver, name a server with --server, or use --device cpu.", inventory->text);
        return -ENODEV;
    }
    if (inventory->kind == DEVICE_NONE && !stated)
        inventory_take(wanted = DEVICE_CPU, inventory);
    if (inventory->kind != DEVICE_NONE)
        log_warn("no server is set; using a private one with %s.", inventory->text);
    else if (wanted == DEVICE_GPU)
        log_error("this machine has no GPU (%s). Name a server with --server, or use --device cpu.", inventory->text);
    else
        log_error("the CPU device does not work (%s). Build or install Yonder again.", inventory->text);
    return inventory->kind == DEVICE_NONE ? -ENODEV : 0;
}

static atomic_bool is_orphan;

/* Linux sends the parent-death signal once for each of the parent's threads that has had this child, and getppid
 * changes only with the last. So the signal is a separate one, and its first arrival is remembered. */
static void on_parent_death(int number)
{
    (void)number;
    if (!atomic_exchange(&is_orphan, true))
        kill(getpid(), SIGTERM);
}

static _Noreturn void serve(struct server_config *config, int listen_fd, pid_t parent, const char *scratch)
{
    /* In a session of its own the server gets no signal from the terminal. A program that catches Ctrl-C still needs
     * its device. */
    setsid();
    /* The server must not keep the program's input and output open, or the other ends of those pipes would never see
     * them close. */
    dup2(STDERR_FILENO, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    struct server *server;
    if (server_create(config, listen_fd, -1, &server) < 0)
        _exit(1);
    signal(SIGRTMIN, on_parent_death);
    prctl(PR_SET_PDEATHSIG, SIGRTMIN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (getppid() == parent)
        server_run(server);
    server_destroy(server);
    if (is_orphan || getppid() != parent)
        scratch_remove(scratch);
    _exit(0);
}

pid_t private_server_start(const char *scratch)
{
    static char key_path[PATH_MAX];
    static struct net_name address;
    struct key key;
    static struct server_config config;
    snprintf(key_path, sizeof key_path, "%s/key", scratch);
    if (is_pool_meant() || server_read_options(&config) < 0 || take_inventory(&config.inventory) < 0 ||
        key_generate("private", &key) < 0 || key_save(&key, key_path) < 0 || !tenants_add_owner(&config.tenants, &key))
        return -EINVAL;
    config.warm_workers = 0; /* a spare worker would be wasted: most runs have one client */
    config.shm_socket = NULL;

    net_parse_name("127.0.0.1:0", &address);
    int listen_fd = server_listen(&address, "a private server");
    if (listen_fd < 0)
        return listen_fd;
    pid_t parent = getpid();
    pid_t server = fork();
    if (server == 0)
        serve(&config, listen_fd, parent, scratch);
    if (server < 0) {
        server = -errno;
        log_error("cannot start a private server: %m. Raise the limit on processes.");
    }
    close(listen_fd);
    option_set(OPTION_SERVER, address.text);
    option_set(OPTION_KEY, key_path);
    return server;
}

void private_server_stop(pid_t server)
{
    if (waitpid(server, NULL, WNOHANG) != 0)
        return; /* it has ended, and its id may be another's by now */
    kill(server, SIGTERM);
    waitpid(server, NULL, 0);
}
