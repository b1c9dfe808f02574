/* What people type or save: a key file, a server's name and the values of options. */
#include "base/options.h"
#include "base/parse/duration.h"
#include "fuzz.h"
#include "link/core/key.h"
#include "link/core/net.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void read_as_key(const uint8_t *data, size_t size)
{
    int fd = memfd_create("key", 0);
    EXPECT(fd >= 0 && fchmod(fd, 0600) == 0 && write(fd, data, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct key key;
    EXPECT(key_load(path, &key) < 0 || key_tenant_is_valid(key.tenant));
    close(fd);
}

static void read_as_name(const char *text)
{
    struct net_name name, again;
    if (net_parse_name(text, &name) < 0)
        return;
    EXPECT(net_parse_name(name.text, &again) == 0);
    EXPECT(strcmp(name.host, again.host) == 0 && strcmp(name.port, again.port) == 0);
}

static void read_as_options(const char *text)
{
    bool on;
    unsigned number;
    uint64_t bytes;
    option_set(OPTION_LOG, "error");
    option_set(OPTION_TRANSPORT, text);
    option_switch(OPTION_TRANSPORT, &on);
    EXPECT(option_number(OPTION_TRANSPORT, 1, 1000, &number) < 0 || (number >= 1 && number <= 1000));
    EXPECT(option_size(OPTION_TRANSPORT, &bytes) < 0 || bytes <= INT64_MAX);
    EXPECT(option_choice(OPTION_TRANSPORT, &number) < 0 || number <= TRANSPORT_RDMA);
    option_set(OPTION_TRANSPORT, NULL);
    double seconds;
    EXPECT(!duration_parse(text, &seconds) || (seconds >= 0 && *DURATION_TEXT(seconds)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size);
    read_as_key(data, size);
    read_as_name(text);
    read_as_options(text);
    free(text);
    return 0;
}
