#include "client/support/visible.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static bool uuid_begins_with(const CUuuid *uuid, const char *word, size_t length)
{
    char text[48] = "GPU", *end = text + strlen(text);
    for (int i = 0; i < 16; i++)
        end += sprintf(end, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", (uint8_t)uuid->bytes[i]);
    return length > strlen("GPU-") && strncasecmp(text, word, length) == 0;
}

/* A word is an ordinal, or as much of a UUID as tells it from the others. */
static int find_device(const char *word, const CUuuid *uuids, int present)
{
    char *end;
    long ordinal = strtol(word, &end, 10);
    if (end != word)
        return ordinal >= 0 && ordinal < present ? (int)ordinal : -1;
    word += strspn(word, " ");
    int found = -1, matches = 0;
    for (int device = 0; device < present; device++) {
        if (uuid_begins_with(&uuids[device], word, strcspn(word, ", "))) {
            found = device;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

/* As in CUDA, the list ends before the first word that names no device, and none may be named twice. */
CUresult visible_choose(const char *list, const CUuuid *uuids, int present, int *ordinals, int *count)
{
    *count = 0;
    for (int device = 0; device < present; device++)
        ordinals[device] = list ? -1 : (*count)++;
    for (int device; list && (device = find_device(list, uuids, present)) >= 0;) {
        if (ordinals[device] >= 0)
            return CUDA_ERROR_INVALID_DEVICE;
        ordinals[device] = (*count)++;
        list = strchr(list, ',');
        list = list ? list + 1 : NULL;
    }
    return *count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}
