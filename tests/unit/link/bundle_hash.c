/* The hash of a bundle, held against its definition. */
#include "link/bundle_hash.h"

#include <openssl/sha.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include <cmocka.h>

enum { STRETCH = BUNDLE_HASH_STRETCH, MOST_STRETCHES = 5, PIECES = 7, SIZES = 6 };

static const size_t sizes[SIZES] = {0, 1, STRETCH - 1, STRETCH, STRETCH + 1, MOST_STRETCHES *STRETCH - 5};
static uint8_t bytes[MOST_STRETCHES * STRETCH], copy[sizeof bytes];

static int fill(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)rand_r(&seed);
    return 0;
}

static void assert_is_hash_of_first(size_t size, const uint8_t *hash)
{
    uint8_t digests[MOST_STRETCHES][YD_HASH], expected[YD_HASH];
    size_t count = 0;
    for (size_t at = 0; at < size; at += STRETCH)
        SHA256(bytes + at, MIN(size - at, STRETCH), digests[count++]);
    assert_memory_equal(hash, SHA256(digests[0], count * YD_HASH, expected), YD_HASH);
}

static void the_hash_does_not_depend_on_how_the_bundle_is_cut(void **state)
{
    (void)state;
    unsigned seed = 2;
    for (int round = 0; round < 4 * SIZES; round++) {
        size_t size = sizes[round % SIZES], at = 0;
        struct iovec pieces[PIECES];
        for (int i = 0; i < PIECES; at += pieces[i++].iov_len)
            pieces[i] = (struct iovec){bytes + at, i + 1 < PIECES ? rand_r(&seed) % (size - at + 1) : size - at};
        uint8_t hash[YD_HASH];
        assert_true(bundle_hash(pieces, PIECES, hash));
        assert_is_hash_of_first(size, hash);
    }
}

static void a_file_is_read_whole_or_refused(void **state)
{
    (void)state;
    for (const size_t *size = sizes; size < sizes + SIZES; size++) {
        int fd = memfd_create("bundle", 0);
        assert_int_equal(write(fd, bytes, *size), *size);
        memset(copy, 0, sizeof copy);
        uint8_t hash[YD_HASH];
        assert_true(bundle_hash_file(fd, copy, *size, hash));
        assert_is_hash_of_first(*size, hash);
        assert_memory_equal(copy, bytes, *size);
        assert_false(bundle_hash_file(fd, copy, *size + 1, hash));
        close(fd);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hash_does_not_depend_on_how_the_bundle_is_cut),
        cmocka_unit_test(a_file_is_read_whole_or_refused),
    };
    return cmocka_run_group_tests(tests, fill, NULL);
}
