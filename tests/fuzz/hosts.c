/* Lists of servers, with their comments and ranges. */
#include "base/options.h"
#include "base/parse/hostlist.h"
#include "fuzz.h"
#include "link/servers.h"

static void expand_ends(const char *text)
{
    for (struct hostlist words = {.text = text}; hostlist_next(&words);) {
        char name[HOSTLIST_NAME_SIZE];
        size_t count = hostlist_count(&words);
        EXPECT(!memchr(words.word, '#', words.length) && !memchr(words.word, '\n', words.length));
        if (count > 0) {
            hostlist_name(&words, 0, name);
            hostlist_name(&words, count - 1, name);
        }
    }
}

/* A name that was accepted must be read alike from the form in which Yonder prints it. */
static void read_again(const struct net_name *name)
{
    struct server_list again;
    option_set(OPTION_SERVER, name->text);
    EXPECT(servers_read(&again) == 0 && again.count == 1 && strcmp(again.entries->name.text, name->text) == 0);
    free(again.entries);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size);
    expand_ends(text);
    struct server_list list;
    option_set(OPTION_SERVER, text);
    if (servers_read(&list) == 0) {
        EXPECT(list.count >= 1 && list.count <= SERVERS_MAX);
        read_again(&list.entries[list.count - 1].name);
        free(list.entries);
    }
    option_set(OPTION_SERVER, NULL);
    free(text);
    return 0;
}
