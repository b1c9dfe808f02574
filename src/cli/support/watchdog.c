#include "cli/support/watchdog.h"

#include "base/pace.h"
#include "link/watchdog_socket.h"
#include "pool/control_client.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROCESS_NAME "lease-watchdog"

enum { RETRY_MS = 250, ANSWER_US = 1000000 };

struct watchdog {
    struct admission_settings settings;
    struct control_client client;
    const char *token_text;
    struct watchdog_links links;
    int holder_fd; /* -1 once the holder has gone */
    int locator;   /* -1 until the lease has moved */
    bool released;
};

/* ---- Watching */

static void note_moved(void *context, const struct net_name *server)
{
    struct watchdog *self = context;
    self->client.server.name = *server;
    if (self->locator < 0)
        self->locator = watchdog_socket_open_locator(self->links.token);
}

/* The holder sends the name of the lease's new server, and waits for a byte; or an empty name once it has released the
 * lease. */
static void hear_holder(struct watchdog *self)
{
    struct net_name server;
    if (read(self->holder_fd, &server, sizeof server) != sizeof server) {
        close(self->holder_fd);
        self->holder_fd = -1;
    } else if (*server.text) {
        note_moved(self, &server);
        send(self->holder_fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    } else {
        self->released = true;
    }
}

static void await_events(struct watchdog *self, int timeout_ms)
{
    struct pollfd watches[] = {{.fd = self->holder_fd, .events = POLLIN}, {.fd = self->locator, .events = POLLIN}};
    watchdog_links_await(&self->links, watches, 2, timeout_ms);
    if (watches[0].revents)
        hear_holder(self);
    if (watches[1].revents)
        watchdog_socket_tell_location(self->locator, &self->client.server.name);
}

static bool is_deserted(const struct watchdog *self)
{
    return self->holder_fd < 0 && !watchdog_links_any_alive(&self->links);
}

/* ---- Telling the server */

/* Returns whether the server has answered. A refusal counts: it no longer has the lease or the worker. */
static bool tell(struct watchdog *self, const char *what, const uint8_t *ticket)
{
    if (!control_client_is_connected(&self->client) && !control_client_connect(&self->client, &self->settings))
        return false;
    char text[SERVERS_TOKEN_TEXT_SIZE];
    if (ticket)
        servers_format_token(ticket, text);
    json_t *answer = control_client_ask(&self->client, json_pack("{s:s, s:s, s:s*}", "ask", what, "token",
                                                                 self->token_text, "ticket", ticket ? text : NULL));
    json_decref(answer);
    return answer != NULL;
}

static bool tell_gone(void *self, const uint8_t *ticket)
{
    return tell(self, "gone", ticket);
}

/* Returns whether the server knows all that has happened. */
static bool report(struct watchdog *self)
{
    bool reached = watchdog_links_report(&self->links, tell_gone, self);
    if (reached && !self->released && is_deserted(self))
        reached = self->released = tell(self, "release", NULL);
    control_client_disconnect(&self->client);
    return reached;
}

static void watch(struct watchdog *self)
{
    for (int64_t deadline = 0;;) {
        bool reached = report(self);
        if (reached || !is_deserted(self))
            deadline = 0;
        else if (!deadline)
            deadline = deadline_in(net_grace_s() * 1000000L);
        if (is_deserted(self) && (reached || deadline_left(deadline) == 0))
            return;
        await_events(self, reached ? -1 : RETRY_MS);
    }
}

/* ---- Starting */

/* The holder's command line names the user's program. Whoever kills by that name must not kill the watchdog too. */
static void rename_process(void)
{
    prctl(PR_SET_NAME, PROCESS_NAME);
    FILE *words = fopen("/proc/self/cmdline", "re");
    if (!words)
        return;
    char *start = program_invocation_name, *end = start, *word = NULL;
    size_t capacity = 0;
    /* The words lie one after another in memory, starting with the first. */
    for (ssize_t size; (size = getdelim(&word, &capacity, '\0', words)) > 0 && strcmp(word, end) == 0;)
        end += size;
    free(word);
    fclose(words);
    memset(start, 0, (size_t)(end - start));
    snprintf(start, (size_t)(end - start), "%s", PROCESS_NAME);
}

/* Whoever reads the run's output waits for every copy of the pipe to be closed, and the server for the holder's
 * connections. */
static void close_holder_files(const struct watchdog *self)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        close(fd);
        open("/dev/null", O_RDWR);
    }
    DIR *files = opendir("/proc/self/fd");
    for (const struct dirent *entry; files && (entry = readdir(files));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != dirfd(files) && fd != self->links.listener && fd != self->holder_fd)
            close(fd);
    }
    if (files)
        closedir(files);
}

/* Runs in the holder's child, and returns that child's exit status: 0 or an errno. */
static int detach(struct watchdog *self)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    close_holder_files(self);
    rename_process();
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    pid_t watchdog = fork();
    if (watchdog == 0)
        watch(self);
    return watchdog < 0 ? errno : 0;
}

int watchdog_start(const struct admission_settings *settings, const struct server_entry *server, const char *token)
{
    struct watchdog self = {.settings = *settings, .client.server = *server, .token_text = token, .locator = -1};
    self.client.on_moved = note_moved;
    self.client.context = &self;
    self.settings.key_path = ""; /* only messages use it, and it may lie in the command line */
    if (!servers_parse_token(token, self.links.token))
        return -EPROTO;
    if ((self.links.listener = watchdog_socket_listen(self.links.token)) < 0)
        return self.links.listener;
    int ends[2] = {-1, -1}, status = 0;
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    int own_fd = net_keep_clear(ends[0]);
    self.holder_fd = net_keep_clear(ends[1]);
    pid_t child = own_fd < 0 || self.holder_fd < 0 ? -1 : fork();
    if (child == 0) {
        close(own_fd);
        _exit(detach(&self));
    }
    int error = child < 0 ? errno : waitpid(child, &status, 0) == child ? WEXITSTATUS(status) : 0;
    close(self.links.listener);
    if (self.holder_fd >= 0)
        close(self.holder_fd);
    if (error && own_fd >= 0)
        close(own_fd);
    explicit_bzero(&self, sizeof self);
    return error ? -error : own_fd;
}

void watchdog_note_released(int fd)
{
    send(fd, &(struct net_name){0}, sizeof(struct net_name), MSG_NOSIGNAL);
}

void watchdog_note_moved(int fd, const struct net_name *server)
{
    if (send(fd, server, sizeof *server, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof *server)
        net_receive_by(fd, &(char){0}, 1, deadline_in(ANSWER_US));
}
