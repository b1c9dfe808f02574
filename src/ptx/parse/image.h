/* Finds the PTX in what a program hands to cuModuleLoadData or cuLibraryLoadData. */
#pragma once

#include "ptx/common/job.h"

/* Appends the image's PTX to `text`, decompressed. Separately compiled units follow one another. */
void image_append_ptx(struct job *job, const void *image, struct job_text *text);
