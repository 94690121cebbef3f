add_library(bsk_base STATIC arena.c error.c growable.c memfd.c table.c tensor.c uuid.c)
