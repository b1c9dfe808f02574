/* One look at a worker's memory: its extents, and the digests of their blocks, in order. */
#pragma once

#include "worker/move/contents.h"
#include "worker/move/digest.h"

struct survey {
    struct buffer extents, digests;
    struct buffer digesters; /* one for each extent */
};

static inline size_t survey_count(const struct survey *survey)
{
    return survey->extents.size / sizeof(struct extent);
}

static inline const struct extent *survey_extent(const struct survey *survey, size_t index)
{
    return (const struct extent *)survey->extents.bytes + index;
}

static inline struct digester *survey_digester(const struct survey *survey, size_t index)
{
    return ((struct digester **)survey->digesters.bytes)[index];
}

/* Both need an idle device. The first replaces the extents, and returns as contents_list does. */
const char *survey_list(struct survey *survey);
CUresult survey_digest(struct survey *survey);

void survey_fini(struct survey *survey);
