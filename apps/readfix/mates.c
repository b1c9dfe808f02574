#include "mates.h"

#include <string.h>

enum kinship mates_compare(const char *first, const char *second)
{
    size_t length = strcspn(++first, " \t\r\n");
    if (strcspn(++second, " \t\r\n") != length)
        return UNRELATED;
    if (memcmp(first, second, length) == 0)
        return MATES;
    /* Mates are also numbered 1 and 3 or 4, where index reads lie between them. */
    if (length < 3 || memcmp(first, second, length - 1) != 0 || first[length - 1] != '1' ||
        !strchr("234", second[length - 1]))
        return UNRELATED;
    return first[length - 2] == '/' ? MATES : strchr("._:-#R", first[length - 2]) ? MAYBE_MATES : UNRELATED;
}
