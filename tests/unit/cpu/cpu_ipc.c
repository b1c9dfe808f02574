/* Memory and events that two processes share on the CPU device. */
#include "cpu_fixture.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int peer;

struct handles {
    CUipcMemHandle memory;
    CUipcEventHandle event;
};

static void meet(void)
{
    assert_int_equal(write(peer, "", 1), 1);
    assert_int_equal(read(peer, &(char){0}, 1), 1);
}

static uint32_t peek(CUdeviceptr address)
{
    uint32_t value;
    OK(cuMemcpyDtoH(&value, address, sizeof value));
    return value;
}

TEST(the_owner_shares_and_then_waits_for_the_other)
{
    struct handles handles;
    CUdeviceptr memory, again;
    CUevent event = new_event(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
    OK(cuMemAlloc(&memory, 4));
    OK(cuMemsetD32(memory, 1, 1));
    FAILS(INVALID_VALUE, cuIpcGetMemHandle(&handles.memory, word(0)));
    FAILS(INVALID_HANDLE, cuIpcGetEventHandle(&handles.event, new_event(0)));
    OK(cuIpcGetMemHandle(&handles.memory, memory));
    FAILS(INVALID_CONTEXT, cuIpcOpenMemHandle(&again, handles.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    hold(NULL);
    OK(append_at(NULL, memory, 2));
    OK(cuEventRecord(event, NULL));
    OK(cuIpcGetEventHandle(&handles.event, event));
    assert_int_equal(write(peer, &handles, sizeof handles), sizeof handles);
    meet();
    open_gate();
    OK(cuEventSynchronize(event));
    assert_int_equal(peek(memory), 123);
    OK(cuMemFree(memory));
    meet();
}

TEST(the_other_opens_and_waits_for_the_owner)
{
    struct handles handles;
    CUdeviceptr memory, again;
    CUevent event;
    assert_int_equal(read(peer, &handles, sizeof handles), sizeof handles);
    FAILS(INVALID_VALUE, cuIpcOpenMemHandle(&memory, (CUipcMemHandle){0}, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    OK(cuIpcOpenMemHandle(&memory, handles.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    OK(cuIpcOpenMemHandle(&again, handles.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    assert_int_equal(again, memory);
    OK(cuIpcCloseMemHandle(again));
    FAILS(INVALID_VALUE, cuMemFree(memory));
    assert_int_equal(peek(memory), 1);
    OK(cuIpcOpenEventHandle(&event, handles.event));
    FAILS(NOT_READY, cuEventQuery(event));
    OK(cuStreamWaitEvent(NULL, event, 0));
    OK(append_at(NULL, memory, 3));
    OK(cuEventRecord(event, NULL));
    meet();
    OK(cuIpcCloseMemHandle(memory));
    FAILS(INVALID_VALUE, cuIpcCloseMemHandle(memory));
    meet();
    FAILS(INVALID_HANDLE, cuIpcOpenMemHandle(&memory, handles.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
}

int main(void)
{
    const struct CMUnitTest owner[] = {IN_CONTEXT(the_owner_shares_and_then_waits_for_the_other)};
    const struct CMUnitTest other[] = {IN_CONTEXT(the_other_opens_and_waits_for_the_owner)};
    int ends[2], status;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
        return 1;
    bool is_child = fork() == 0;
    peer = ends[is_child];
    close(ends[!is_child]);
    if (is_child)
        return cmocka_run_group_tests(other, NULL, NULL);
    int failed = cmocka_run_group_tests(owner, NULL, NULL);
    close(peer);
    return wait(&status) < 0 || status != 0 || failed;
}
