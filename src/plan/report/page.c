#include "plan/report/page.h"

#include "base/log.h"
#include "base/output.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum { WIDTH = 480, HEIGHT = 270, LEFT = 68, RIGHT = WIDTH - 18, TOP = 14, BOTTOM = HEIGHT - 42, TICKS = 5 };

/* The pages of every release open with this, by which they are recognised. */
#define OPENING                                                                                                        \
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"/>\n"                                             \
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"/>\n"                                      \
    "<title>How many GPUs do we need?</title>\n"

static const char head[] = OPENING
    "<style>\n"
    ":root { color-scheme: light dark; --ink: #1c2430; --soft: #5b6675; --rule: #dde2e8; --paper: #fff;\n"
    "  --pool: #1769c2; --mark: #b34a08; --wash: #fdf1e6 }\n"
    "@media (prefers-color-scheme: dark) { :root { --ink: #e6eaf0; --soft: #9aa6b5; --rule: #323b47;\n"
    "  --paper: #14181e; --pool: #6cb0f5; --mark: #f5a05c; --wash: #33261a } }\n"
    "body { font: 16px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 64rem;\n"
    "  margin: 2rem auto; padding: 0 1rem }\n"
    ".verdict { font-size: 1.25rem } .note, figcaption span { color: var(--soft) }\n"
    ".charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 1.5rem }\n"
    "figure { margin: 0 } figcaption span { display: block; font-size: .875rem } .wide { overflow-x: auto }\n"
    "svg { width: 100% } text { font-size: 12px; fill: var(--soft) } line { stroke: var(--rule) }\n"
    "polyline { fill: none; stroke: var(--pool); stroke-width: 2 } .mean { stroke-dasharray: 2 3 }\n"
    "circle { fill: var(--pool) } circle.choice, text.level { fill: var(--mark) }\n"
    "line.level { stroke: var(--mark); stroke-dasharray: 6 4 }\n"
    "table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }\n"
    "th, td { padding: .25rem .6rem; border-bottom: 1px solid var(--rule); text-align: left }\n"
    ".figures th, .figures td { text-align: right; white-space: nowrap } tr.choice { background: var(--wash) }\n"
    "</style></head><body>\n<h1>How many GPUs do we need?</h1>\n";

struct chart {
    const char *title, *key;
    size_t field, mean_field; /* in an outcome; the second is 0 for none */
    struct short_text (*label)(double value);
    double least, ceiling;  /* what lies above the ceiling runs off the chart */
    double level;           /* a line to compare with */
    const char *level_name; /* or null */
    bool named_on_right;

    double left, right, top; /* the values at the edges */
};

static void put_text(FILE *to, const char *text)
{
    char clean[PATH_MAX];
    text_clean(clean, sizeof clean, text);
    for (const char *at = clean; *at; at++) {
        if (strchr("&<>\"'", *at))
            fprintf(to, "&#%d;", *at);
        else
            fputc(*at, to);
    }
}

static void put_element(FILE *to, const char *tag, const char *text)
{
    fprintf(to, "<%s>", tag);
    put_text(to, text);
    fprintf(to, "</%s>", tag);
}

/* ---- Charts */

static struct short_text as_factor(double value)
{
    struct short_text out;
    snprintf(out.text, sizeof out.text, "%.4g", value);
    return out;
}

static struct short_text as_percent(double value)
{
    struct short_text out;
    snprintf(out.text, sizeof out.text, "%.0f%%", 100 * value);
    return out;
}

static double value_of(const struct outcome *outcome, size_t field)
{
    return *(const double *)((const char *)outcome + field);
}

/* 1, 2 or 5 times a power of ten, so that at most TICKS steps cover the span. */
static double round_step(double span)
{
    double power = pow(10, floor(log10(span / TICKS))), part = span / TICKS / power;
    return power * (part <= 1 ? 1 : part <= 2 ? 2 : part <= 5 ? 5 : 10);
}

/* The unit in which the labels of such values are written. */
static double unit_of(const struct chart *chart, double value)
{
    if (chart->label == summary_energy)
        return 3600;
    return chart->label != summary_duration || value < 120 ? 1 : value < 7200 ? 60 : value < 172800 ? 3600 : 86400;
}

static double x_of(const struct chart *chart, double gpus)
{
    return LEFT + (RIGHT - LEFT) * (gpus - chart->left) / (chart->right - chart->left);
}

static double y_of(const struct chart *chart, double value)
{
    return BOTTOM - (BOTTOM - TOP) * (value - chart->least) / (chart->top - chart->least);
}

