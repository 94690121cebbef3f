add_library(bsk_base STATIC arena.c error.c table.c tensor.c)
