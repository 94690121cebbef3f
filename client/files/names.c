#include "client/files/names.h"

#include <fnmatch.h>
#include <stdio.h>

enum { LONGEST_PATTERN = 63 };

struct tensor_name module_of(const char *name) {
    struct tensor_name module;
    const char *dot = strrchr(name, '.');
    snprintf(module.text, sizeof module.text, "%.*s", dot ? (int)(dot - name) : 0, name);
    return module;
}

struct tensor_name dotted(const char *prefix, const char *suffix) {
    struct tensor_name name;
    bool has_dot = *prefix && *suffix && *suffix != '_';
    snprintf(name.text, sizeof name.text, "%s%s%s", prefix, has_dot ? "." : "", suffix);
    return name;
}

bool matches_any(const char *patterns, const char *text) {
    while (*patterns) {
        char pattern[LONGEST_PATTERN + 1];
        size_t length = strcspn(patterns, " ");
        snprintf(pattern, sizeof pattern, "%.*s", (int)length, patterns);
        if (!fnmatch(pattern, text, FNM_CASEFOLD))
            return true;
        patterns += length + (patterns[length] == ' ');
    }
    return false;
}

bool tail_matches_any(const char *patterns, const char *name) {
    while (!matches_any(patterns, name)) {
        const char *dot = strchr(name, '.');
        if (!dot)
            return false;
        name = dot + 1;
    }
    return true;
}
