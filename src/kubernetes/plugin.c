#include "base/log.h"
#include "base/os/filesystem.h"
#include "base/text.h"
#include "kubernetes/cdi.h"
#include "kubernetes/claims.h"
#include "kubernetes/commands.h"
#include "kubernetes/grpc.h"
#include "kubernetes/health.h"

#include <dra.pb-c.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DRA_SERVICE "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/"
#define REGISTRATION_SERVICE "/pluginregistration.Registration/"

enum { GARBAGE_PERIOD_S = 300, MOST_DEVICES = LINK_MAX_SERVERS * LINK_MAX_DEVICES };

static struct path dra_socket, registration_socket;
static atomic_bool is_registered;

/* Messages that follow each other are read as one, with their repeated fields joined. So an answer is written one claim
 * at a time. */
static void add_message(struct buffer *answer, const ProtobufCMessage *message)
{
    uint8_t *bytes = buffer_extend(answer, protobuf_c_message_get_packed_size(message));
    if (bytes)
        protobuf_c_message_pack(message, bytes);
}

/* ---- Claims */

static char *text_of(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return (char *)(text ? text : "");
}

/* What the message of one device points to. */
struct device_message {
    Dra__Device device;
    char *request, *cdi_name, cdi_text[320];
};

static void describe_device(struct device_message *out, const char *uid, const json_t *leases, size_t index,
                            const json_t *device)
{
    const json_t *lease = json_array_get(leases, index);
    *out = (struct device_message){DRA__DEVICE__INIT, text_of(lease, "request"), out->cdi_text, ""};
    snprintf(out->cdi_text, sizeof out->cdi_text, CDI_KIND "=" CDI_DEVICE_FORMAT, uid, index);
    out->device.n_requests = out->device.n_cdi_names = 1;
    out->device.requests = &out->request;
    out->device.cdi_names = &out->cdi_name;
    out->device.pool = text_of(lease, "pool");
    out->device.name = text_of(device, "name");
    out->device.share_id = text_of(device, "shareID");
}

static void prepare_claim(const Dra__ClaimName *claim, struct buffer *answer)
{
    char problem[PROBLEM_SIZE], error[PROBLEM_SIZE];
    json_t *leases = claims_prepare(claim->namespace_, claim->name, claim->uid, problem);
    Dra__Device *devices[MOST_DEVICES];
    Dra__Prepared prepared = DRA__PREPARED__INIT;
    prepared.devices = devices;
    for (size_t i = 0; i < json_array_size(leases); i++) {
        const json_t *own = json_object_get(json_array_get(leases, i), "devices");
        for (size_t j = 0; j < json_array_size(own) && prepared.n_devices < MOST_DEVICES; j++) {
            struct device_message *message = malloc(sizeof *message);
            answer->failed = answer->failed || !message;
            if (!message)
                break;
            describe_device(message, claim->uid, leases, i, json_array_get(own, j));
            devices[prepared.n_devices++] = &message->device;
        }
    }
    if (!leases) {
        log_warn("cannot prepare claim %s/%s: %s", claim->namespace_, claim->name, problem);
        text_clean(prepared.error = error, sizeof error, problem); /* protobuf's strings must be UTF-8 */
    }
    Dra__PrepareAnswer__ClaimsEntry entry = DRA__PREPARE_ANSWER__CLAIMS_ENTRY__INIT, *entries = &entry;
    entry.key = claim->uid;
    entry.value = &prepared;
    Dra__PrepareAnswer whole = DRA__PREPARE_ANSWER__INIT;
    whole.n_claims = 1;
    whole.claims = &entries;
    add_message(answer, &whole.base);
    for (size_t i = 0; i < prepared.n_devices; i++)
        free(devices[i]);
    json_decref(leases);
}

/* It never fails, since that would keep the pod from being deleted. */
static void unprepare_claim(const Dra__ClaimName *claim, struct buffer *answer)
{
    claims_unprepare(claim->uid);
    Dra__Unprepared unprepared = DRA__UNPREPARED__INIT;
    Dra__UnprepareAnswer__ClaimsEntry entry = DRA__UNPREPARE_ANSWER__CLAIMS_ENTRY__INIT, *entries = &entry;
    entry.key = claim->uid;
    entry.value = &unprepared;
    Dra__UnprepareAnswer whole = DRA__UNPREPARE_ANSWER__INIT;
    whole.n_claims = 1;
    whole.claims = &entries;
    add_message(answer, &whole.base);
}

