/* A translated function before it is written out: C text, between marks that give its data and control flow. */
#pragma once

#include "ptx/common/job.h"

enum step_kind {
    STEP_TEXT,
    STEP_USE, /* of register `number` */
    STEP_DEFINE,
    STEP_TILE_LOAD, /* the text that follows has a LOAD_TILE from the address in register `number` */
    STEP_EFFECT,    /* the text before may do more than set registers, or may fault */
    STEP_LABEL,     /* label `number` is here */
    STEP_EDGE,      /* the text before may jump to label `number` */
    STEP_BARRED,    /* control does not get past this point */
    STEP_SUSPEND,   /* the thread stops here, with the status in `text`, and later goes on */
};

struct register_list {
    uint32_t *numbers;
    uint32_t count;
};

struct step {
    struct step *next;
    enum step_kind kind;
    uint32_t number;
    const char *text;
    struct register_list *saved, *restored; /* of STEP_SUSPEND */
};

/* Gives each suspension the fewest registers to move: it saves those that are live and have changed since the last
 * one, and restores those that are read before the next one. */
void liveness_plan(struct job *job, struct step *steps, uint32_t register_count, uint32_t label_count);
