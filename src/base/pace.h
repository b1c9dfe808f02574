/* Time, and the pace of loops that poll. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

int64_t pace_now_us(void);

/* Seconds since 1970. Unlike the monotonic clock, it may jump. */
double pace_wall_clock(void);

/* The processor time of the calling thread. */
int64_t pace_worked_us(void);

void pace_sleep(int64_t microseconds);

/* One turn of a busy wait that began at `since_us`. Returns false, at once, when the wait has lasted `budget_us`: the
 * caller should sleep from then on. With few processors the budget is cut, because spinning would keep the thread that
 * is waited for from running. */
bool pace_spin(int64_t since_us, int64_t budget_us);

/* How long to sleep between polls, so that the delay stays a small part of the time already waited. */
int64_t pace_nap_us(int64_t since_us);

/* pthread_cond_wait with a limit. */
void pace_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t timeout_us);

int pace_processors(void);

/* Starts a detached thread with every signal blocked, so that a signal meant for the program that hosts the client is
 * never delivered to a thread of ours. */
int pace_start_thread(const char *name, void *(*body)(void *), void *argument);

/* Whether the calling thread is one of those. */
bool pace_is_own_thread(void);

/* How many of those have begun, and how many have ended. A thread exists for longer than it is counted. */
extern atomic_uint pace_threads_begun, pace_threads_ended;
