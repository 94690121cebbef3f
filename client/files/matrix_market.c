#include "client/files/matrix_market.h"

#include "client/files/input.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

enum { LONGEST_LINE = 1024, MOST_WORDS = 5 };

struct reader {
    FILE *file;
    int64_t number; /* of the line */
    char line[LONGEST_LINE + 1];
    const char *words[MOST_WORDS];
    int word_count; /* it may be more than that */
};

struct header {
    enum { COORDINATE, ARRAY } format;
    bool pattern;
    enum { GENERAL, SYMMETRIC, SKEW } symmetry;
    int64_t rows, cols, entries;
};

struct entry {
    int32_t row, col;
    double value;
};

/* ---- Lines and words ---- */

/* A line ends with LF, CR or both. Only a comment may be too long to keep. */
static bool read_line(struct reader *reader, bool *found, struct error *error) {
    size_t length = 0;
    int c = getc_unlocked(reader->file);
    *found = c != EOF;
    reader->number += *found;
    for (; c != EOF && c != '\n' && c != '\r'; c = getc_unlocked(reader->file)) {
        if (!c)
            return fail(error, BSK_INVALID, "it is not UTF-8 text; unpack it, or save it as UTF-8");
        if (length == LONGEST_LINE && reader->line[0] != '%')
            return fail(error, BSK_LIMIT, "it is longer than %d characters", LONGEST_LINE);
        if (length < LONGEST_LINE && (length || !isspace(c)))
            reader->line[length++] = (char)c;
    }
    reader->line[length] = '\0';
    int after = c == '\r' ? getc_unlocked(reader->file) : '\n';
    if (after != '\n')
        ungetc(after, reader->file);
    return !ferror(reader->file) || fail_errno(error, "cannot read it");
}

/* Finds the next line that is neither blank nor, if `comments`, a comment. At the end it has no
 * words. */
static bool read_words(struct reader *reader, bool comments, struct error *error) {
    reader->word_count = 0;
    for (bool found = true; found && !reader->word_count;) {
        if (!read_line(reader, &found, error))
            return false;
        char *rest = reader->line;
        if (reader->number == 1)
            rest += byte_order_mark_length(rest);
        if (comments && *rest == '%')
            continue;
        for (char *word; (word = strtok_r(rest, " \t\f\v", &rest)); reader->word_count++)
            if (reader->word_count < MOST_WORDS)
                reader->words[reader->word_count] = word;
    }
    return true;
}

static bool expect_words(const struct reader *reader, int count, const char *what,
                         struct error *error) {
    return reader->word_count == count ||
           fail(error, BSK_INVALID, "it has %d fields, but should have %s", reader->word_count,
                what);
}

static bool parse_count(const char *word, const char *what, int64_t least, int64_t most,
                        int64_t *count, struct error *error) {
    char *end;
    *count = strtoll(word, &end, 10);
    return (!*end && *count >= least && *count <= most) ||
           fail(error, BSK_INVALID,
                "%s is \"%.40s\", but must be a whole number from %" PRId64 " to %" PRId64, what,
                word, least, most);
}

static bool parse_value(const char *word, double *value, struct error *error) {
    char *end;
    errno = 0;
    *value = strtod(word, &end);
    if (*end)
        return fail(error, BSK_INVALID, "\"%.40s\" is not a number such as -1.25e3", word);
    if (errno == ERANGE && *value == 0)
        *value = copysign(DBL_TRUE_MIN, *value); /* so that its loss is counted */
    return !(errno == ERANGE && isinf(*value)) ||
           fail(error, BSK_INVALID, "%.40s is too large for any type", word);
}

/* `choices` ends with NULL. */
static bool parse_choice(const char *word, const char *const *choices, const char *offered,
                         int *choice, struct error *error) {
    for (*choice = 0; choices[*choice]; ++*choice)
        if (!strcasecmp(word, choices[*choice]))
            return true;
    return fail(error, BSK_UNSUPPORTED, "\"%.40s\" is not supported; only %s", word, offered);
}

/* ---- The header ---- */

