/* The integer instructions that no single expression covers: carries, dot products and the video instructions. */
#pragma once

#include "ptx/emit/emitter.h"

instruction_emitter emit_carry, emit_dot_product, emit_video;
