/* Tells from their names whether two reads are the two ends of one fragment. */
#pragma once

enum kinship {
    UNRELATED,
    /* The names differ in a last digit after a separator, as in .1 and .2. Unpaired reads may be numbered so too. */
    MAYBE_MATES,
    /* The names are equal, or end in /1 and /2. */
    MATES,
};

/* Compares the first words of two name lines, each of which has its @ or > and ends with a newline. */
enum kinship mates_compare(const char *first, const char *second);
