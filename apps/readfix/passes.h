/* The two passes over the reads. All ranks call each function together.
 *
 * On rank 0, one thread parses and one writes. Between them the main thread of every rank keeps two batches on its GPU,
 * each in its own stream, so that parsing, MPI, transfers, kernels and writing all overlap. */
#pragma once

#include "reader.h"
#include "spectrum.h"
#include "writer.h"

struct job;

struct job *job_create(const struct options *options);
void job_destroy(struct job *job);

/* Counts the k-mers, and gives every rank the solid ones of all. */
struct spectrum job_count(struct job *job);

/* `writer` is for rank 0. */
void job_correct(struct job *job, struct writer *writer);

/* Known once the k-mers are counted. */
unsigned job_k(const struct job *job);
const struct survey *job_survey(const struct job *job); /* on rank 0 */
