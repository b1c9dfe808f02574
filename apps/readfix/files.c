#include "files.h"

#include "batch.h"
#include "mates.h"
#include "team.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

/* A file that does not exist yet is known by its folder and its name. */
static bool is_same_file(const char *first, const char *second)
{
    struct stat a, b;
    if (stat(first, &a) == 0 && stat(second, &b) == 0)
        return a.st_dev == b.st_dev && a.st_ino == b.st_ino && !S_ISCHR(a.st_mode);
    char copies[4][PATH_MAX];
    for (int i = 0; i < 4; i++)
        (void)snprintf(copies[i], PATH_MAX, "%s", i % 2 ? second : first);
    return strcmp(basename(copies[0]), basename(copies[1])) == 0 && stat(dirname(copies[2]), &a) == 0 &&
           stat(dirname(copies[3]), &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot + 1, extension) == 0;
}

bool files_wants_gzip(const char *path)
{
    return has_extension(path, "gz") || has_extension(path, "gzip");
}

static void check_extension(const char *path)
{
    static const char *const formats[] = {"bz2", "xz", "zst", "lz4", "zip", "bgz", "sam", "bam", "cram"};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (has_extension(path, formats[i]))
            fail("cannot write %s: readfix writes FASTQ or FASTA, plain or as .gz, and not .%s. Give -o - and pipe "
                 "that into another program.",
                 path, formats[i]);
}

/* The first lines of a plain or gzipped file, with their line ends. Those that it lacks are empty. */
struct opening {
    char lines[4][MAX_NAME_BYTES + 1];
    bool readable;
};

static void read_opening(const char *path, struct opening *out)
{
    *out = (struct opening){0};
    gzFile file = gzopen(path, "rb");
    if (!file)
        return;
    for (int i = 0; i < 4 && gzgets(file, out->lines[i], sizeof *out->lines); i++)
        continue;
    int error;
    gzerror(file, &error);
    out->readable = error == Z_OK && (*out->lines[0] || gztell(file) == 0);
    gzclose(file);
}

/* readfix wraps nothing and repeats no name after the +, so a genome, for one, does not pass for its output. */
static bool could_be_output(const struct opening *file)
{
    const char *name = file->lines[0], *third = file->lines[2];
    size_t length = strlen(file->lines[1]);
    if (!file->readable || !*name)
        return file->readable;
    if (length == 0 || length > MAX_READ_BASES + 1)
        return false;
    if (*name == '>')
        return !*third || *third == '>';
    return *name == '@' && strcmp(third, "+\n") == 0 && strlen(file->lines[3]) == length;
}

/* As after `readfix -o reads_1.fq reads_2.fq`, where the output's name was forgotten. */
static bool holds_mates_of(const struct opening *file, const char *input)
{
    struct opening reads;
    read_opening(input, &reads);
    const char *a = file->lines[0], *b = reads.lines[0];
    if (!*a || !*b)
        return false;
    /* The name lines of mates differ in one digit, as in /1 and /2, or in the comments 1:N:0 and 2:N:0. */
    size_t differences = 0;
    for (size_t i = 1; a[i] && b[i] && !strchr("\r\n", a[i]); i++)
        differences += a[i] != b[i];
    return differences == 1 && (mates_compare(a, b) == MATES || mates_compare(b, a) == MATES);
}

static void check_output(const char *path, const char *input)
{
    struct stat status;
    check_extension(path);
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0 || stat(path, &status) != 0 ||
        !(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)))
        return;
    struct opening file;
    read_opening(path, &file);
    if (S_ISBLK(status.st_mode) || !could_be_output(&file))
        fail("%s exists and is not an output of readfix, so it is not overwritten. Choose another name, or remove it.",
             path);
    if (holds_mates_of(&file, input))
        fail("%s holds the mates of %s, so it is not overwritten. Choose another name, or remove it.", path, input);
}

void files_check(const struct options *options)
{
    const char *paths[3 * MAX_FILES];
    unsigned count = 0;
    for (unsigned i = 0; i < options->file_count; i++) {
        const char *input = options->inputs[i];
        struct stat status = {0};
        if (strcmp(input, "-") != 0 && stat(input, &status) != 0)
            fail("cannot read %s: %s", input, strerror(errno));
        if (!S_ISREG(status.st_mode))
            fail("%s is not a regular file. The reads are read twice, so they cannot come from a pipe.", input);
        paths[count++] = input;
        paths[count++] = options->outputs[i];
        if (options->asides[i])
            paths[count++] = options->asides[i];
    }
    for (unsigned i = 0; i < count; i++)
        for (unsigned j = 0; j < i; j++)
            if (is_same_file(paths[i], paths[j]))
                fail("%s and %s are the same file. Give each input and output its own.", paths[j], paths[i]);
    for (unsigned i = 0; i < options->file_count; i++) {
        check_output(options->outputs[i], options->inputs[i]);
        if (options->asides[i])
            check_output(options->asides[i], options->inputs[i]);
    }
}
