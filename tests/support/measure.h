/* What the benchmarks' C and CUDA programs share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define OK(call) require_zero((int)(call), #call, __FILE__, __LINE__)

static inline void require(int holds, const char *text, const char *file, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
    exit(1);
}

static inline void require_zero(int result, const char *text, const char *file, int line)
{
    if (result == 0)
        return;
    fprintf(stderr, "%s:%d: %s returned %d\n", file, line, text, result);
    exit(1);
}

static inline double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts `values`. */
static inline double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}
