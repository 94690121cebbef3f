/* Tensors' names: the path of a module and then a parameter, joined by dots. */
#pragma once

#include <stdbool.h>
#include <string.h>

enum { LONGEST_TENSOR_NAME = 1024 };

/* One that had to be cut short is still too long to be any tensor's. */
struct tensor_name {
    char text[LONGEST_TENSOR_NAME + 2];
};

static inline const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* All but the last part. */
struct tensor_name module_of(const char *name);

/* With a dot between them, unless one is empty or the suffix starts with an underscore. */
struct tensor_name dotted(const char *prefix, const char *suffix);

/* True if `text` matches one of some shell patterns, which have a space between each two. */
bool matches_any(const char *patterns, const char *text);

/* Likewise, for the name or any tail of its parts: "b.c" and "c" match "a.b.c". */
bool tail_matches_any(const char *patterns, const char *name);
