/* The codec, on the descriptors of real calls. */
#include "wire/codec.h"
#include "wire/box.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

static void add_one(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    (void)codec, (void)kind;
    *value += *value != 0;
}

static struct buffer encode(enum opcode opcode, const uint64_t *arguments)
{
    struct codec codec = {.handle = add_one};
    struct buffer bytes = {0};
    codec_write_request(&codec, &wire_calls[opcode], arguments, &bytes, &(size_t){0});
    assert_false(codec.malformed || bytes.failed);
    return bytes;
}

/* It reads a copy of exactly that size, which it may change. */
static bool is_malformed(enum opcode opcode, const void *bytes, size_t size)
{
    struct codec codec = {.handle = add_one};
    struct request request;
    void *copy = test_malloc(size + 1);
    codec_read_request(&codec, &wire_calls[opcode], memcpy(copy, bytes, size), size, &request);
    request_fini(&request);
    test_free(copy);
    return codec.malformed;
}

static struct buffer encode_launch(void)
{
    CUlaunchAttribute attributes[2] = {{.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, .value.priority = 7},
                                       {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT}};
    attributes[1].value.programmaticEvent.event = (CUevent)40;
    CUlaunchConfig config = {.gridDimX = 3, .hStream = (CUstream)20, .attrs = attributes, .numAttrs = 2};
    return encode(OP_ydLaunch, (uint64_t[]){(uint64_t)&config, 30, (uint64_t) "abcde", 5, 0, 0});
}

static void nested_arrays_cross_and_each_end_sees_each_handle(void **state)
{
    (void)state;
    struct buffer bytes = encode_launch();
    struct codec codec = {.handle = add_one};
    struct request request;
    codec_read_request(&codec, &wire_calls[OP_ydLaunch], bytes.bytes, bytes.size, &request);
    assert_false(codec.malformed);
    const CUlaunchConfig *config = (const void *)request.arguments[0];
    assert_int_equal(config->gridDimX, 3);
    assert_int_equal((uint64_t)config->hStream, 22);
    assert_int_equal(config->attrs[0].value.priority, 7);
    assert_int_equal((uint64_t)config->attrs[1].value.programmaticEvent.event, 42);
    assert_int_equal(request.arguments[1], 32);
    assert_memory_equal((void *)request.arguments[2], "abcde", 5);
    assert_int_equal(request.arguments[5], 0);
    request_fini(&request);
    buffer_reset(&bytes, 0);
}

static void a_request_of_any_other_length_is_malformed(void **state)
{
    (void)state;
    struct buffer bytes = encode_launch();
    size_t whole = bytes.size;
    buffer_append(&bytes, &(uint64_t){0}, sizeof(uint64_t));
    for (size_t size = 0; size <= bytes.size; size++)
        assert_int_equal(is_malformed(OP_ydLaunch, bytes.bytes, size), size != whole);
    buffer_reset(&bytes, 0);
}

static void a_count_must_be_the_one_that_the_driver_will_use(void **state)
{
    (void)state;
    char name[16];
    struct buffer bytes = encode(OP_cuDeviceGetName, (uint64_t[]){(uint64_t)name, sizeof name, 0});
    assert_false(is_malformed(OP_cuDeviceGetName, bytes.bytes, bytes.size));
    ((uint64_t *)bytes.bytes)[1]++;
    assert_true(is_malformed(OP_cuDeviceGetName, bytes.bytes, bytes.size));
    buffer_reset(&bytes, 0);
}

static void a_string_must_end(void **state)
{
    (void)state;
    struct buffer bytes = encode(OP_cuDeviceGetByPCIBusId, (uint64_t[]){0, (uint64_t) "1234567"});
    assert_false(is_malformed(OP_cuDeviceGetByPCIBusId, bytes.bytes, bytes.size));
    bytes.bytes[bytes.size - 1] = '8';
    assert_true(is_malformed(OP_cuDeviceGetByPCIBusId, bytes.bytes, bytes.size));
    buffer_reset(&bytes, 0);
}

static void outputs_are_stored_only_after_a_success(void **state)
{
    (void)state;
    for (CUresult result = CUDA_SUCCESS; result <= CUDA_ERROR_INVALID_VALUE; result++) {
        size_t free_bytes = 1;
        const uint64_t arguments[] = {(uint64_t)&free_bytes, 0};
        struct buffer bytes = encode(OP_cuMemGetInfo_v2, arguments), reply = {0};
        struct codec codec = {.handle = add_one};
        struct request request;
        codec_read_request(&codec, &wire_calls[OP_cuMemGetInfo_v2], bytes.bytes, bytes.size, &request);
        *(size_t *)request.arguments[0] = 99;
        codec_write_reply(&codec, &request, result, &reply);
        codec_read_reply(&codec, request.call, arguments, result, reply.bytes, reply.size);
        assert_false(codec.malformed);
        assert_int_equal(free_bytes, result ? 1 : 99);
        request_fini(&request);
        buffer_reset(&bytes, 0);
        buffer_reset(&reply, 0);
    }
}

static void the_parts_of_a_box_are_the_box(void **state)
{
    (void)state;
    const yd_box whole = {.address = 1000, .pitch = 16, .rows = 5, .width = 10, .height = 3, .depth = 4};
    for (size_t limit = 1; limit < 130; limit++) {
        size_t offset = 0;
        while (offset < box_size(&whole)) {
            yd_box part = box_part(&whole, offset, limit);
            assert_in_range(box_size(&part), 1, limit);
            for (size_t i = 0; i < box_size(&part); i++, offset++) {
                size_t row = i / part.width % part.height + i / part.width / part.height * part.rows;
                assert_int_equal(part.address + row * part.pitch + i % part.width,
                                 1000 + offset / 30 * 80 + offset / 10 % 3 * 16 + offset % 10);
            }
        }
        assert_int_equal(offset, 120);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nested_arrays_cross_and_each_end_sees_each_handle),
        cmocka_unit_test(a_request_of_any_other_length_is_malformed),
        cmocka_unit_test(a_count_must_be_the_one_that_the_driver_will_use),
        cmocka_unit_test(a_string_must_end),
        cmocka_unit_test(outputs_are_stored_only_after_a_success),
        cmocka_unit_test(the_parts_of_a_box_are_the_box),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
