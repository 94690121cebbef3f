#include "client/bskctl/print.h"

#include <stdio.h>
#include <string.h>

enum { MOST_COLUMNS = 16 };

struct text {
    char chars[272];
};

static const json_t *look_up(const json_t *row, const char *key) {
    for (const char *dot; (dot = strchr(key, '.')); key = dot + 1)
        row = json_object_getn(row, key, (size_t)(dot - key));
    return json_object_get(row, key);
}

static void format_bytes(double bytes, struct text *text) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit < 4; unit++)
        bytes /= 1024;
    snprintf(text->chars, sizeof text->chars, "%.*f %s", unit > 0, bytes, units[unit]);
}

static struct text format(const struct column *column, const json_t *row) {
    const json_t *value = look_up(row, column->key);
    double number = json_number_value(value);
    struct text text = {"-"};
    if (json_is_string(value))
        snprintf(text.chars, sizeof text.chars, "%s", json_string_value(value));
    else if (json_is_boolean(value))
        snprintf(text.chars, sizeof text.chars, "%s", json_is_true(value) ? "yes" : "no");
    else if (!json_is_number(value))
        return text;
    else if (column->cell == CELL_BYTES)
        format_bytes(number, &text);
    else if (column->cell == CELL_PERCENT)
        snprintf(text.chars, sizeof text.chars, "%.1f%%", 100 * number);
    else
        snprintf(text.chars, sizeof text.chars, "%.*f",
                 column->cell == CELL_HUNDREDTHS ? 2 : column->cell == CELL_TENTHS, number);
    return text;
}

/* In characters of UTF-8. */
static int width_of(const char *text) {
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xC0) != 0x80;
    return width;
}

static void print_cell(const struct column *column, const char *text, int width) {
    int padding = width - width_of(text);
    bool last = !column[1].heading;
    if (column->cell == CELL_TEXT)
        printf("%s%*s", text, last ? 0 : padding, "");
    else
        printf("%*s%s", padding, "", text);
    fputs(last ? "\n" : "  ", stdout);
}

void print_table(const struct column *columns, const json_t *rows) {
    int widths[MOST_COLUMNS];
    size_t count = 0;
    for (; count < MOST_COLUMNS && columns[count].heading; count++) {
        widths[count] = width_of(columns[count].heading);
        for (size_t r = 0; r < json_array_size(rows); r++) {
            int width = width_of(format(&columns[count], json_array_get(rows, r)).chars);
            widths[count] = width > widths[count] ? width : widths[count];
        }
    }
    for (size_t c = 0; c < count; c++)
        print_cell(&columns[c], columns[c].heading, widths[c]);
    for (size_t r = 0; r < json_array_size(rows); r++)
        for (size_t c = 0; c < count; c++)
            print_cell(&columns[c], format(&columns[c], json_array_get(rows, r)).chars, widths[c]);
}

void print_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(10));
    putchar('\n');
}

void print_list(bool json, const char *key, const struct column *columns, json_t *rows) {
    json_t *answer = json_pack("{so}", key, rows);
    if (json)
        print_json(answer);
    else
        print_table(columns, rows);
    json_decref(answer);
}

void print_failure(const char *text) {
    fputs("bskctl: ", stderr);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool c1_control = c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0;
        c += c1_control;
        fprintf(stderr, c1_control || *c < ' ' || *c == 0x7F ? "\\x%02x" : "%c", *c);
    }
    fputc('\n', stderr);
}
