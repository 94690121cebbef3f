#include "client/lib/kernels_library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

/* The major versions of the shared CUDA runtimes in this process. */
struct runtimes {
    bool has_ours;
    long other; /* or 0 */
};

static int note_runtime(struct dl_phdr_info *object, size_t size, void *found) {
    static const char prefix[] = "/libcudart.so.";
    struct runtimes *runtimes = found;
    const char *name = strstr(object->dlpi_name, prefix);
    long major = name ? strtol(name + strlen(prefix), NULL, 10) : 0;
    (void)size;
    if (major == BSK_CUDA_MAJOR)
        runtimes->has_ours = true;
    else if (major)
        runtimes->other = major;
    return 0;
}

/*
 * The loader gives the kernels the runtime and the cuBLAS that the process already has, if their
 * major version is the right one. Otherwise it would load a second copy of each.
 */
static bool check_runtime(struct error *error) {
    struct runtimes runtimes = {0};
    if (BSK_CUDA_MAJOR)
        dl_iterate_phdr(note_runtime, &runtimes);
    return runtimes.has_ours || !runtimes.other ||
           fail(error, BSK_UNSUPPORTED,
                "direct mode cannot run: bsk was built with CUDA %d, but this process uses CUDA "
                "%ld; build bsk with CUDA %ld, or use a PyTorch or a program built for CUDA %d",
                BSK_CUDA_MAJOR, runtimes.other, runtimes.other, BSK_CUDA_MAJOR);
}

/* The RUNPATHs of libbsk and bskctl have the folder where it is installed. */
bool kernels_library_load(const struct direct_library **library, struct error *error) {
    if (!check_runtime(error))
        return false;
    void *handle = dlopen(DIRECT_LIBRARY_FILE, RTLD_NOW);
    *library = handle ? dlsym(handle, DIRECT_LIBRARY_SYMBOL) : NULL;
    return *library || fail(error, BSK_UNSUPPORTED,
                            "direct mode cannot load the kernels' library; install bsk " BSK_VERSION
                            " and the CUDA libraries that it needs, or set LD_LIBRARY_PATH: %s",
                            dlerror());
}