static void put_axes(FILE *to, struct chart *chart, const struct sweep *sweep)
{
    double most = chart->level_name ? chart->level : chart->least;
    for (size_t i = 0; i < sweep->count; i++)
        most = fmax(most, fmin(value_of(&sweep->pools[i], chart->field), chart->ceiling));
    double span = most - chart->least > 1e-4 ? 1.08 * (most - chart->least) : 1;
    double unit = unit_of(chart, most), step = unit * round_step(span / unit);
    int steps = (int)ceil(span / step);
    chart->top = chart->least + steps * step;
    for (int i = 0; i <= steps; i++) {
        double value = chart->least + i * step, y = y_of(chart, value);
        fprintf(to, "<line x1=\"%d\" x2=\"%d\" y1=\"%.1f\" y2=\"%.1f\"/>", LEFT, RIGHT, y, y);
        fprintf(to, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n", LEFT - 6, y + 4,
                value == 0 ? "0" : chart->label(value).text);
    }
    unsigned first = sweep->pools[0].gpus, last = sweep->pools[sweep->count - 1].gpus;
    unsigned stride = (unsigned)fmax(round_step(fmax(last - first, 1) / 1.5), 1);
    chart->left = first - first % stride;
    chart->right = fmax(ceil((double)last / stride) * stride, chart->left + stride);
    for (unsigned gpus = (unsigned)chart->left; gpus <= chart->right; gpus += stride)
        fprintf(to, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%u</text>\n", x_of(chart, gpus), BOTTOM + 18,
                gpus);
    fprintf(to, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">GPUs in the pool</text>\n", (LEFT + RIGHT) / 2,
            HEIGHT - 4);
}

static void put_curve(FILE *to, const struct chart *chart, const struct sweep *sweep, size_t field, const char *class)
{
    fprintf(to, "<polyline class=\"%s\" points=\"", class);
    for (const struct outcome *pool = sweep->pools; pool < sweep->pools + sweep->count; pool++)
        fprintf(to, "%.1f,%.1f ", x_of(chart, pool->gpus), fmax(y_of(chart, value_of(pool, field)), -1e5));
    fputs("\"/>\n", to);
}

static void put_chart(FILE *to, struct chart chart, const struct sweep *sweep)
{
    fprintf(to, "<figure><figcaption><b>%s</b><span>%s</span></figcaption>\n", chart.title, chart.key);
    fprintf(to, "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s by the size of the pool\">\n", WIDTH, HEIGHT,
            chart.title);
    put_axes(to, &chart, sweep);
    if (chart.level_name) {
        double y = y_of(&chart, chart.level);
        fprintf(to, "<line class=\"level\" x1=\"%d\" x2=\"%d\" y1=\"%.1f\" y2=\"%.1f\"/>", LEFT, RIGHT, y, y);
        fprintf(to, "<text class=\"level\" x=\"%d\" y=\"%.1f\" text-anchor=\"%s\">%s</text>\n",
                chart.named_on_right ? RIGHT : LEFT + 4, y - 5, chart.named_on_right ? "end" : "start",
                chart.level_name);
    }
    if (chart.mean_field)
        put_curve(to, &chart, sweep, chart.mean_field, "mean");
    put_curve(to, &chart, sweep, chart.field, "main");
    for (const struct outcome *pool = sweep->pools; pool < sweep->pools + sweep->count; pool++) {
        double value = value_of(pool, chart.field);
        bool chosen = pool == sweep_choice(sweep);
        if (value <= chart.top)
            fprintf(to, "<circle%s cx=\"%.1f\" cy=\"%.1f\" r=\"%d\"><title>%u: %s</title></circle>\n",
                    chosen ? " class=\"choice\"" : "", x_of(&chart, pool->gpus), y_of(&chart, value), chosen ? 6 : 3,
                    pool->gpus, chart.label(value).text);
    }
    fputs("</svg></figure>\n", to);
}

#define FIELD(name) offsetof(struct outcome, name)

