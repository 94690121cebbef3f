/* Finds and loads the kernels' library, which direct mode needs. */
#pragma once

#include "kernels/direct/library.h"

/* Fails with BSK_UNSUPPORTED. The library is never unloaded. */
bool kernels_library_load(const struct direct_library **library, struct error *error);
