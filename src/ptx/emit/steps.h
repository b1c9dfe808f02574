/* A translated function before it is written out: a list of steps. Some are C text, and the others mark where that text
 * uses registers, jumps or suspends, for the analyses in ptx/compile. The order of the kinds matters, because those
 * compare them with < and >=. */
#pragma once

#include "ptx/common/job.h"

enum step_kind {
    STEP_TEXT,
    STEP_USE,         /* the text that follows reads register `number` */
    STEP_DEFINE,      /* the text that follows writes register `number` */
    STEP_TILE_LOAD,   /* the text that follows has a LOAD_TILE from the address in register `number` */
    STEP_EFFECT,      /* the text before may do more than set registers, or may fault */
    STEP_LABEL,       /* label `number` is here */
    STEP_JUMP,        /* the text before may jump to label `number` */
    STEP_UNREACHABLE, /* control never goes on past this point */
    STEP_SUSPEND,     /* the thread suspends here, with the status in `text`, and is resumed later */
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