static bool read_banner(struct reader *reader, struct header *header, struct error *error) {
    static const char *const objects[] = {"matrix", NULL};
    static const char *const formats[] = {"coordinate", "array", NULL};
    static const char *const fields[] = {"pattern",          "real", "double", "integer",
                                         "unsigned-integer", NULL};
    static const char *const symmetries[] = {"general", "symmetric", "skew-symmetric", NULL};
    const char *const *words = reader->words;
    int object;
    int format;
    int field;
    int symmetry;
    if (!read_words(reader, false, error))
        return false;
    if (!reader->word_count || strcasecmp(words[0], "%%MatrixMarket") != 0)
        return fail(error, BSK_INVALID,
                    "this is neither safetensors nor Matrix Market, which starts with "
                    "%%%%MatrixMarket; it %s%.40s",
                    reader->word_count ? "starts with " : "is empty",
                    reader->word_count ? words[0] : "");
    if (!expect_words(reader, 5, "5, as in \"%%MatrixMarket matrix coordinate real general\"",
                      error) ||
        !parse_choice(words[1], objects, "matrix is", &object, error) ||
        !parse_choice(words[2], formats, "coordinate and array are", &format, error) ||
        !parse_choice(words[3], fields, "real, double, integer, unsigned-integer and pattern are",
                      &field, error) ||
        !parse_choice(words[4], symmetries, "general, symmetric and skew-symmetric are", &symmetry,
                      error))
        return false;
    *header = (struct header){format ? ARRAY : COORDINATE, field == 0,
                              symmetry == 2 ? SKEW
                              : symmetry    ? SYMMETRIC
                                            : GENERAL};
    return !(format && header->pattern) || fail(error, BSK_INVALID, "an array cannot be a pattern");
}

static bool read_size(struct reader *reader, int64_t bytes, struct header *header,
                      struct error *error) {
    bool array = header->format == ARRAY;
    if (!read_words(reader, true, error) ||
        !expect_words(reader, array ? 2 : 3,
                      array ? "the rows and columns" : "the rows, columns and entries", error) ||
        !parse_count(reader->words[0], "the number of rows", 0, GEMM_MAX_LENGTH, &header->rows,
                     error) ||
        !parse_count(reader->words[1], "the number of columns", 0, GEMM_MAX_LENGTH, &header->cols,
                     error) ||
        (!array && !parse_count(reader->words[2], "the number of entries", 0, INT64_MAX,
                                &header->entries, error)))
        return false;
    if (header->symmetry != GENERAL && header->rows != header->cols)
        return fail(error, BSK_INVALID,
                    "a symmetric matrix must be square, not %" PRId64 "x%" PRId64, header->rows,
                    header->cols);
    if (array)
        header->entries =
            header->symmetry == GENERAL
                ? header->rows * header->cols
                : header->rows * (header->rows + (header->symmetry == SKEW ? -1 : 1)) / 2;
    return header->entries <= bytes / 2 ||
           fail(error, BSK_INVALID,
                "it claims %" PRId64 " entries, which %" PRId64 " bytes cannot hold",
                header->entries, bytes);
}

/* ---- The entries ---- */

static bool read_entry(struct reader *reader, const struct header *header, int64_t done,
                       struct entry *entry, struct error *error) {
    int64_t row;
    int64_t col;
    if (!read_words(reader, true, error))
        return false;
    if (!reader->word_count)
        return fail(error, BSK_INVALID,
                    "the file ends after %" PRId64 " of its %" PRId64 " entries", done,
                    header->entries);
    if (header->format == ARRAY)
        return expect_words(reader, 1, "one value", error) &&
               parse_value(reader->words[0], &entry->value, error);
    if (!expect_words(reader, header->pattern ? 2 : 3,
                      header->pattern ? "a row and a column" : "a row, a column and a value",
                      error) ||
        !parse_count(reader->words[0], "the row", 1, header->rows, &row, error) ||
        !parse_count(reader->words[1], "the column", 1, header->cols, &col, error))
        return false;
    *entry = (struct entry){(int32_t)row - 1, (int32_t)col - 1, 1};
    return (header->pattern || parse_value(reader->words[2], &entry->value, error)) &&
           (header->symmetry != SKEW || row != col || entry->value == 0 ||
            fail(error, BSK_INVALID, "a skew-symmetric matrix has only zeros on its diagonal"));
}

/* False if it has none. */
static bool find_mirror_image(const struct header *header, struct entry entry,
                              struct entry *image) {
    *image =
        (struct entry){entry.col, entry.row, header->symmetry == SKEW ? -entry.value : entry.value};
    return header->symmetry != GENERAL && entry.row != entry.col;
}

/* An array runs down its columns, and if it is symmetric from the diagonal. */
static bool read_array(struct reader *reader, const struct header *header, const bsk_tensor *values,
                       struct rounding *rounding, struct error *error) {
    struct entry entry = {header->symmetry == SKEW};
    struct entry image;
    for (int64_t done = 0; done < header->entries; done++) {
        if (!read_entry(reader, header, done, &entry, error) ||
            !array_set_rounded(values, entry.row * header->cols + entry.col, entry.value, rounding,
                               error) ||
            (find_mirror_image(header, entry, &image) &&
             !array_set_rounded(values, image.row * header->cols + image.col, image.value, rounding,
                                error)))
            return false;
        if (++entry.row == header->rows) {
            entry.col++;
            entry.row = header->symmetry == GENERAL ? 0 : entry.col + (header->symmetry == SKEW);
        }
    }
    return true;
}

