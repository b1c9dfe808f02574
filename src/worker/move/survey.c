#include "worker/move/survey.h"

#include <stdlib.h>

const char *survey_list(struct survey *survey)
{
    survey->extents.size = survey->digesters.size = 0;
    return contents_list(&survey->extents);
}

CUresult survey_digest(struct survey *survey)
{
    survey->digests.size = survey->digesters.size = 0;
    struct digester *digester = NULL;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; !result && i < survey_count(survey); i++) {
        const struct extent *extent = survey_extent(survey, i);
        if (!digester || extent->context != extent[-1].context) {
            result = digester ? digester_flush(digester, &survey->digests) : CUDA_SUCCESS;
            result = result ? result : digester_for(extent->context, &digester);
        }
        if (!result)
            result = digester_add(digester, (struct span){extent->address, extent->digested}, &survey->digests);
        buffer_append(&survey->digesters, &digester, sizeof(struct digester *));
    }
    if (!result && digester)
        result = digester_flush(digester, &survey->digests);
    return survey->digesters.failed ? CUDA_ERROR_OUT_OF_MEMORY : result;
}

void survey_fini(struct survey *survey)
{
    free(survey->extents.bytes);
    free(survey->digests.bytes);
    free(survey->digesters.bytes);
    *survey = (struct survey){0};
}
