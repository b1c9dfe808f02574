/* The CPU device's streams, events, host functions and stream memory operations. */
#include "cpu_fixture.h"

#include <pthread.h>

TEST(work_is_asynchronous_and_in_order)
{
    CUstream stream = new_stream(0);
    hold(stream);
    for (uint32_t digit = 1; digit <= 9; digit++)
        OK(append(stream, digit));
    FAILS(NOT_READY, cuStreamQuery(stream));
    assert_int_equal(t.words[0], 0);
    open_gate();
    OK(cuStreamSynchronize(stream));
    OK(cuStreamQuery(stream));
    assert_int_equal(t.words[0], 123456789);
}

TEST(streams_do_not_wait_for_each_other)
{
    /* More than the device runs at once: a waiting stream must not use up a queue. */
    for (int i = 0; i < 50; i++)
        hold(new_stream(0));
    CUstream free_stream = new_stream(0);
    OK(append(free_stream, 7));
    OK(cuStreamSynchronize(free_stream));
    assert_int_equal(t.words[0], 7);
}

TEST(the_legacy_stream_waits_for_blocking_streams_and_they_for_it)
{
    CUstream before = new_stream(0), after = new_stream(0);
    hold(before);
    FAILS(NOT_READY, cuStreamQuery(NULL));
    OK(append(before, 1));
    OK(append(NULL, 2));
    OK(append(after, 3));
    OK(append(CU_STREAM_LEGACY, 4));
    OK(append(CU_STREAM_PER_THREAD, 5));
    FAILS(NOT_READY, cuStreamQuery(after));
    open_gate();
    OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    assert_int_equal(t.words[0], 12345);
}

TEST(non_blocking_streams_ignore_the_legacy_stream)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    hold(NULL);
    OK(append(NULL, 2));
    OK(append(stream, 1));
    OK(cuStreamSynchronize(stream));
    open_gate();
    OK(cuStreamSynchronize(NULL));
    hold(stream);
    OK(append(stream, 4));
    OK(append(NULL, 3));
    OK(cuStreamSynchronize(NULL));
    open_gate();
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 1234);
}

static void *append_on_own_stream(void *result)
{
    *(CUresult *)result = cuCtxSetCurrent(t.context);
    *(CUresult *)result |= append(CU_STREAM_PER_THREAD, 1);
    *(CUresult *)result |= cuStreamSynchronize(CU_STREAM_PER_THREAD);
    return NULL;
}

TEST(each_thread_has_its_own_default_stream)
{
    hold(CU_STREAM_PER_THREAD);
    OK(append(CU_STREAM_PER_THREAD, 2));
    pthread_t thread;
    CUresult result;
    assert_int_equal(pthread_create(&thread, NULL, append_on_own_stream, &result), 0);
    pthread_join(thread, NULL);
    OK(result);
    open_gate();
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 12);
}

TEST(a_destroyed_stream_finishes_its_work)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    hold(stream);
    OK(append(stream, 1));
    OK(cuStreamDestroy(stream));
    FAILS(INVALID_HANDLE, cuStreamQuery(stream));
    FAILS(INVALID_HANDLE, cuStreamDestroy(stream));
    open_gate();
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 1);
}

TEST(a_wait_takes_the_event_as_it_was_at_the_call)
{
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING), second = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
    OK(cuEventQuery(event));
    OK(cuStreamWaitEvent(second, event, 0));
    OK(cuStreamQuery(second));

    hold(first);
    OK(append(first, 1));
    OK(cuEventRecord(event, first));
    FAILS(NOT_READY, cuEventQuery(event));
    OK(cuStreamWaitEvent(second, event, 0));
    OK(append(second, 2));
    OK(cuEventRecord(event, NULL));
    OK(cuEventSynchronize(event));
    OK(cuEventDestroy(event));
    FAILS(NOT_READY, cuStreamQuery(second));
    open_gate();
    OK(cuStreamSynchronize(second));
    assert_int_equal(t.words[0], 12);
}

TEST(a_context_records_and_waits_for_events)
{
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event(0);
    hold(held);
    OK(append(held, 1));
    OK(cuCtxRecordEvent(t.context, event));
    FAILS(NOT_READY, cuEventQuery(event));
    OK(cuCtxWaitEvent(t.context, event));
    OK(append(other, 2));
    CUstream later = new_stream(CU_STREAM_NON_BLOCKING);
    OK(append_at(later, word(1), 3));
    FAILS(NOT_READY, cuStreamQuery(later));
    open_gate();
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 12);
    assert_int_equal(t.words[1], 3);
}

TEST(elapsed_time_needs_two_finished_timing_events)
{
    CUevent start = new_event(0), end = new_event(0), untimed = new_event(CU_EVENT_DISABLE_TIMING);
    float forward, backward;
    FAILS(INVALID_HANDLE, cuEventElapsedTime(&forward, start, end));
    OK(cuEventRecord(start, NULL));
    OK(cuEventRecord(untimed, NULL));
    hold(NULL);
    OK(cuEventRecord(end, NULL));
    FAILS(NOT_READY, cuEventElapsedTime(&forward, start, end));
    open_gate();
    OK(cuEventSynchronize(end));
    FAILS(INVALID_HANDLE, cuEventElapsedTime(&forward, untimed, end));
    OK(cuEventElapsedTime(&forward, start, end));
    OK(cuEventElapsedTime(&backward, end, start));
    assert_true(forward > 0 && backward == -forward);
}

