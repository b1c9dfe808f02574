#include "link/bundle_hash.h"

#include "base/pace.h"

#include <openssl/evp.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum { MOST_THREADS = 8 };

struct hashing {
    const struct iovec *pieces;
    size_t piece_count, stretch_count;
    int fd; /* that the pieces are filled from, or -1 */
    uint8_t (*digests)[YD_HASH];
    atomic_size_t next;
    atomic_bool failed;
    sem_t finished;
};

static bool hash_stretch(const struct hashing *hashing, size_t index, EVP_MD_CTX *context)
{
    size_t start = index * BUNDLE_HASH_STRETCH, end = start + BUNDLE_HASH_STRETCH, offset = 0;
    bool sound = EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (size_t i = 0; sound && i < hashing->piece_count && offset < end; offset += hashing->pieces[i++].iov_len) {
        size_t from = MAX(start, offset), to = MIN(end, offset + hashing->pieces[i].iov_len);
        if (from >= to)
            continue;
        uint8_t *bytes = (uint8_t *)hashing->pieces[i].iov_base + (from - offset);
        sound = (hashing->fd < 0 || pread(hashing->fd, bytes, to - from, (off_t)from) == (ssize_t)(to - from)) &&
                EVP_DigestUpdate(context, bytes, to - from);
    }
    return sound && EVP_DigestFinal_ex(context, hashing->digests[index], NULL);
}

static void hash_stretches(struct hashing *hashing)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    for (size_t index; (index = hashing->next++) < hashing->stretch_count;)
        if (!context || !hash_stretch(hashing, index, context))
            hashing->failed = true;
    EVP_MD_CTX_free(context);
}

static void *helper_main(void *argument)
{
    struct hashing *hashing = argument;
    hash_stretches(hashing);
    sem_post(&hashing->finished);
    return NULL;
}

static bool hash_pieces(const struct iovec *pieces, size_t count, int fd, uint8_t out[YD_HASH])
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].iov_len;
    size_t stretch_count = howmany(size, BUNDLE_HASH_STRETCH), helpers = 0;
    struct hashing hashing = {pieces, count, stretch_count, fd, .digests = calloc(stretch_count + 1, YD_HASH)};
    if (!hashing.digests)
        return false;
    sem_init(&hashing.finished, 0, 0);
    size_t threads = MIN(stretch_count, (size_t)MIN(pace_processors(), MOST_THREADS));
    while (helpers + 1 < threads && pace_start_thread("yonder-hash", helper_main, &hashing) == 0)
        helpers++;
    hash_stretches(&hashing);
    while (helpers)
        helpers -= sem_wait(&hashing.finished) == 0;
    sem_destroy(&hashing.finished);
    bool sound = !hashing.failed && EVP_Digest(hashing.digests, stretch_count * YD_HASH, out, NULL, EVP_sha256(), NULL);
    free(hashing.digests);
    return sound;
}

bool bundle_hash(const struct iovec *pieces, size_t count, uint8_t out[YD_HASH])
{
    return hash_pieces(pieces, count, -1, out);
}

bool bundle_hash_file(int fd, void *bytes, size_t size, uint8_t out[YD_HASH])
{
    return hash_pieces(&(struct iovec){bytes, size}, 1, fd, out);
}
