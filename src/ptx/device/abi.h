/* What compiled kernels and the runtime agree on.
 *
 * The files of this folder are embedded in the library and put in front of every emitted kernel, without their
 * #include and #pragma once lines. They use no system header, which keeps compilation short. */
#pragma once

#include "ptx/device/texture.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

/* A block's shared memory ends with a reserved part, which cooperative groups use from sm_80 on. */
enum { RESERVED_SHARED = 228 * 1024, SHARED_BYTES = RESERVED_SHARED + 4096 };

/* Shared addresses wrap at 24 bits, so this much inaccessible space on each side catches every stray one. */
enum { SHARED_GUARD_BYTES = 16 << 20 };

/* How many lanes compile/write_simd.c handles at once: one row of the narrowest tile in common use. Its loads always
 * read this many words. */
enum { SIMD_LANES = 16 };

enum rounding { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP };
enum directed { DIRECTED_FMA, DIRECTED_DIV, DIRECTED_SQRT, DIRECTED_MUL };
enum fault { FAULT_STOPPED, FAULT_TRAP, FAULT_MISALIGNED, FAULT_STACK, FAULT_BAD_CALL };

/* Why a function returned. The last three are suspensions, after which it is called again with `resume` set: at barrier
 * 0, with a request in its `struct thread`, or only to let other threads run. */
enum status { STATUS_RETURNED, STATUS_EXITED, STATUS_BARRIER, STATUS_PENDING, STATUS_PAUSED };

/* What a pending thread waits for. */
enum wait {
    /* These complete when every live lane of `mask` waits with the same kind and mask. */
    WAIT_WARP,
    WAIT_SHUFFLE_UP, /* of `value`, by the lane or distance in `first`, within the bounds in `second` */
    WAIT_SHUFFLE_DOWN,
    WAIT_SHUFFLE_BUTTERFLY,
    WAIT_SHUFFLE_INDEX,
    WAIT_BALLOT, /* `first` becomes the lanes that took part */
    WAIT_MATCH_ANY,
    WAIT_MATCH_ALL,
    WAIT_REDUCE_ADD, /* `value` is extended to 64 bits, so one signed comparison serves both signs */
    WAIT_REDUCE_MIN,
    WAIT_REDUCE_MAX,
    WAIT_REDUCE_AND,
    WAIT_REDUCE_OR,
    WAIT_REDUCE_XOR,
    /* For barrier number `first` to be reached by `second` threads, or by all if that is 0. Afterwards `result` is the
     * number of threads whose `value` was true, and `flag` says whether all were. */
    WAIT_BARRIER,
    WAIT_BARRIER_ARRIVE,
    /* For lanes that are earlier in the program to catch up, as they would on a GPU. `first` is the number of this
     * point in program order, and `result` becomes the lanes that go on together. */
    WAIT_CONVERGE,
    /* For the block's other threads to have run, and for the clock to reach `value`. */
    WAIT_SPIN,
};

struct thread {
    u32 tid[3], rank;
    u32 wait, mask, first, second;
    u64 value;
    u32 result, flag;
    u8 *stack, *stack_end; /* for the frames of called functions */
};

/* The masks have a bit for each lane. A live lane has not exited, a pending one has made a request, and a paused one is
 * letting others run. Any other live lane that is not running waits at barrier 0 for the whole block. */
struct warp {
    struct thread *threads;
    u8 *frames;
    u32 live, pending, paused;
};

struct block;

/* The runtime's functions. The last five stand for functions that PTX code declares, such as vprintf and malloc; their
 * `arguments` are pointers to the results and then to the parameters. */
struct host {
    __attribute__((noreturn)) void (*fault)(struct block *block, enum fault fault);
    u64 (*clock)(void);
    u64 (*time)(void);
    f64 (*directed)(enum directed operation, enum rounding rounding, f64 a, f64 b, f64 c);
    void (*texture)(struct block *block, struct texture_access *access);
    void (*print)(struct block *block, u8 *const *arguments);
    void (*assertion)(struct block *block, u8 *const *arguments);
    void (*allocate)(struct block *block, u8 *const *arguments);
    void (*release)(struct block *block, u8 *const *arguments);
    void (*set_condition)(struct block *block, u8 *const *arguments);
};

struct block {
    u32 stop; /* set by another thread to end the run; the kernel's loops test it */
    u32 ctaid[3], nctaid[3], ntid[3];
    u32 smid, nsmid, dynamic_shared_bytes, total_shared_bytes;
    u64 gridid, grid_workspace, local_bytes, const_bytes;
    u8 *shared, *params, *data, *local;
    const struct host *host;
    const struct thread *caller; /* of a host function */
};

/* Runs each of the warp's `lanes` in turn until it exits or has to wait. */
typedef void kernel_entry(struct block *b, struct warp *w, u32 lanes, int resume);

/* What the runtime must know to run a compiled kernel. The kernel's library exports these bytes. */
struct kernel_needs {
    u32 frame_bytes;   /* of the kernel's own frame, for each thread */
    u32 frame_stride;  /* between threads' frames; 0 if no thread ever suspends, so that all can use one frame */
    u64 stack_bytes;   /* of its deepest chain of calls, if the stack does not grow */
    _Bool stack_grows; /* by recursion or alloca */
    _Bool polls;       /* it polls memory, so it may be waiting for another block */
    _Bool spins;       /* it does so in a loop */
    u8 unused[5];
};

/* The symbols of a compiled kernel's library: its kernel_entry and its kernel_needs. */
#define KERNEL_ENTRY_SYMBOL "yonder_kernel"
#define KERNEL_NEEDS_SYMBOL "yonder_needs"