static void append_on_host(void *digit)
{
    t.words[0] = t.words[0] * 10 + *(uint32_t *)digit;
}

static void append_in_callback(CUstream stream, CUresult status, void *digit)
{
    t.words[1] = status + (stream != CU_STREAM_PER_THREAD);
    append_on_host(digit);
}

TEST(host_functions_run_in_stream_order)
{
    CUstream stream = CU_STREAM_PER_THREAD;
    uint32_t two = 2, four = 4;
    hold(stream);
    OK(append(stream, 1));
    OK(cuLaunchHostFunc(stream, append_on_host, &two));
    OK(append(stream, 3));
    OK(cuStreamAddCallback(stream, append_in_callback, &four, 0));
    OK(append(stream, 5));
    open_gate();
    OK(cuStreamSynchronize(stream));
    assert_int_equal(t.words[0], 12345);
    assert_int_equal(t.words[1], 0);
}

TEST(waits_compare_as_cuda_does)
{
    static const struct {
        unsigned flags;
        uint32_t wanted, blocks, releases;
    } cases[] = {
        {CU_STREAM_WAIT_VALUE_GEQ, 5, 4, 5},
        {CU_STREAM_WAIT_VALUE_GEQ, 1, 0xfffffffe, 2}, /* cyclic */
        {CU_STREAM_WAIT_VALUE_GEQ, 0xfffffffe, 0xfffffffd, 1},
        {CU_STREAM_WAIT_VALUE_EQ, 5, 6, 5},
        {CU_STREAM_WAIT_VALUE_AND, 6, 9, 4},
        {CU_STREAM_WAIT_VALUE_NOR, 0xffff0000, 0xffff, 0xfffe},
    };
    CUstream waiter = new_stream(0), writer = new_stream(0);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        t.words[0] = cases[i].blocks;
        OK(cuStreamWaitValue32(waiter, word(0), cases[i].wanted, cases[i].flags));
        OK(cuStreamWriteValue64(waiter, word(2), (1ULL << 32) + i, 0));
        FAILS(NOT_READY, cuStreamQuery(waiter));
        OK(cuStreamWriteValue32(writer, word(0), cases[i].releases, 0));
        OK(cuStreamSynchronize(waiter));
        assert_true(t.words[2] == i && t.words[3] == 1);
    }
}

TEST(bad_arguments_are_refused)
{
    CUstream stream;
    CUevent event;
    uint32_t pageable = 0;
    FAILS(INVALID_VALUE, cuStreamCreate(&stream, 2));
    FAILS(INVALID_HANDLE, cuStreamDestroy(NULL));
    FAILS(INVALID_HANDLE, cuStreamSynchronize((CUstream)new_event(0)));
    FAILS(INVALID_HANDLE, cuEventRecord((CUevent)&pageable, NULL));
    FAILS(INVALID_VALUE, cuEventCreate(&event, CU_EVENT_INTERPROCESS));
    FAILS(INVALID_VALUE, cuLaunchHostFunc(NULL, NULL, NULL));
    FAILS(INVALID_VALUE, cuStreamWaitValue32(NULL, word(0) + 1, 0, 0));
    FAILS(INVALID_VALUE, cuStreamWriteValue32(NULL, (uintptr_t)&pageable, 0, 0));
    OK(cuCtxSynchronize());
}

static void synchronize(void *stream)
{
    t.words[0] = cuStreamSynchronize(stream);
}

TEST(a_host_function_may_not_call_the_driver)
{
    CUstream stream = new_stream(0);
    OK(cuLaunchHostFunc(stream, synchronize, stream));
    OK(cuStreamSynchronize(stream));
    FAILS(NOT_PERMITTED, t.words[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(work_is_asynchronous_and_in_order),
        IN_CONTEXT(streams_do_not_wait_for_each_other),
        IN_CONTEXT(the_legacy_stream_waits_for_blocking_streams_and_they_for_it),
        IN_CONTEXT(non_blocking_streams_ignore_the_legacy_stream),
        IN_CONTEXT(each_thread_has_its_own_default_stream),
        IN_CONTEXT(a_destroyed_stream_finishes_its_work),
        IN_CONTEXT(a_wait_takes_the_event_as_it_was_at_the_call),
        IN_CONTEXT(a_context_records_and_waits_for_events),
        IN_CONTEXT(elapsed_time_needs_two_finished_timing_events),
        IN_CONTEXT(host_functions_run_in_stream_order),
        IN_CONTEXT(a_host_function_may_not_call_the_driver),
        IN_CONTEXT(waits_compare_as_cuda_does),
        IN_CONTEXT(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
