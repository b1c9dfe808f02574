#include "base/deadline.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/commands/status.h"
#include "cli/support/table.h"

#include <curses.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PERIOD_MS = 1000 };

/* Returns null if memory is short. */
static char *render(const json_t *servers)
{
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    status_print(servers, stream);
    for (size_t i = 0; i < json_array_size(servers); i++)
        if (*field_text(json_array_get(servers, i), "error"))
            fprintf(stream, "\n%s", field_text(json_array_get(servers, i), "error"));
    fputc('\n', stream);
    fclose(stream);
    return text;
}

/* Returns the first line shown, which is `first` unless that is past the end. */
static int draw(const char *text, int first)
{
    int total = 0;
    for (const char *at = text; (at = strchr(at, '\n')); at++)
        total++;
    first = first > total - (LINES - 2) ? total - (LINES - 2) : first;
    first = first < 0 ? 0 : first;
    erase();
    mvaddnstr(0, 0, "yonder top: the arrows and the page keys scroll, q quits", COLS);
    for (int line = 0; line < total && line - first + 2 < LINES; line++) {
        int length = (int)strcspn(text, "\n");
        attrset(strncmp(text, "DEVICE ", strlen("DEVICE ")) == 0 ? A_BOLD : A_NORMAL);
        if (line >= first)
            mvaddnstr(line - first + 2, 0, text, length < COLS ? length : COLS);
        text += length + 1;
    }
    refresh();
    return first;
}

/* Shows the text until it is time for the next. Returns false if the user quits. */
static bool show(const char *text, int *first)
{
    for (int64_t deadline = deadline_in(PERIOD_MS * 1000); deadline_left(deadline) >= 1000;) {
        *first = draw(text, *first);
        timeout((int)(deadline_left(deadline) / 1000));
        int key = getch();
        if (key == 'q' || key == 'Q' || !isatty(STDIN_FILENO))
            return false;
        *first += (key == KEY_DOWN) - (key == KEY_UP) + (LINES - 2) * ((key == KEY_NPAGE) - (key == KEY_PPAGE));
    }
    return true;
}

int top_main(char **operands)
{
    (void)operands;
    json_t *servers = status_fetch();
    if (!servers)
        return EXIT_FAILURE;
    setlocale(LC_CTYPE, "");
    SCREEN *screen = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) ? newterm(NULL, stdout, stdin) : NULL;
    if (!screen) {
        log_error("top needs a terminal, with TERM set. Use \"yonder status\" elsewhere.");
        json_decref(servers);
        return EXIT_FAILURE;
    }
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, TRUE);
    bool watching = true;
    for (int first = 0; servers;) {
        char *text = render(servers);
        watching = show(text ? text : "", &first);
        free(text);
        json_decref(servers);
        servers = watching ? status_fetch() : NULL;
    }
    endwin();
    delscreen(screen);
    return watching ? EXIT_FAILURE : EXIT_SUCCESS;
}
