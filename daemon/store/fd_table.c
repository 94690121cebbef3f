#include "daemon/store/fd_table.h"

#include <stdlib.h>
#include <unistd.h>

bool fd_table_add(struct table *table, uint64_t key, int fd, struct error *error) {
    int *entry = malloc(sizeof *entry);
    if (!(entry ? table_insert(table, key, entry, error) : fail_no_memory(error))) {
        free(entry);
        close(fd);
        return false;
    }
    *entry = fd;
    return true;
}

void fd_table_free(struct table *table) {
    for (size_t i = 0; i < table->count; i++)
        close(*(int *)table->entries[i].value);
    table_free_with_values(table);
}
