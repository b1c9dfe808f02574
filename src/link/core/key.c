#include "link/core/key.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define FORMAT_STEM "yonder-key-v"
#define FORMAT FORMAT_STEM "1"
#define LEASE_LABEL "yonder lease key "

enum { MAX_FILE_SIZE = 4096, SECRET_DIGITS = 2 * PROTOCOL_SECRET_SIZE };

bool key_tenant_is_valid(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");
    return length > 0 && length < sizeof((struct key *)0)->tenant && !name[length] && name[0] != '.';
}

static void format_digits(const uint8_t *bytes, size_t size, char *text)
{
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

static void format_digest(const struct key *key, char text[KEY_DIGEST_SIZE])
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = {0};
    SHA256(key->secret, sizeof key->secret, digest);
    format_digits(digest, KEY_DIGEST_SIZE / 2, text);
}

void key_identity(const struct key *key, char identity[KEY_IDENTITY_SIZE])
{
    char digest[KEY_DIGEST_SIZE];
    if (*key->lease) {
        snprintf(identity, KEY_IDENTITY_SIZE, "%s:%s:%s", key->tenant, key->parent, key->lease);
        return;
    }
    format_digest(key, digest);
    snprintf(identity, KEY_IDENTITY_SIZE, "%s:%s", key->tenant, digest);
}

bool key_name_lease(const uint8_t token[PROTOCOL_TOKEN_SIZE], char name[KEY_LEASE_SIZE])
{
    uint8_t digest[PROTOCOL_PROOF_SIZE];
    if (!protocol_prove(token, PROTOCOL_TOKEN_SIZE, "name", strlen("name"), digest))
        return false;
    format_digits(digest, sizeof digest, name);
    return true;
}

bool key_derive(const struct key *parent, const char name[KEY_LEASE_SIZE], struct key *out)
{
    char label[sizeof LEASE_LABEL + KEY_LEASE_SIZE];
    *out = *parent;
    format_digest(parent, out->parent);
    snprintf(out->lease, sizeof out->lease, "%s", name);
    snprintf(label, sizeof label, LEASE_LABEL "%s", out->lease);
    if (HMAC(EVP_sha256(), parent->secret, sizeof parent->secret, (uint8_t *)label, strlen(label), out->secret, NULL))
        return true;
    explicit_bzero(out, sizeof *out);
    return false;
}

bool key_derive_for_token(const struct key *parent, const uint8_t token[PROTOCOL_TOKEN_SIZE], struct key *out)
{
    char name[KEY_LEASE_SIZE];
    return key_name_lease(token, name) && key_derive(parent, name, out);
}

bool key_equals(const struct key *a, const struct key *b)
{
    return strcmp(a->tenant, b->tenant) == 0 && CRYPTO_memcmp(a->secret, b->secret, sizeof a->secret) == 0;
}

int key_generate(const char *tenant, struct key *out)
{
    if (!key_tenant_is_valid(tenant)) {
        log_error("\"%.80s\" cannot name a tenant. Give --tenant up to 63 letters, digits, '-', '_' and '.'.", tenant);
        return -EINVAL;
    }
    *out = (struct key){0};
    snprintf(out->tenant, sizeof out->tenant, "%s", tenant);
    if (getentropy(out->secret, sizeof out->secret) < 0) {
        log_error("the system gave no random bytes for a key: %m.");
        return -errno;
    }
    return 0;
}

int key_save(const struct key *key, const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) {
        if (errno == EEXIST)
            log_error("\"%s\" exists, and a key is never overwritten. Choose another name or remove it first.", path);
        else
            log_error("cannot create key \"%s\": %m. Choose a folder that you can write to.", path);
        return -errno;
    }
    char digits[SECRET_DIGITS + 1];
    format_digits(key->secret, sizeof key->secret, digits);
    int status = 0;
    if (dprintf(fd, FORMAT " %s %s\n", key->tenant, digits) < 0 || fsync(fd) < 0) {
        status = -errno;
        log_error("cannot write key \"%s\": %m. Free some space or choose another folder.", path);
        unlink(path);
    }
    explicit_bzero(digits, sizeof digits);
    close(fd);
    return status;
}

