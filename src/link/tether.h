/* The TCP lanes of one link and their lifeline: the connection that carries their acknowledgements. Both ends have a
 * tether. It notices broken connections, and tells them from a peer that has left; the ends make the new ones.
 *
 * An index is a lane's or PROTOCOL_LIFELINE. One thread, the keeper, watches, cuts and joins. The rest is safe from
 * any. */
#pragma once

#include "link/protocol.h"

#include <poll.h>

struct tether;

enum { TETHER_MOST_OTHERS = 4 };

/* `secret` is the ticket's. Returns null with errno set. */
struct tether *tether_create(const uint8_t secret[PROTOCOL_SECRET_SIZE], enum link_end own_end);
/* No thread may be using it or its lanes. Accepts null, as does the next. */
void tether_destroy(struct tether *tether);
void tether_abandon(struct tether *tether);

/* Starts a lane on its first connection, which it takes over even if it fails. The tether owns the lane. */
int tether_add(struct tether *tether, unsigned index, int fd, struct lane **out);
bool tether_has(const struct tether *tether, unsigned index);

/* Resets the connection if it still stands, and returns how many bytes have been received. */
uint64_t tether_cut(struct tether *tether, unsigned index);

/* Takes over `fd`, even if it fails. `delivered` is what tether_cut returned at the other end. */
int tether_join(struct tether *tether, unsigned index, int fd, uint64_t delivered);

/* Returns an index that needs a connection, the lifeline first; or -1. */
int tether_find_loose(const struct tether *tether);

/* Whether not one connection stands. */
bool tether_is_adrift(const struct tether *tether);

/* Waits for at most `timeout_ms`, and never above a second, for an event on a connection or on one of `others`. Deals
 * with the former. Returns the tether's error. */
int tether_watch(struct tether *tether, struct pollfd *others, size_t other_count, int timeout_ms);

/* Makes tether_watch return. */
void tether_wake(struct tether *tether);

/* Tells the other end that this one is leaving. The lanes go on working until a connection ends. Returns false if the
 * other end may still wait for this one, because there was no lifeline to send it on. */
bool tether_say_goodbye(struct tether *tether);

/* Says goodbye, and makes every lane fail with `error`. */
void tether_end(struct tether *tether, int error);

/* Negative once the tether has been ended, or the other end has left. */
int tether_error(const struct tether *tether);
