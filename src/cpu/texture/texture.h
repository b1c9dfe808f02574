/* Texture and surface objects, and the table in which kernels look their handles up. */
#pragma once

#include "cpu/core/driver.h"
#include "ptx/device/texture.h"

/* Carries out a kernel's texture or surface instruction. On failure `*cause` says what the kernel did wrong. Needs no
 * lock. */
CUresult texture_perform(struct texture_access *access, const char **cause);
