/* What a stranger may send to a server: a hello, and then a lane's claim or the start of TLS. The server runs on a
 * thread of this process, behind a local socket, and has no device and so no workers. */
#include "fuzz.h"
#include "server/server.h"

#include <pthread.h>
#include <unistd.h>

static struct net_address address = {.storage.ss_family = AF_UNIX, .size = sizeof address.storage};

static void *serve(void *server)
{
    server_run(server);
    return NULL;
}

static void start_server(void)
{
    static struct key key;
    static struct server_config config = {.inventory.kind = DEVICE_NONE, .transport = TRANSPORT_TCP, .max_clients = 1};
    struct sockaddr *name = (struct sockaddr *)&address.storage;
    struct server *server;
    pthread_t thread;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    /* Given no name, Linux picks a free one. */
    EXPECT(bind(fd, name, sizeof name->sa_family) == 0 && listen(fd, 1) == 0);
    EXPECT(getsockname(fd, name, &address.size) == 0);
    EXPECT(key_generate("lab", &key) == 0 && tenants_add_owner(&config.tenants, &key));
    EXPECT(server_create(&config, fd, -1, &server) == 0);
    EXPECT(pthread_create(&thread, NULL, serve, server) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_server);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    EXPECT(connect(fd, (struct sockaddr *)&address.storage, address.size) == 0);
    send(fd, data, size, MSG_NOSIGNAL);
    shutdown(fd, SHUT_WR);

    struct hello answer, sent;
    if (recv(fd, &answer, sizeof answer, MSG_WAITALL) == sizeof answer) {
        EXPECT(size >= sizeof sent && hello_is_ours(&answer, sizeof answer));
        memcpy(&sent, data, sizeof sent);
        /* No ticket exists, so no lane may be let in. */
        EXPECT(answer.code != VERDICT_OK || (hello_is_compatible(&sent) && sent.code == PURPOSE_ADMISSION));
    }
    for (char rest[4096]; read(fd, rest, sizeof rest) > 0;)
        continue;
    close(fd);
    return 0;
}
