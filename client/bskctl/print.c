#include "client/bskctl/print.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

static const json_t *look_up(const json_t *row, const char *key) {
    for (const char *dot; (dot = strchr(key, '.')); key = dot + 1)
        row = json_object_getn(row, key, (size_t)(dot - key));
    return json_object_get(row, key);
}

struct byte_unit byte_unit_for(double bytes) {
    static const struct byte_unit units[] = {
        {"TiB", 0x1p40, 1}, {"GiB", 0x1p30, 1}, {"MiB", 0x1p20, 1}, {"KiB", 0x1p10, 1}, {"B", 1}};
    const struct byte_unit *unit = units;
    while (unit->bytes > 1 && bytes < unit->bytes)
        unit++;
    return *unit;
}

struct figure format_bytes(double bytes) {
    struct byte_unit unit = byte_unit_for(bytes);
    struct figure figure;
    snprintf(figure.chars, sizeof figure.chars, "%.*f %s", unit.decimals, bytes / unit.bytes,
             unit.name);
    return figure;
}

/* With no row, the heading. A number is written into `figure`. */
static const char *cell_text(const struct column *column, const json_t *row,
                             struct figure *figure) {
    if (!row)
        return column->heading;
    const json_t *value = look_up(row, column->key);
    double number = json_number_value(value);
    if (json_is_string(value))
        return json_string_value(value);
    if (json_is_boolean(value))
        return json_is_true(value) ? "yes" : "no";
    if (!json_is_number(value))
        return "-";
    if (column->cell == CELL_GROUP_SIZE && number < 0)
        return "row";
    if (column->cell == CELL_BYTES)
        *figure = format_bytes(number);
    else if (column->cell == CELL_PERCENT)
        snprintf(figure->chars, sizeof figure->chars, "%.1f%%", 100 * number);
    else
        snprintf(figure->chars, sizeof figure->chars, "%.*f",
                 column->cell == CELL_HUNDREDTHS ? 2 : column->cell == CELL_TENTHS, number);
    return figure->chars;
}

/* On a terminal, where a character of UTF-8 takes from none to two places. */
static int width_of(const char *text) {
    static locale_t utf8;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t previous = uselocale(utf8);
    int width = 0;
    for (; *text; text++) {
        wchar_t character = L'?';
        if ((*text & 0xC0) == 0x80)
            continue;
        mbrtowc(&character, text, strlen(text), &(mbstate_t){0});
        width += wcwidth(character) < 0 ? 1 : wcwidth(character);
    }
    uselocale(previous);
    return width;
}

static int column_width(const struct column *column, const json_t *rows) {
    int widest = width_of(column->heading);
    for (size_t r = 0; r < json_array_size(rows); r++) {
        int width = width_of(cell_text(column, json_array_get(rows, r), &(struct figure){0}));
        widest = width > widest ? width : widest;
    }
    return widest;
}

static bool is_shown(const struct column *column, const json_t *rows) {
    for (size_t r = 0; r < json_array_size(rows); r++) {
        const json_t *value = look_up(json_array_get(rows, r), column->key);
        if (json_is_string(value) || json_is_true(value) || json_number_value(value) != 0)
            return true;
    }
    return !column->optional;
}

/* With no row, the headings. `layout` has the index and width of each column that is shown. */
static void print_line(const struct column *columns, const json_t *layout, const json_t *row) {
    size_t i;
    const json_t *place;
    json_array_foreach (layout, i, place) {
        const struct column *column = &columns[(int)json_number(place, "index")];
        struct figure figure;
        const char *text = cell_text(column, row, &figure);
        int padding = (int)json_number(place, "width") - width_of(text);
        bool last = i + 1 == json_array_size(layout);
        if (column->cell == CELL_TEXT)
            printf("%s%*s", text, last ? 0 : padding, "");
        else
            printf("%*s%s", padding, "", text);
        fputs(last ? "\n" : "  ", stdout);
    }
}

void print_table(const struct column *columns, const json_t *rows) {
    json_t *layout = json_array();
    for (int c = 0; columns[c].heading; c++)
        if (is_shown(&columns[c], rows))
            json_array_append_new(
                layout, json_pack("{si si}", "index", c, "width", column_width(&columns[c], rows)));
    print_line(columns, layout, NULL);
    for (size_t r = 0; r < json_array_size(rows); r++)
        print_line(columns, layout, json_array_get(rows, r));
    json_decref(layout);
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

void print_note(const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool c1_control = c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0;
        c += c1_control;
        fprintf(stderr, c1_control || *c < ' ' || *c == 0x7F ? "\\x%02x" : "%c", *c);
    }
    fputc('\n', stderr);
}

void print_failure(const char *text) {
    print_note("bskctl: %s", text);
}
