#include "kernels/common/tensor_map.h"

#include "kernels/common/gpu.h"

#include <cudaTypedefs.h>
#include <pthread.h>

static PFN_cuTensorMapEncodeTiled_v12000 encode;

static void find_encode(void) {
    encode = (PFN_cuTensorMapEncodeTiled_v12000)gpu_driver_function("cuTensorMapEncodeTiled");
}

bool tensor_map_init(struct tensor_map *map, const struct matrix *matrix, int64_t batch,
                     int64_t rows, int64_t cols, struct box box, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_encode);
    if (!encode)
        return fail(error, BSK_SYSTEM, "the NVIDIA driver lacks cuTensorMapEncodeTiled");

    map->transposed = matrix_is_transposed(matrix);
    map->repeats = matrix->batch_stride == 0;
    const cuuint64_t lengths[] = {(cuuint64_t)(map->transposed ? rows : cols),
                                  (cuuint64_t)(map->transposed ? cols : rows),
                                  map->repeats ? 1 : (cuuint64_t)batch};
    const cuuint32_t size = dtype_is_half(matrix->dtype) ? 2 : 1;
    const cuuint64_t line_bytes = size * (cuuint64_t)matrix_line_stride(matrix);
    const cuuint64_t strides[] = {
        line_bytes, map->repeats ? line_bytes : size * (cuuint64_t)matrix->batch_stride};
    const cuuint32_t sides[] = {128 / size, (cuuint32_t)box.lines, 1};
    const cuuint32_t every_element[] = {1, 1, 1};
    /* Wider fetches pay only if what they bring is wanted, not if they straddle two lines. */
    CUtensorMapL2promotion promotion = line_bytes % 256 && !box.with_neighbours
                                           ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
                                           : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
    CUresult result = encode(
        &map->map, size == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 3,
        matrix->data, lengths, strides, sides, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ||
           fail(error, BSK_SYSTEM, "the driver refused a tensor map (error %d)", (int)result);
}