static enum grpc_status for_each_claim(const uint8_t *bytes, size_t size, struct buffer *answer,
                                       void (*serve)(const Dra__ClaimName *claim, struct buffer *answer))
{
    Dra__Question *question = dra__question__unpack(NULL, size, bytes);
    if (!question)
        return GRPC_INVALID_ARGUMENT;
    for (size_t i = 0; i < question->n_claims; i++)
        serve(question->claims[i], answer);
    dra__question__free_unpacked(question, NULL);
    return GRPC_OK;
}

static enum grpc_status prepare(const uint8_t *question, size_t size, struct buffer *answer)
{
    return for_each_claim(question, size, answer, prepare_claim);
}

static enum grpc_status unprepare(const uint8_t *question, size_t size, struct buffer *answer)
{
    return for_each_claim(question, size, answer, unprepare_claim);
}

/* ---- Registration */

static enum grpc_status identify(const uint8_t *question, size_t size, struct buffer *answer)
{
    (void)question, (void)size;
    Dra__Identity identity = DRA__IDENTITY__INIT;
    identity.type = "DRAPlugin";
    identity.driver = DRIVER_NAME;
    identity.socket = dra_socket.text;
    identity.n_versions = 1;
    identity.versions = (char *[]){"v1.DRAPlugin"};
    add_message(answer, &identity.base);
    return GRPC_OK;
}

static enum grpc_status hear_verdict(const uint8_t *question, size_t size, struct buffer *answer)
{
    (void)answer;
    Dra__Verdict *verdict = dra__verdict__unpack(NULL, size, question);
    if (!verdict)
        return GRPC_INVALID_ARGUMENT;
    is_registered = verdict->registered;
    if (verdict->registered)
        log_warn("the kubelet has registered " DRIVER_NAME ".");
    else
        log_error("the kubelet has refused " DRIVER_NAME ": %s. It needs Kubernetes 1.34 or later.", verdict->error);
    dra__verdict__free_unpacked(verdict, NULL);
    return GRPC_OK;
}

static void *collect_garbage(void *unused)
{
    for (;; pace_sleep(GARBAGE_PERIOD_S * 1000000L))
        claims_collect_garbage();
    return unused;
}

static bool is_alive(void)
{
    return access(dra_socket.text, F_OK) == 0 && access(registration_socket.text, F_OK) == 0;
}

static bool is_ready(void)
{
    return is_registered;
}

int plugin_main(void)
{
    static const struct grpc_method dra[] = {
        {DRA_SERVICE "NodePrepareResources", prepare}, {DRA_SERVICE "NodeUnprepareResources", unprepare}, {0}};
    static const struct grpc_method registration[] = {{REGISTRATION_SERVICE "GetInfo", identify},
                                                      {REGISTRATION_SERVICE "NotifyRegistrationStatus", hear_verdict},
                                                      {0}};
    if (*settings.kubelet_dir != '/' || *settings.state_dir != '/') {
        log_error("the kubelet and the container runtime are told of --kubelet-dir and --state-dir. Give full paths.");
        return EXIT_FAILURE;
    }
    dra_socket = path_format("%s/plugins/" DRIVER_NAME "/dra.sock", settings.kubelet_dir);
    registration_socket = path_format("%s/plugins_registry/" DRIVER_NAME "-reg.sock", settings.kubelet_dir);
    filesystem_make_parents(dra_socket.text);
    filesystem_make_parents(PATH("%s/", settings.cdi_dir));
    /* The kubelet calls as soon as it sees the registration socket, so that comes last. */
    if (claims_restore() < 0 || cdi_install_client() < 0 || pace_start_thread("garbage", collect_garbage, NULL) != 0 ||
        grpc_serve(dra_socket.text, dra) < 0 || grpc_serve(registration_socket.text, registration) < 0)
        return EXIT_FAILURE;
    bool was_told_to_stop = health_serve(&(struct health){is_alive, is_ready});
    unlink(registration_socket.text);
    unlink(dra_socket.text);
    claims_stop();
    return !was_told_to_stop;
}
