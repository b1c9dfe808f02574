#include "cli/support/table.h"

#include "base/text.h"

#include <stdarg.h>
#include <string.h>

enum { MOST_COLUMNS = 16, CELL_SIZE = 280 };

struct table table_create(const char *alignment, const char *header)
{
    struct table table = {json_array(), alignment};
    table_row(&table);
    for (size_t length; *header; header += length + (header[length] != '\0')) {
        length = strcspn(header, "\t");
        table_cell(&table, "%.*s", (int)length, header);
    }
    return table;
}

void table_row(struct table *table)
{
    json_array_append_new(table->rows, json_array());
}

void table_cell(struct table *table, const char *format, ...)
{
    char text[CELL_SIZE], clean[CELL_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_clean(clean, sizeof clean, text);
    json_array_append_new(json_array_get(table->rows, json_array_size(table->rows) - 1), json_string(clean));
}

static const char *cell(const struct table *table, size_t row, size_t column)
{
    const char *text = json_string_value(json_array_get(json_array_get(table->rows, row), column));
    return text ? text : "";
}

void table_finish(struct table *table, FILE *to)
{
    size_t rows = json_array_size(table->rows), columns = strnlen(table->alignment, MOST_COLUMNS);
    int widths[MOST_COLUMNS] = {0};
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            if ((int)strlen(cell(table, row, column)) > widths[column])
                widths[column] = (int)strlen(cell(table, row, column));
    for (size_t row = 0; row < rows && rows > 1; row++) {
        for (size_t column = 0; column < columns; column++) {
            int width = table->alignment[column] == 'r' ? widths[column] : column + 1 < columns ? -widths[column] : 0;
            const char *text = cell(table, row, column);
            fprintf(to, "%s%*s", column && (width || *text) ? "  " : "", width, text);
        }
        fputc('\n', to);
    }
    json_decref(table->rows);
}

void print_json(const char *name, json_t *list)
{
    json_t *whole = json_pack("{s:i, s:O}", "version", 1, name, list);
    json_dumpf(whole, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(whole);
}

const char *field_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

double field_number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

unsigned long long field_count(const json_t *object, const char *name)
{
    return (unsigned long long)json_integer_value(json_object_get(object, name));
}
