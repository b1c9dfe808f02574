#include "link/servers.h"

#include "base/log.h"
#include "base/map.h"
#include "base/options.h"
#include "base/parse/hostlist.h"
#include "base/parse/spelling.h"
#include "link/lease_folder.h"
#include "link/watchdog_socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS ".-_:%"
#define RCUDA_STEM "RCUDA_DEVICE"
#define RCUDA_COUNT RCUDA_STEM "_COUNT"

enum {
    TOKEN_DIGITS = SERVERS_TOKEN_TEXT_SIZE - 1,
    NO_DEVICE = LINK_MAX_DEVICES,
    MOST_RCUDA_DEVICES = LINK_MAX_SERVERS * LINK_MAX_DEVICES,
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Whether a "NAME=value" is one of rCUDA's list of devices, or a misspelling of one. */
static bool is_rcuda_entry(const char *entry)
{
    const char *value = strchr(entry, '=');
    return strncasecmp(entry, RCUDA_STEM, strlen(RCUDA_STEM)) == 0 && value && value[1];
}

/* rCUDA's variables rank below --server and its variable, and above the configuration. */
static bool uses_rcuda(void)
{
    if (option_text(OPTION_SERVER) && !option_is_from_file(OPTION_SERVER))
        return false;
    for (char **entry = environ; entry && *entry; entry++)
        if (is_rcuda_entry(*entry))
            return true;
    return false;
}

bool servers_are_set(void)
{
    return option_text(OPTION_SERVER) || uses_rcuda();
}

bool servers_are_from_file(void)
{
    return option_is_from_file(OPTION_SERVER) && !uses_rcuda();
}

/* A shell that ssh or su starts in a pod has lost the container's variables, and must still find its devices. */
static const char *leases_text(void)
{
    if (variable(SERVERS_LEASE_VARIABLE))
        return variable(SERVERS_LEASE_VARIABLE);
    return !servers_are_set() && access(LEASE_FOLDERS, F_OK) == 0 ? LEASE_FOLDERS : NULL;
}

bool servers_are_leased(void)
{
    return leases_text();
}

static size_t count_words(const char *text)
{
    size_t count = 0;
    for (struct hostlist words = {.text = text}; hostlist_next(&words);)
        count++;
    return count;
}

static int reserve(struct server_list *list, size_t count)
{
    *list = (struct server_list){.entries = calloc(count + 1, sizeof *list->entries)};
    if (list->entries)
        return 0;
    log_error("there is no memory left for the list of servers. Free some and try again.");
    return -ENOMEM;
}

static void add(struct server_list *list, const struct net_name *name, unsigned device)
{
    struct server_entry *last = &list->entries[list->count ? list->count - 1 : 0];
    if (list->count == 0 || device == NO_DEVICE || strcmp(last->name.text, name->text) != 0 ||
        memchr(last->devices.numbers, (int)device, last->devices.count)) {
        last = &list->entries[list->count++];
        last->name = *name;
    }
    if (device != NO_DEVICE)
        last->devices.numbers[last->devices.count++] = (uint8_t)device;
}

/* Cuts the word at `mark`, which may be null, and reads the device's number after it. */
static bool cut_device(char *mark, unsigned *device)
{
    if (mark)
        *mark = '\0';
    return !mark || option_parse_number(mark + 1, 0, LINK_MAX_DEVICES - 1, device);
}

/* Refuses what could only reach a server by accident. The resolver would take "8308" for 0.0.32.116, and "10.0.0.010"
 * for 10.0.0.8. No server has port 0, which is rCUDA's way to name a GPU. */
static bool parse_server(const char *text, struct net_name *out)
{
    if (net_parse_name(text, out) < 0 || out->host[strspn(out->host, HOST_CHARACTERS)] || *out->host == '-')
        return false;
    bool is_numeric = !out->host[strspn(out->host, DIGITS ".")];
    return strcmp(out->port, "0") != 0 && (!is_numeric || inet_pton(AF_INET, out->host, &(struct in_addr){0}) == 1);
}

static int refuse_word(const char *form, const struct hostlist *words)
{
    char advice[200];
    snprintf(advice, sizeof advice, "%s, in place of \"%.*s\"", form, words->length < 80 ? (int)words->length : 80,
             words->word);
    return option_refuse(OPTION_SERVER, advice);
}

/* Returns how many names the list has once its ranges are expanded. */
static int count_names(const char *text)
{
    size_t total = 0;
    for (struct hostlist words = {.text = text}; hostlist_next(&words) && total <= SERVERS_MAX;) {
        size_t count = hostlist_count(&words);
        if (count == 0)
            return refuse_word("a host's name, or ranges of rising numbers such as gpu[01-04,07]", &words);
        total += count <= SERVERS_MAX ? count : SERVERS_MAX + 1;
    }
    return total > 0 && total <= SERVERS_MAX ? (int)total : option_refuse(OPTION_SERVER, "a list of 1 to 4096 servers");
}

static int add_word(struct server_list *list, const struct hostlist *words)
{
    for (size_t i = 0, count = hostlist_count(words); i < count; i++) {
        char text[HOSTLIST_NAME_SIZE];
        hostlist_name(words, i, text);
        struct net_name name;
        unsigned device = NO_DEVICE;
        if (!cut_device(strchr(text, '/'), &device) || !parse_server(text, &name))
            return refuse_word("HOST, HOST:PORT or HOST:PORT/GPU, such as gpu7:8308/0", words);
        if (list->count > 0 && list->takes_all != (device != NO_DEVICE))
            return option_refuse(OPTION_SERVER, "a /GPU after every server, or after none");
        list->takes_all = device != NO_DEVICE;
        add(list, &name, device);
    }
    return 0;
}

static int parse_option(const char *text, struct server_list *list)
{
    int count = count_names(text);
    if (count < 0)
        return count;
    int status = reserve(list, (size_t)count);
    for (struct hostlist words = {.text = text}; status == 0 && hostlist_next(&words);)
        status = add_word(list, &words);
    return status;
}

/* "host[@port][:gpu]" */
static bool parse_rcuda_device(const char *text, struct server_list *list)
{
    char word[HOSTLIST_NAME_SIZE];
    struct hostlist words = {.text = text};
    if (count_words(text) != 1 || !hostlist_next(&words) || hostlist_count(&words) != 1)
        return false;
    hostlist_name(&words, 0, word);
    unsigned device = 0;
    if (!cut_device(strchr(word, ':'), &device))
        return false;
    char *at = strchr(word, '@');
    if (at)
        *at = ':';
    struct net_name name;
    if (!parse_server(word, &name))
        return false;
    add(list, &name, device);
    return true;
}

static const char *name_rcuda_device(unsigned number, char name[32])
{
    snprintf(name, 32, RCUDA_STEM "_%u", number);
    return name;
}

/* Returns the stated number of devices, or else one more than the highest that has a variable. */
static int count_rcuda_devices(void)
{
    unsigned count = 0;
    if (variable(RCUDA_COUNT)) {
        if (option_parse_number(variable(RCUDA_COUNT), 1, MOST_RCUDA_DEVICES, &count))
            return (int)count;
        log_error(RCUDA_COUNT " is \"%.80s\". Use the number of devices, from 1.", variable(RCUDA_COUNT));
        return -EINVAL;
    }
    for (char **entry = environ; *entry; entry++) {
        if (!is_rcuda_entry(*entry))
            continue;
        size_t length = strcspn(*entry, "=");
        unsigned long number = strtoul(*entry + strcspn(*entry, DIGITS "="), NULL, 10);
        char right[32];
        if (number >= MOST_RCUDA_DEVICES || strlen(name_rcuda_device((unsigned)number, right)) != length ||
            strncmp(right, *entry, length) != 0) {
            log_error("\"%.*s\" is set, and rCUDA has no such variable. Use " RCUDA_COUNT ", and " RCUDA_STEM
                      "_0 to " RCUDA_STEM "_%d.",
                      (int)length, *entry, MOST_RCUDA_DEVICES - 1);
            return -EINVAL;
        }
        count = number >= count ? (unsigned)number + 1 : count;
    }
    return (int)count;
}

static int parse_rcuda(struct server_list *list)
{
    int count = count_rcuda_devices();
    int status = count < 0 ? count : reserve(list, (size_t)count);
    list->takes_all = true;
    for (int i = 0; status == 0 && i < count; i++) {
        char name[32];
        const char *text = variable(name_rcuda_device((unsigned)i, name)) ? variable(name) : "";
        if (!parse_rcuda_device(text, list)) {
            log_error("%s is \"%.80s\". Use HOST[@PORT][:GPU], such as gpu7@%d:0.", name, text, PROTOCOL_DEFAULT_PORT);
            status = -EINVAL;
        }
    }
    return status;
}

static int finish(struct server_list *list, int status)
{
    if (status == 0 && list->takes_all && list->count > LINK_MAX_SERVERS) {
        log_error("the devices are on %zu servers, and a run can use %d. Name fewer.", list->count, LINK_MAX_SERVERS);
        status = -EINVAL;
    }
    if (status < 0) {
        free(list->entries);
        *list = (struct server_list){0};
    }
    return status;
}

static struct server_entry chosen[LINK_MAX_SERVERS];
static size_t chosen_count;

void servers_override(const struct server_entry *entries, size_t count)
{
    for (chosen_count = 0; chosen_count < count && chosen_count < LINK_MAX_SERVERS; chosen_count++)
        chosen[chosen_count] = entries[chosen_count];
}

static int read_chosen(struct server_list *out)
{
    if (reserve(out, chosen_count) < 0)
        return -ENOMEM;
    memcpy(out->entries, chosen, chosen_count * sizeof *chosen);
    out->count = chosen_count;
    out->takes_all = true;
    return 0;
}

int servers_read(struct server_list *out)
{
    *out = (struct server_list){0};
    if (chosen_count > 0)
        return read_chosen(out);
    if (spelling_check_variables(OPTION_FOR_RUN) < 0)
        return -EINVAL;
    if (uses_rcuda())
        return finish(out, parse_rcuda(out));
    return option_text(OPTION_SERVER) ? finish(out, parse_option(option_text(OPTION_SERVER), out)) : -ENOENT;
}

uint64_t servers_digest(void)
{
    uint64_t digest = 0;
    if (uses_rcuda()) {
        /* A sum, since shells reorder the environment. */
        for (char **entry = environ; *entry; entry++)
            digest += is_rcuda_entry(*entry) ? hash_bytes(0, *entry, strlen(*entry)) : 0;
    } else if (option_text(OPTION_SERVER)) {
        for (struct hostlist words = {.text = option_text(OPTION_SERVER)}; hostlist_next(&words);)
            digest = hash_bytes(digest, words.word, words.length);
    }
    return digest;
}

static bool parse_lease(const struct hostlist *words, struct server_entry *entry)
{
    char word[HOSTLIST_NAME_SIZE];
    if (hostlist_count(words) != 1)
        return false;
    hostlist_name(words, 0, word);
    if (strspn(word, DIGITS "abcdef") != TOKEN_DIGITS || word[TOKEN_DIGITS] != '@')
        return false;
    for (size_t i = 0; i < sizeof entry->lease; i++)
        entry->lease[i] = (uint8_t)strtoul((char[]){word[2 * i], word[2 * i + 1], '\0'}, NULL, 16);
    entry->leased = true;
    return watchdog_socket_locate(entry) || net_parse_name(word + TOKEN_DIGITS + 1, &entry->name) == 0;
}

int servers_read_leases(struct server_list *out)
{
    const char *text = leases_text();
    if (text && *text == '/')
        return finish(out, lease_folder_read_all(text, out));
    if (reserve(out, count_words(text)) < 0)
        return -ENOMEM;
    out->takes_all = true;
    bool sound = count_words(text) > 0;
    for (struct hostlist words = {.text = text}; sound && hostlist_next(&words);)
        sound = parse_lease(&words, &out->entries[out->count++]);
    if (!sound)
        log_error(SERVERS_LEASE_VARIABLE " is damaged. Unset it, and start the program with \"yonder run\".");
    return finish(out, sound ? 0 : -EINVAL);
}

void servers_format_token(const uint8_t token[PROTOCOL_TOKEN_SIZE], char text[SERVERS_TOKEN_TEXT_SIZE])
{
    for (size_t i = 0; i < PROTOCOL_TOKEN_SIZE; i++)
        snprintf(text + 2 * i, 3, "%02x", token[i]);
}

bool servers_parse_token(const char *text, uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    size_t size = 0;
    bool sound = OPENSSL_hexstr2buf_ex(token, PROTOCOL_TOKEN_SIZE, &size, text, '\0') && size == PROTOCOL_TOKEN_SIZE;
    ERR_clear_error();
    return sound;
}
