/* The answers to what control clients ask. docs/protocol.md has the messages. */
#pragma once

#include "server/session.h"

/* `question` may be null or malformed. Returns the answer, or null if memory is short or the session now has a job. */
json_t *questions_answer(struct session *session, json_t *question);
