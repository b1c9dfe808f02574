// Input that writes memory without a page fault: io_uring pins a registered buffer once, and reads into it ever after.
#pragma once

#include "case.h"

#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <sys/uio.h>

// Where io_uring is denied, as in Docker, it reads with pread.
class PinnedReader
{
    int ring, file = memfd_create("input", 0);
    unsigned submitted = 0;
    io_uring_params parameters = {};
    char *queue = nullptr;
    io_uring_sqe *entry = nullptr;

  public:
    PinnedReader(void *buffer, size_t size)
    {
        iovec whole = {buffer, size};
        ring = syscall(SYS_io_uring_setup, 1, &parameters);
        if (ring < 0 || syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &whole, 1) != 0)
            return;
        queue = (char *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
        entry = (io_uring_sqe *)mmap(nullptr, sizeof *entry, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    }

    ~PinnedReader()
    {
        if (queue) {
            syscall(SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, nullptr, 0);
            munmap(queue, 4096);
            munmap(entry, sizeof *entry);
        }
        close(ring);
        close(file);
    }

    void fill(int *place, size_t n, int value)
    {
        ssize_t size = n * sizeof value;
        EQUAL(pwrite(file, std::vector<int>(n, value).data(), size, 0), size);
        if (!queue) {
            EQUAL(pread(file, place, size, 0), size);
            return;
        }
        *entry = {};
        entry->opcode = IORING_OP_READ_FIXED;
        entry->fd = file;
        entry->addr = (size_t)place;
        entry->len = size;
        __atomic_store_n((unsigned *)(queue + parameters.sq_off.tail), ++submitted, __ATOMIC_RELEASE);
        EQUAL(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0), 1);
        // As after a signal, the wait may end early.
        while (__atomic_load_n((unsigned *)(queue + parameters.cq_off.tail), __ATOMIC_ACQUIRE) != submitted)
            syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS, 0, 0);
        __atomic_store_n((unsigned *)(queue + parameters.cq_off.head), submitted, __ATOMIC_RELEASE);
        EQUAL(place[n - 1], value);
    }
};
