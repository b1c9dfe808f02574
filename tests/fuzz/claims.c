/* What the kubelet's plug-in reads: names and quantities, claims, leases' files, and a kubelet's connection. */
#include "fuzz.h"
#include "kubernetes/allocation.h"
#include "kubernetes/grpc.h"
#include "kubernetes/names.h"
#include "link/lease_folder.h"

#include <unistd.h>

static enum grpc_status echo(const uint8_t *question, size_t size, struct buffer *answer)
{
    buffer_append(answer, question, size);
    return GRPC_OK;
}

static void read_as_connection(const uint8_t *data, size_t size)
{
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    send(ends[0], data, size, 0);
    grpc_serve_connection(ends[1], (const struct grpc_method[]){{"/echo", echo}, {0}});
    close(ends[0]);
}

static void read_as_lease(const char *text)
{
    struct server_entry lease, again;
    char line[LEASE_FOLDER_LINE_SIZE];
    if (lease_folder_parse(text, &lease)) {
        EXPECT(server_has_own_key(&lease) && lease_folder_format(&lease, line) < sizeof line);
        EXPECT(!lease_folder_parse(line, &again) || key_equals(&lease.key, &again.key));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size), problem[PROBLEM_SIZE];
    uint64_t quantity;
    EXPECT(!names_parse_quantity(text, &quantity) || quantity <= INT64_MAX);
    EXPECT(!names_is_valid(text) || (!strchr(text, '/') && *text != '.'));
    names_parse_pool(text, &(struct net_name){0});
    read_as_lease(text);
    json_t *claim = json_loads(text, 0, NULL), *leases = allocation_plan(claim, problem);
    EXPECT(json_array_size(leases) <= LINK_MAX_SERVERS);
    json_decref(leases);
    json_decref(claim);
    read_as_connection(data, size);
    free(text);
    return 0;
}
