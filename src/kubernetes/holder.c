#include "kubernetes/holder.h"

#include "base/log.h"
#include "kubernetes/files.h"
#include "link/lease_folder.h"
#include "link/watchdog_socket.h"
#include "pool/control_client.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* Its presence says that the server has ended the lease. */
#define ENDED_FILE "ended"

enum { FIRST_RETRY_US = 250000, LAST_RETRY_US = 5000000, VACATING_US = 3000000, VACATING_POLL_US = 20000 };

struct holder {
    char *folder, tenant[sizeof(struct key){0}.tenant];
    json_t *question;
    pthread_t thread;
    int stop_fd;

    /* Only the thread uses these, until it has ended. */
    struct control_client client;
    char token[SERVERS_TOKEN_TEXT_SIZE]; /* empty while there is no lease */
    struct watchdog_links links;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool has_tried, has_lease;
    char problem[PROBLEM_SIZE]; /* of the last attempt */
};

static json_t *ask_about_lease(struct holder *self, const char *what)
{
    return control_client_ask(&self->client, json_pack("{s:s, s:s}", "ask", what, "token", self->token));
}

/* ---- Taking and resuming */

static bool connect_as_tenant(struct holder *self, struct key *key, char *problem)
{
    struct admission_settings admission;
    bool is_keyed = settings_load_key(self->tenant, &admission, problem);
    bool is_connected = is_keyed && control_client_connect(&self->client, &admission);
    if (is_keyed && !is_connected)
        snprintf(problem, PROBLEM_SIZE, "%s", self->client.admission.problem);
    *key = admission.key;
    explicit_bzero(&admission, sizeof admission);
    return is_connected;
}

/* The pod's key is derived from the tenant's present one, so this follows a rotation too. */
static bool write_lease(struct holder *self, const struct key *key, char *problem)
{
    struct server_entry lease = {.name = self->client.server.name};
    char line[LEASE_FOLDER_LINE_SIZE];
    int status =
        servers_parse_token(self->token, lease.lease) && key_derive_for_token(key, lease.lease, &lease.key)
            ? files_write(PATH("%s/" LEASE_FOLDER_LEASE, self->folder), line, lease_folder_format(&lease, line), 0444)
            : -EPROTO;
    if (status < 0)
        snprintf(problem, PROBLEM_SIZE, "cannot write the lease to %s: %s.", self->folder, strerror(-status));
    return status == 0;
}

/* Returns whether the session holds the lease. */
static bool take(struct holder *self, const struct key *key, char *problem)
{
    json_t *answer = *self->token ? ask_about_lease(self, "resume") : NULL;
    bool is_new = !*self->token || json_object_get(answer, "error");
    if (is_new) {
        if (*self->token)
            log_warn("%s has lost the lease in %s. Taking a new one.", control_client_name(&self->client),
                     self->folder);
        *self->token = '\0';
        json_decref(answer);
        answer = control_client_ask(&self->client, json_incref(self->question));
    }
    const char *token = json_string_value(json_object_get(answer, "token"));
    const char *refusal = json_string_value(json_object_get(answer, "error"));
    if (token)
        snprintf(self->token, sizeof self->token, "%s", token);
    else if (refusal)
        snprintf(problem, PROBLEM_SIZE, "%s %.500s.", control_client_name(&self->client), refusal);
    else
        snprintf(problem, PROBLEM_SIZE, "%s", self->client.admission.problem);
    json_decref(answer);
    if (token && !write_lease(self, key, problem) && is_new) {
        json_decref(control_client_ask(&self->client, json_pack("{s:s}", "ask", "release")));
        *self->token = '\0';
    }
    return token && *self->token;
}

static void note_attempt(struct holder *self, const char *problem)
{
    pthread_mutex_lock(&self->lock);
    if (*problem && strcmp(problem, self->problem) != 0)
        log_warn("for the lease in %s: %s", self->folder, problem);
    snprintf(self->problem, sizeof self->problem, "%s", problem);
    self->has_tried = true;
    self->has_lease = *self->token && !self->client.is_ended;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static void attempt(struct holder *self)
{
    char problem[PROBLEM_SIZE] = "";
    struct key key;
    if (connect_as_tenant(self, &key, problem) && take(self, &key, problem))
        net_watch_closely(self->client.admission.fd);
    else
        control_client_disconnect(&self->client);
    explicit_bzero(&key, sizeof key);
    if (!self->client.is_ended)
        note_attempt(self, problem);
}

/* ---- Holding */

static bool tell_gone(void *context, const uint8_t *ticket)
{
    struct holder *self = context;
    char text[SERVERS_TOKEN_TEXT_SIZE];
    servers_format_token(ticket, text);
    json_t *answer = control_client_ask(
        &self->client, json_pack("{s:s, s:s, s:s}", "ask", "gone", "token", self->token, "ticket", text));
    json_decref(answer);
    return answer != NULL;
}

static void *hold(void *context)
{
    struct holder *self = context;
    struct control_client *client = &self->client;
    for (int64_t retry_at = 0, delay = 0; !client->is_ended;) {
        if (!control_client_is_connected(client) && deadline_left(retry_at) == 0) {
            attempt(self);
            delay = control_client_is_connected(client) ? 0 : MIN(MAX(2 * delay, FIRST_RETRY_US), LAST_RETRY_US);
            retry_at = deadline_in(MAX(delay, FIRST_RETRY_US));
            servers_parse_token(self->token, self->links.token);
        }
        if (control_client_is_connected(client)) {
            watchdog_links_report(&self->links, tell_gone, self);
            json_decref(control_client_poll(client));
        }
        bool is_connected = control_client_is_connected(client);
        struct pollfd watches[] = {{.fd = self->stop_fd, .events = POLLIN},
                                   {.fd = is_connected ? client->admission.fd : -1, .events = POLLIN}};
        if (!client->is_ended)
            watchdog_links_await(&self->links, watches, 2,
                                 is_connected ? -1 : (int)(deadline_left(retry_at) / 1000 + 1));
        if (watches[0].revents)
            return NULL;
    }
    files_write(PATH("%s/" ENDED_FILE, self->folder), "", 0, 0444);
    note_attempt(self, PATH("%s has ended the lease. Delete the pod to get another.", control_client_name(client)));
    return NULL;
}

static void destroy(struct holder *self)
{
    control_client_disconnect(&self->client);
    watchdog_links_close(&self->links);
    if (self->stop_fd >= 0)
        close(self->stop_fd);
    json_decref(self->question);
    free(self->folder);
    free(self);
}

static int start_thread(struct holder *self)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&self->thread, NULL, hold, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -error;
}