static void put_charts(FILE *to, const struct sweep *sweep)
{
    static const char both[] = "The 95th percentile, and dotted, the mean", today[] = "a GPU in every node";
    double best = sweep->pools[sweep->count - 1].slowdown.p95;
    /* The queue of a pool that cannot keep up would dwarf all others. */
    double second_wait = sweep->count > 2 ? sweep->pools[1].wait.p95 : 0;
    const struct chart charts[] = {
        {.title = "Slowdown",
         .key = both,
         .field = FIELD(slowdown.p95),
         .mean_field = FIELD(slowdown.mean),
         .label = as_factor,
         .least = 1,
         .ceiling = 1 + 4 * (fmax(sweep->bound, best) - 0.95),
         .level = sweep->bound,
         .level_name = "the bound",
         .named_on_right = true},
        {.title = "Energy",
         .key = "Of the GPUs alone",
         .field = FIELD(joules),
         .label = summary_energy,
         .ceiling = INFINITY,
         .level = sweep->baseline.joules,
         .level_name = today},
        {.title = "Waiting time",
         .key = both,
         .field = FIELD(wait.p95),
         .mean_field = FIELD(wait.mean),
         .label = summary_duration,
         .ceiling = second_wait > 0 ? 3 * second_wait : INFINITY},
        {.title = "Utilisation",
         .key = "The part of the GPUs' time in which they work",
         .field = FIELD(utilisation),
         .label = as_percent,
         .ceiling = 1 / 1.09,
         .level = sweep->baseline.utilisation,
         .level_name = today},
    };
    fputs("<div class=\"charts\">\n", to);
    for (size_t i = 0; i < sizeof charts / sizeof *charts; i++)
        put_chart(to, charts[i], sweep);
    fputs("</div>\n", to);
}

/* ---- Tables */

static void put_row(FILE *to, const struct summary *summary, const struct outcome *outcome)
{
    struct short_text cells[SUMMARY_COLUMNS];
    summary_row(summary, outcome, cells);
    fputs(outcome == sweep_choice(summary->sweep) ? "<tr class=\"choice\">" : "<tr>", to);
    for (size_t i = 0; i < summary->columns; i++)
        put_element(to, "td", cells[i].text);
    put_element(to, "td", summary_remark(summary, outcome));
    fputs("</tr>\n", to);
}

static void put_tables(FILE *to, const struct summary *summary)
{
    fputs("<h2>Figures</h2>\n<div class=\"wide\"><table class=\"figures\"><tr>", to);
    for (size_t i = 0; i < summary->columns; i++)
        put_element(to, "th", summary_headings[i]);
    fputs("<th></th></tr>\n", to);
    for (size_t i = 0; i < summary->sweep->count; i++)
        put_row(to, summary, &summary->sweep->pools[i]);
    put_row(to, summary, &summary->sweep->baseline);
    fputs("</table></div>\n<h2>Inputs</h2>\n<table><tr><th>input</th><th>source</th><th>value</th></tr>\n", to);
    for (const struct input *input = summary->inputs; input < summary->inputs + summary->input_count; input++) {
        fputs("<tr>", to);
        put_element(to, "td", input->name);
        put_element(to, "td", input->source);
        put_element(to, "td", input->value);
        fputs("</tr>\n", to);
    }
    fputs("</table>\n", to);
}

static void put_page(FILE *to, const struct summary *summary, char *const *files)
{
    fprintf(to, "%s<p class=\"verdict\">", head);
    put_text(to, summary->verdict);
    fputs("</p>\n<p class=\"note\"><b>" SUMMARY_CAVEAT "</b> ", to);
    put_text(to, summary->subject);
    fputs(" A job's slowdown is its wait and its run together, over its time alone.</p>\n", to);
    put_charts(to, summary->sweep);
    put_tables(to, summary);
    fputs("<p class=\"note\">Made by yonder plan " YONDER_VERSION " from", to);
    for (; *files; files++) {
        fputc(' ', to);
        put_element(to, "code", *files);
    }
    fputs(".</p>\n</body></html>\n", to);
}

static bool holds_page(FILE *file)
{
    char start[sizeof OPENING - 1];
    return fread(start, sizeof start, 1, file) == 1 && memcmp(start, OPENING, sizeof start) == 0;
}

static const struct output_kind page_file = {"--html", "a page from yonder plan", holds_page};

int page_check_file(const char *path)
{
    return output_check(&page_file, path);
}

int page_write(const char *path, const struct summary *summary, char *const *files)
{
    char *text = NULL;
    size_t size;
    FILE *page = open_memstream(&text, &size);
    if (page)
        put_page(page, summary, files);
    struct output file;
    int status = -ENOMEM;
    if (!page || fclose(page) != 0)
        log_error("there is no memory left to write the page.");
    else if ((status = output_open(&file, &page_file, path)) == 0)
        status = output_finish(&file, text, size);
    free(text);
    return status;
}
