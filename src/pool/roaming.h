/* When a job that roams is to change between a GPU and the CPU device: pure functions from its kernels' times and the
 * devices' power to a decision. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most kernels that one question to a server may name. */
enum { ROAMING_MOST_KERNELS = 128 };

/* ---- One kernel on one kind of device. Its work is the number of threads in a launch. */

/* The means over its launches of about one size. */
struct kernel_point {
    double threads, seconds;
};

struct kernel_fit {
    double start_seconds, seconds_per_thread;
    double most_threads; /* that it has been seen with */
};

/* Minimises the relative error, so that tiny launches count as much as large ones. Neither term is negative. Returns
 * false if no point is positive and finite. */
bool roaming_fit(const struct kernel_point *points, size_t count, struct kernel_fit *out);

/* Beyond the largest launch that has been seen, the start-up time may hide a part of the work. A `cautious` prediction
 * takes all of it for work. */
double roaming_predict(const struct kernel_fit *fit, double threads, bool cautious);

/* ---- The job */

struct device_power {
    double idle_watts; /* what it draws only because the job is on it: 0 if other leases keep it awake */
    double work_watts; /* on top of that, while a kernel runs */
};

/* A stretch of the job's run. */
struct stretch {
    double seconds;
    double busy_seconds;                /* in which it had any work on its device */
    double kernels_here, kernels_there; /* the seconds of the kernels that ended: measured, and predicted */
    bool is_unknown;                    /* one of those cannot be predicted */
};

/* The joules that the other device would have saved; negative if it would have drawn more. Device work that is no
 * finished kernel, such as a copy, counts for neither. */
double roaming_saving(const struct stretch *stretch, struct device_power here, struct device_power there);

/* A move keeps both devices at work. */
double roaming_move_joules(double seconds, struct device_power here, struct device_power there);

/* How long a move is taken to last: a guess from the job's memory, or an earlier move's time if that is more. */
double roaming_move_seconds(uint64_t memory, double last_seconds);

/* All zeros at the start. */
struct balance {
    double joules;     /* the most that would have been saved by moving at any one moment since the last move */
    unsigned setbacks; /* each doubles what must be saved before the next move */
};

/* Adds a stretch, and returns whether to move now. The balance then starts from 0, so each move is preceded by a saving
 * of more than its cost. A stretch that is unknown also sets it to 0. */
bool roaming_weigh(struct balance *balance, const struct stretch *stretch, struct device_power here,
                   struct device_power there, double move_seconds);

/* For a move that has failed, or that the job has had to undo. */
void roaming_note_setback(struct balance *balance);
