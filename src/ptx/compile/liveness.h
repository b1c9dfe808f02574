/* Decides which registers a thread must save and restore where it suspends. */
#pragma once

#include "ptx/emit/steps.h"

/* Sets `saved` and `restored` in every STEP_SUSPEND, to as few registers as possible. It saves those that are live and
 * have changed since the thread last resumed, and restores those that are needed before it next resumes. */
void liveness_plan(struct job *job, struct step *steps, uint32_t register_count, uint32_t label_count);
