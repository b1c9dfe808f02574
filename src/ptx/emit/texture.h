/* Texture and surface instructions. Each fills in a struct texture_access and calls the driver. */
#pragma once

#include "ptx/emit/emitter.h"

instruction_emitter emit_texture, emit_surface;
