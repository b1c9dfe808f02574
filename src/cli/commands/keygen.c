#include "base/options.h"
#include "cli/commands/commands.h"
#include "link/core/key.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The default tenant is the file's name up to its first dot. Any file name must work, so characters that a tenant's
 * name cannot hold become '_'. */
static void name_after_file(const char *path, char *tenant, size_t capacity)
{
    const char *name = basename(path);
    name += strspn(name, ".");
    snprintf(tenant, capacity, "%.*s", (int)strcspn(name, "."), name);
    for (char *letter = tenant; *letter; letter++)
        if (!key_tenant_is_valid((char[]){*letter, '\0'}))
            *letter = '_';
    if (!*tenant)
        snprintf(tenant, capacity, "default");
}

int keygen_main(char **operands)
{
    struct key key;
    char derived[sizeof key.tenant];
    name_after_file(operands[0], derived, sizeof derived);
    const char *tenant = option_text(OPTION_TENANT);
    if (key_generate(tenant ? tenant : derived, &key) < 0 || key_save(&key, operands[0]) < 0)
        return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
