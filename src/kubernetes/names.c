#include "kubernetes/names.h"

#include "base/options.h"
#include "link/core/protocol.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define IPV6_PREFIX "ipv6/"

bool names_is_valid(const char *name)
{
    for (const char *label = name;; label++) {
        size_t length = strspn(label, "abcdefghijklmnopqrstuvwxyz-" DIGITS);
        if (length == 0 || label[0] == '-' || label[length - 1] == '-')
            return false;
        label += length;
        if (*label != '.')
            return !*label && label - name < NAMES_SIZE;
    }
}

bool names_format_pool(const struct net_name *server, char pool[NAMES_SIZE])
{
    char host[sizeof server->host] = "";
    struct in6_addr address;
    bool is_ipv6 = inet_pton(AF_INET6, server->host, &address) == 1;
    if (is_ipv6)
        OPENSSL_buf2hexstr_ex(host, sizeof host, NULL, address.s6_addr, sizeof address, '\0');
    else
        memcpy(host, server->host, sizeof host);
    for (char *letter = host; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return names_is_valid(host) &&
           snprintf(pool, NAMES_SIZE, "%s%s/%s", is_ipv6 ? IPV6_PREFIX : "", host, server->port) < NAMES_SIZE;
}

/* Replaces the digits in `host` with the address in brackets. */
static bool expand_ipv6(char host[NAMES_SIZE])
{
    struct in6_addr address;
    char text[INET6_ADDRSTRLEN];
    size_t size = 0;
    bool sound = OPENSSL_hexstr2buf_ex(address.s6_addr, sizeof address, &size, host, '\0') && size == sizeof address;
    ERR_clear_error();
    return sound && snprintf(host, NAMES_SIZE, "[%s]", inet_ntop(AF_INET6, &address, text, sizeof text)) > 0;
}

bool names_parse_pool(const char *pool, struct net_name *server)
{
    const char *slash = strrchr(pool, '/');
    if (!slash || strlen(pool) >= NAMES_SIZE)
        return false;
    bool is_ipv6 = strncmp(pool, IPV6_PREFIX, strlen(IPV6_PREFIX)) == 0 && strchr(pool, '/') != slash;
    const char *start = is_ipv6 ? pool + strlen(IPV6_PREFIX) : pool;
    char host[NAMES_SIZE], text[2 * NAMES_SIZE], again[NAMES_SIZE];
    snprintf(host, sizeof host, "%.*s", (int)(slash - start), start);
    if (is_ipv6 && !expand_ipv6(host))
        return false;
    snprintf(text, sizeof text, "%s:%s", host, slash + 1);
    return net_parse_name(text, server) == 0 && names_format_pool(server, again) && strcmp(again, pool) == 0;
}

bool names_parse_device(const char *device, unsigned *number)
{
    return strncmp(device, NAMES_DEVICE_PREFIX, strlen(NAMES_DEVICE_PREFIX)) == 0 &&
           option_parse_number(device + strlen(NAMES_DEVICE_PREFIX), 0, LINK_MAX_DEVICES - 1, number);
}

/* Gives the suffix as a power of a base. */
static bool parse_suffix(const char *suffix, unsigned *base, long *power)
{
    static const char binary[] = "KMGTPE", decimal[] = "num kMGTPE";
    char *end;
    *base = 10;
    *power = 0;
    if (!*suffix)
        return true;
    if (strchr(binary, *suffix) && strcmp(suffix + 1, "i") == 0) {
        *base = 1024;
        *power = strchr(binary, *suffix) - binary + 1;
        return true;
    }
    if (*suffix != ' ' && strchr(decimal, *suffix) && !suffix[1]) {
        *power = 3 * (strchr(decimal, *suffix) - strchr(decimal, ' '));
        return true;
    }
    *power = strtol(suffix + 1, &end, 10);
    return *suffix == 'e' && end > suffix + 1 && !*end && *power > -30 && *power < 30;
}

bool names_parse_quantity(const char *text, uint64_t *out)
{
    size_t digits = strspn(text, DIGITS);
    unsigned base;
    long power;
    if (digits == 0 || digits > 18 || !parse_suffix(text + digits, &base, &power))
        return false;
    *out = strtoull(text, NULL, 10);
    for (; power < 0; power++)
        *out = (*out + base - 1) / base;
    for (; power > 0; power--) {
        if (*out > INT64_MAX / base)
            return false;
        *out *= base;
    }
    return true;
}