/* Each value is tried in `trial`, so that one that is too large is named with its line. */
static bool read_entries(struct reader *reader, const struct header *header,
                         const bsk_tensor *trial, struct entry *entries, int64_t *count,
                         struct error *error) {
    for (int64_t done = 0; done < header->entries; done++) {
        struct entry *entry = &entries[(*count)++];
        if (!read_entry(reader, header, done, entry, error) ||
            !array_set_checked(trial, 0, entry->value, error))
            return false;
        *count += find_mirror_image(header, *entry, entry + 1);
    }
    return true;
}

static int in_row_order(const void *left, const void *right) {
    const struct entry *a = left;
    const struct entry *b = right;
    return a->row != b->row ? a->row - b->row : a->col - b->col;
}

/* Repeated entries add up before they are rounded. Zeros are left out. */
static bool make_rows(struct entry *entries, int64_t count, bsk_dtype dtype, bsk_weight_spec *spec,
                      struct error *error) {
    qsort(entries, (size_t)count, sizeof *entries, in_row_order);
    if (!array_create(BSK_I64, 1, &(int64_t){spec->rows + 1}, &spec->row_offsets, error) ||
        !array_create(BSK_I64, 1, &count, &spec->columns, error) ||
        !array_create(dtype, 1, &count, &spec->values, error))
        return false;
    int64_t *offsets = spec->row_offsets.data;
    int64_t kept = 0;
    struct rounding rounding = {0};
    for (const struct entry *entry = entries; entry < entries + count;) {
        struct entry sum = *entry++;
        while (entry < entries + count && !in_row_order(&sum, entry))
            sum.value += entry++->value;
        if (sum.value == 0)
            continue;
        if (!array_set_rounded(&spec->values, kept, sum.value, &rounding, error))
            return fail_within(error, "the sum of the entries at row %d, column %d", sum.row + 1,
                               sum.col + 1);
        array_set(&spec->columns, kept++, sum.col);
        offsets[sum.row + 1]++;
    }
    for (int64_t row = 0; row < spec->rows; row++)
        offsets[row + 1] += offsets[row];
    spec->columns.shape[0] = spec->values.shape[0] = kept;
    return rounding_check(&rounding, dtype, error);
}

static bool read_end(struct reader *reader, const struct header *header, struct error *error) {
    return read_words(reader, true, error) &&
           (!reader->word_count ||
            fail(error, BSK_INVALID,
                 "there is more after the %" PRId64 " entries that the header gives",
                 header->entries));
}

static bool fail_at(const struct reader *reader, struct error *error) {
    return fail_within(error, "line %" PRId64, max64(reader->number, 1));
}

static bool read_coordinates(struct reader *reader, const struct header *header, bsk_dtype dtype,
                             bsk_weight_spec *spec, struct error *error) {
    struct entry *entries = calloc(
        (size_t)header->entries * (header->symmetry == GENERAL ? 1 : 2) + 1, sizeof *entries);
    bsk_tensor trial = bsk_vector(&(uint16_t){0}, dtype, 1);
    int64_t count = 0;
    if (!entries)
        return fail_no_memory(error);
    *spec =
        bsk_bsr_spec(header->rows, header->cols, spec->row_offsets, spec->columns, spec->values);
    bool ok = read_entries(reader, header, &trial, entries, &count, error) &&
                      read_end(reader, header, error)
                  ? make_rows(entries, count, dtype, spec, error)
                  : fail_at(reader, error);
    free(entries);
    return ok;
}

bool matrix_market_read(FILE *file, int64_t bytes, bsk_dtype dtype, bsk_weight_spec *spec,
                        struct error *error) {
    struct reader reader = {file};
    struct header header;
    struct rounding rounding = {0};
    *spec = bsk_dense_spec((bsk_tensor){0});
    if (!read_banner(&reader, &header, error) || !read_size(&reader, bytes, &header, error))
        return fail_at(&reader, error);
    if (header.format == COORDINATE)
        return read_coordinates(&reader, &header, dtype, spec, error);
    return array_create(dtype, 2, (int64_t[]){header.rows, header.cols}, &spec->values, error) &&
           ((read_array(&reader, &header, &spec->values, &rounding, error) &&
             read_end(&reader, &header, error)) ||
            fail_at(&reader, error)) &&
           rounding_check(&rounding, dtype, error);
}