/* A pod may run as any user, so all may enter the folder. The folder above it keeps the node's users out. */
static int open_folder(struct holder *self, const char *folder)
{
    struct server_entry earlier;
    if (!(self->folder = strdup(folder)) || (mkdir(folder, 0755) < 0 && errno != EEXIST) || chmod(folder, 0755) < 0 ||
        (self->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return -errno;
    if (lease_folder_read(folder, &earlier) == 0)
        servers_format_token(earlier.lease, self->token);
    self->client.is_ended = access(PATH("%s/" ENDED_FILE, folder), F_OK) == 0;
    self->links.listener = files_listen(PATH("%s/" LEASE_FOLDER_WATCHDOG, folder), 0666, SOCK_NONBLOCK);
    return MIN(self->links.listener, 0);
}

struct holder *holder_start(const char *folder, const char *tenant, const struct net_name *server, json_t *question,
                            char problem[PROBLEM_SIZE])
{
    struct holder *self = malloc(sizeof *self);
    int status = -ENOMEM;
    if (self) {
        *self = (struct holder){.question = question,
                                .stop_fd = -1,
                                .client.server.name = *server,
                                .links.listener = -1,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
        snprintf(self->tenant, sizeof self->tenant, "%s", tenant);
        if ((status = open_folder(self, folder)) == 0 && (status = start_thread(self)) == 0)
            return self;
        destroy(self);
    } else {
        json_decref(question);
    }
    snprintf(problem, PROBLEM_SIZE, "cannot hold a lease in %.800s: %s.", folder, strerror(-status));
    return NULL;
}

bool holder_await(struct holder *holder, char problem[PROBLEM_SIZE])
{
    pthread_mutex_lock(&holder->lock);
    while (!holder->has_tried)
        pthread_cond_wait(&holder->changed, &holder->lock);
    bool has_lease = holder->has_lease;
    if (!has_lease)
        memcpy(problem, holder->problem, PROBLEM_SIZE);
    pthread_mutex_unlock(&holder->lock);
    return has_lease;
}

/* ---- Releasing */

/* Returns the lease's number on its server, or 0 if it has ended. */
static json_int_t find_number(struct holder *self)
{
    json_t *answer = ask_about_lease(self, "describe");
    json_int_t number = json_integer_value(json_object_get(answer, "lease"));
    json_decref(answer);
    return number;
}

/* Takes over the answer to a release, and returns whether there is one. A released lease lasts while it has workers.
 * The scheduler gives its devices to another claim as soon as this one is unprepared, so those that linger are ended.
 */
static bool give_back(struct holder *self, json_t *answer)
{
    json_int_t number;
    for (int64_t deadline = deadline_in(VACATING_US); (number = find_number(self)) && deadline_left(deadline) > 0;)
        pace_sleep(VACATING_POLL_US);
    if (number)
        json_decref(control_client_ask(&self->client, json_pack("{s:s, s:I, s:{s:s, s:s}, s:s}", "ask", "kill", "lease",
                                                                number, "owner", "user", "kubelet", "host",
                                                                settings.node, "reason", "its pod has ended")));
    json_decref(answer);
    return answer != NULL;
}

void holder_release(struct holder *holder)
{
    eventfd_write(holder->stop_fd, 1);
    pthread_join(holder->thread, NULL);
    char problem[PROBLEM_SIZE] = "it did not answer.";
    struct key key;
    if (*holder->token && !holder->client.is_ended &&
        !give_back(holder, control_client_ask(&holder->client, json_pack("{s:s}", "ask", "release"))) &&
        !(connect_as_tenant(holder, &key, problem) && give_back(holder, ask_about_lease(holder, "release"))))
        log_warn("leaving the lease in %s to end with its grace period: %s", holder->folder, problem);
    explicit_bzero(&key, sizeof key);
    destroy(holder);
}
