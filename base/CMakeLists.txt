add_library(bsk_base STATIC arena.c error.c memfd.c table.c tensor.c)
