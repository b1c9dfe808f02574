/* sacct escapes nothing, so a bar or a line break in a job's name, comment or command cuts its row into the wrong
 * cells. This finds the cells of the other columns again by the forms of their values, and only where one reading fits.
 */
#pragma once

#include "plan/input/header.h"

enum realignment {
    REALIGN_DONE,     /* the row's cells match the header's, though those of free text may be cut short */
    REALIGN_FRAGMENT, /* the line holds only more of a row's free text */
    REALIGN_FAILED,   /* the row is as it was, but later lines may have been read, so the table cannot go on */
};

/* Whether the table's rows can need this. */
bool realign_applies(const struct header *header);

/* Works on the last row, and takes further lines if they are part of it. */
enum realignment realign_row(const struct header *header, struct rows *rows);