/* Leaves only words and spaces. All that matters in the file is ASCII, so dropping zero bytes reads UTF-16, and
 * blanking the other bytes takes care of byte-order marks and no-break spaces. */
static void normalise(char *text, size_t size)
{
    size_t kept = 0;
    bool in_comment = false;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)text[i];
        in_comment = byte == '#' || (in_comment && byte != '\n' && byte != '\r');
        if (byte && !in_comment)
            text[kept++] = (char)(byte < ' ' || byte > '~' ? ' ' : byte);
    }
    text[kept] = '\0';
}

static int parse(char *text, const char *path, struct key *out)
{
    char *rest;
    const char *format = strtok_r(text, " ", &rest);
    if (!format || strncasecmp(format, FORMAT_STEM, strlen(FORMAT_STEM)) != 0) {
        log_error("\"%s\" is not a Yonder key. Make one with: yonder keygen FILE", path);
        return -EINVAL;
    }
    if (strcasecmp(format, FORMAT) != 0) {
        log_error("key \"%s\" has a format that Yonder " YONDER_VERSION " does not know. Upgrade Yonder.", path);
        return -EINVAL;
    }
    const char *tenant = strtok_r(NULL, " ", &rest);
    const char *digits = strtok_r(NULL, " ", &rest);
    if (!tenant || !digits || !key_tenant_is_valid(tenant) || strlen(digits) != SECRET_DIGITS ||
        strspn(digits, "0123456789abcdefABCDEF") != SECRET_DIGITS || strtok_r(NULL, " ", &rest)) {
        log_error("key \"%s\" is damaged: it should hold \"" FORMAT "\", a tenant and %d hexadecimal digits. "
                  "Copy it again.",
                  path, SECRET_DIGITS);
        return -EINVAL;
    }
    *out = (struct key){0};
    snprintf(out->tenant, sizeof out->tenant, "%s", tenant);
    for (size_t i = 0; i < sizeof out->secret; i++)
        out->secret[i] = (uint8_t)strtoul((char[]){digits[2 * i], digits[2 * i + 1], '\0'}, NULL, 16);
    return 0;
}

static int load_open_file(int fd, const char *path, struct key *out)
{
    struct stat about;
    if (fstat(fd, &about) < 0 || !S_ISREG(about.st_mode) || about.st_size > MAX_FILE_SIZE) {
        log_error("\"%s\" is not a Yonder key, which is a file of one line. Make one with: yonder keygen FILE", path);
        return -EINVAL;
    }
    if (about.st_mode & (S_IRWXG | S_IRWXO)) {
        struct statvfs mount;
        bool is_fixed = fstatvfs(fd, &mount) == 0 && mount.f_flag & ST_RDONLY;
        log_error("key \"%s\" can be read or changed by others (mode %03o). %s%s", path, about.st_mode & 0777,
                  is_fixed ? "Mount it with mode 400: for a Secret, set defaultMode: 0400 and no fsGroup."
                           : "Run: chmod 600 ",
                  is_fixed ? "" : path);
        return -EPERM;
    }
    char text[MAX_FILE_SIZE + 1];
    ssize_t size = read(fd, text, MAX_FILE_SIZE);
    if (size < 0) {
        log_error("cannot read key \"%s\": %m. Copy it again.", path);
        return -EIO;
    }
    normalise(text, (size_t)size);
    int status = parse(text, path, out);
    explicit_bzero(text, sizeof text);
    return status;
}

void (*key_on_open)(const char *path);

int key_load(const char *path, struct key *out)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        log_error("cannot open key \"%s\": %m. Check the path, or make a key with: yonder keygen FILE", path);
        return -EACCES;
    }
    if (key_on_open)
        key_on_open(path);
    int status = load_open_file(fd, path, out);
    close(fd);
    return status;
}
