/* Every command builds its output as JSON, then prints that or a table of it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum cell {
    CELL_TEXT,
    CELL_COUNT,
    CELL_BYTES,
    CELL_TENTHS,
    CELL_HUNDREDTHS,
    CELL_PERCENT,
    CELL_GROUP_SIZE
};

struct column {
    const char *heading;
    const char *key; /* in each row's object; "a.b" looks inside a */
    enum cell cell;
    bool optional; /* it is left out unless some row has text, true or a number other than 0 */
};

struct figure {
    char chars[32];
};

struct byte_unit {
    const char *name;
    double bytes;
    int decimals;
};

/* The largest of B, KiB, MiB and so on that this amount fills. */
struct byte_unit byte_unit_for(double bytes);

/* As in "14.9 GiB". */
struct figure format_bytes(double bytes);

/* `columns` ends with one that has no heading. A value that a row lacks is a dash. */
void print_table(const struct column *columns, const json_t *rows);
void print_json(const json_t *value);

/* As a table, or as a JSON object with the rows under `key`. Takes `rows`. */
void print_list(bool json, const char *key, const struct column *columns, json_t *rows);

/* A line on standard error. It may quote a file, so what a terminal would obey is escaped. */
__attribute__((format(printf, 1, 2))) void print_note(const char *format, ...);

/* The same, after the program's name. */
void print_failure(const char *text);

static inline const char *json_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static inline double json_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}
