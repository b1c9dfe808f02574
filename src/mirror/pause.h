/* Stops the process's other threads for a moment, so that mirrored memory can be scanned or changed at one instant. No
 * sequence of stores can do that: the first word stored might be the flag that a thread polls.
 *
 * A short-lived helper process stops them with ptrace, as LeakSanitizer does. That needs no privilege and no signal
 * handler, and works for any kind of memory. A system call that a thread sleeps in goes on afterwards, except for the
 * few that signal(7) says fail with EINTR after any stop, such as epoll_wait. */
#pragma once

/* Returns a negative errno if ptrace is denied, or a debugger is attached. Until pause_end the caller must take no lock
 * and not call malloc. One thread at a time. */
int pause_begin(void);
void pause_end(void);
