/* The checksums pin the layout: see LAYOUT_VERSION. A case's seed is its place in the table. */
#include "tests/support/packing.h"
#include "verify/random.h"

const struct packing_case packing_cases[] = {
    {"F16", 0x76AB5E2F697F2FE7, 1, 128, 256, BSK_F16, .outcome = "dense"},
    {"ragged BF16", 0x875CE0D2ED709183, 3, 37, 83, BSK_BF16, .outcome = "dense"},
    {"rows of half a run", 0x486522F757BAA9B1, 2, 700, 5, BSK_BF16, .outcome = "dense"},
    {"rows longer than a part", 0x9E599B089B8F3E91, 1, 3, 20008, BSK_F16, .outcome = "dense"},
    {"transposed", 0x3EF5824E34CAD174, 2, 70, 100, BSK_BF16, .order = TRANSPOSED,
     .outcome = "dense"},
    {"padded", 0x164CFA9C92F7071C, 2, 70, 100, BSK_F16, .order = PADDED, .outcome = "dense"},
    {"more than one piece", 0x5AD4AB58CAB75C82, 1, 1100, 2000, BSK_BF16, .outcome = "dense"},
    {"NaNs are kept", 0x11E7C612996E02FC, 1, 40, 64, BSK_BF16, .flaw = FLAW_NOT_FINITE,
     .outcome = "dense"},
    {"no rows", 0x6D9753ADA48C2609, 2, 0, 64, BSK_BF16, BSK_E4M3, .outcome = "dense"},
    {"no columns", 0xD7FBC73BA79D55F8, 2, 5, 0, BSK_BF16, BSK_NVFP4, .outcome = "128x64"},
    {"2:4 F16", 0x2E64F2CC1D3DDE4E, 1, 200, 300, BSK_F16, .two_of_four = true,
     .outcome = "128x64 2:4"},
    {"pruned BF16", 0x757E5BA836BCAD12, 2, 130, 70, BSK_BF16, .prune = true, .order = TRANSPOSED,
     .outcome = "128x64 2:4"},
    {"to FP8", 0x4CF8D38C134C2975, 2, 130, 300, BSK_BF16, BSK_E4M3, .outcome = "dense"},
    {"to INT8", 0x38940E11C2139EB0, 1, 130, 301, BSK_F16, BSK_I8, .order = PADDED,
     .outcome = "dense"},
    {"2:4 to FP8", 0x56759366FF1099D6, 1, 130, 300, BSK_F16, BSK_E4M3, .two_of_four = true,
     .outcome = "128x128 2:4"},
    {"pruned to INT8", 0xD752031F27DE86F6, 2, 130, 300, BSK_BF16, BSK_I8, .prune = true,
     .outcome = "128x128 2:4"},
    {"pruned to FP8", 0x370BEF2B71BF1815, 1, 64, 256, BSK_BF16, BSK_E4M3, .prune = true,
     .outcome = "128x128 2:4"},
    {"BF16 to NVFP4", 0x5FAA1FA08AF487DD, 2, 130, 200, BSK_BF16, BSK_NVFP4, .outcome = "128x64"},
    {"F16 to NVFP4", 0x4E0ACE3136D4F260, 1, 256, 77, BSK_F16, BSK_NVFP4, .order = TRANSPOSED,
     .outcome = "128x64"},
    {"huge to NVFP4", 0x1B191969E5C07AEB, 1, 64, 128, BSK_BF16, BSK_NVFP4, .flaw = FLAW_HUGE,
     .outcome = "128x64"},
    {"given FP8", 0xEF05109908CE45A6, 2, 130, 304, BSK_E4M3, .scales = true, .outcome = "dense"},
    {"given FP8 with block scales", 0x3177CCC12C7D29F8, 2, 200, 300, BSK_E4M3, .block_scales = true,
     .order = PADDED, .outcome = "dense"},
    {"given INT8", 0x17A977AB8B3A6E50, 1, 130, 300, BSK_I8, .scales = true, .order = TRANSPOSED,
     .outcome = "dense"},
    {"given 2:4 INT8", 0x985094D64AB2DB03, 1, 130, 300, BSK_I8, .two_of_four = true, .scales = true,
     .outcome = "128x128 2:4"},
    {"given FP8, pruned", 0x4FA0211C1DB5BF6A, 1, 130, 256, BSK_E4M3, .prune = true,
     .outcome = "128x128 2:4"},
    {"given NVFP4", 0xDE600D8055DB50B5, 2, 130, 202, BSK_U8, BSK_NVFP4, .scales = true,
     .outcome = "128x64"},
    {"given NVFP4, transposed", 0xF43F9CC79D6F7723, 1, 70, 128, BSK_U8, BSK_NVFP4,
     .order = TRANSPOSED, .outcome = "128x64"},
    {"128x128 blocks", 0x75BB0407DF00131F, 2, 500, 700, BSK_BF16, .blocks = {128, 128, 40},
     .stays_sparse = true, .outcome = "64x16"},
    {"64x16 blocks", 0x05F2759645750ED2, 1, 500, 700, BSK_F16, .blocks = {64, 16, 20},
     .stays_sparse = true, .order = TRANSPOSED, .outcome = "64x16"},
    {"32x32 blocks", 0x30163E6B1A1E3CBC, 2, 500, 1000, BSK_BF16, .blocks = {32, 32, 15},
     .stays_sparse = true, .outcome = "32x32"},
    {"16x16 blocks", 0x870056D043F5090D, 1, 600, 1000, BSK_F16, .blocks = {16, 16, 8},
     .stays_sparse = true, .outcome = "16x16"},
    {"odd blocks", 0xDF4B7A344EC2911C, 2, 300, 500, BSK_BF16, .blocks = {7, 21, 3},
     .stays_sparse = true, .order = PADDED, .outcome = "16x16"},
    {"blocks that become dense", 0xEFA46E3D3411B0E7, 2, 100, 203, BSK_F16, .blocks = {5, 3, 60},
     .outcome = "dense"},
    {"no blocks", 0xA50F601E1CBFFD7B, 1, 300, 300, BSK_BF16, .blocks = {16, 16, 0},
     .stays_sparse = true, .outcome = "64x16"},
    {"CSR", 0x3826FD414DFC1099, 1, 150, 900, BSK_BF16, .blocks = {1, 1, 1}, .stays_sparse = true,
     .outcome = "coo"},
    {"CSR that becomes dense", 0x336D64EA4E4D154A, 2, 100, 300, BSK_F16, .blocks = {1, 1, 40},
     .repeats = 2, .outcome = "dense"},
    {"repeated blocks", 0xBC97CD8F90CEBBDD, 2, 300, 400, BSK_BF16, .blocks = {32, 32, 20},
     .repeats = 3, .stays_sparse = true, .outcome = "32x32"},
    {"repeated INT8 blocks", 0xFB82A3097EAD7FD1, 1, 300, 400, BSK_I8, .blocks = {16, 24, 10},
     .repeats = 2, .stays_sparse = true, .outcome = "64x32"},
    {"repeated FP8 blocks", 0xAF3317CF6E8E6D0C, 1, 300, 400, BSK_E4M3, .blocks = {8, 8, 50},
     .repeats = 2, .scales = true, .outcome = "dense"},
    {"FP8 blocks with block scales", 0x281DFDE0ED3B816B, 2, 300, 600, BSK_E4M3,
     .blocks = {128, 128, 40}, .block_scales = true, .stays_sparse = true, .outcome = "64x32"},
    {"blocks to FP8", 0xED512A2CC05A4881, 2, 300, 600, BSK_BF16, BSK_E4M3, .blocks = {64, 32, 20},
     .repeats = 1, .stays_sparse = true, .outcome = "64x32"},
    {"CSR to INT8", 0x9D4E9D0515B8CDFF, 1, 100, 300, BSK_F16, BSK_I8, .blocks = {1, 1, 10},
     .outcome = "dense"},
    {"2:4 blocks", 0xEF9EDF16CC8F4990, 1, 400, 600, BSK_BF16, .blocks = {64, 32, 15},
     .two_of_four = true, .repeats = 1, .outcome = "128x64 2:4"},
    {"blocks pruned to INT8", 0x64924EFE96586D51, 2, 300, 600, BSK_F16, BSK_I8,
     .blocks = {30, 50, 10}, .prune = true, .outcome = "128x128 2:4"},
    {"not 2:4", 0, 3, 130, 300, BSK_BF16, .two_of_four = true, .flaw = FLAW_NOT_2_4,
     .outcome = "matrix 0: row 21, column 147 is a third non-zero among four, so the weight is not "
                "2:4; ask for pruning"},
    {"blocks that are not 2:4", 0, 1, 300, 300, BSK_F16, BSK_E4M3, .blocks = {32, 32, 30},
     .two_of_four = true, .flaw = FLAW_NOT_2_4,
     .outcome = "row 159, column 182 is a third non-zero among four, so the weight is not 2:4; ask "
                "for pruning"},
    {"not finite", 0, 1, 130, 300, BSK_F16, BSK_I8, .flaw = FLAW_NOT_FINITE,
     .outcome = "row 12, column 267 is not finite, so it cannot be quantised"},
    {"not finite for NVFP4", 0, 2, 130, 300, BSK_BF16, BSK_NVFP4, .flaw = FLAW_NOT_FINITE,
     .outcome = "matrix 0: row 3, column 188 is not finite, so it cannot be quantised"},
    {"F16 sums that overflow", 0, 1, 64, 64, BSK_F16, .blocks = {4, 4, 50}, .repeats = 2,
     .flaw = FLAW_HUGE,
     .outcome = "repeated blocks at row 9, column 1 add up to more than f16 holds"},
    {"INT8 sums that overflow", 0, 1, 64, 64, BSK_I8, .blocks = {1, 1, 50}, .repeats = 2,
     .flaw = FLAW_HUGE,
     .outcome = "repeated blocks at row 0, column 12 add up to more than i8 holds"},
    {"a NaN block scale", 0, 1, 60, 256, BSK_U8, BSK_NVFP4, .flaw = FLAW_NAN_SCALE,
     .outcome = "block_scales has a NaN at row 8, column 9"},
    {"an infinite scale", 0, 1, 130, 64, BSK_E4M3, .scales = true, .flaw = FLAW_ROW_SCALE,
     .outcome = "scales has inf at row 49, column 0; a scale must be finite"},
    {"to INT4", 0xAF5B469325949519, 2, 130, 300, BSK_BF16, BSK_INT4, .outcome = "128x64"},
    {"huge to INT4 with zero points", 0x8B65669C1B6805FB, 1, 130, 201, BSK_BF16, BSK_INT4,
     .zero_points = true, .group_size = 32, .flaw = FLAW_HUGE, .outcome = "128x64"},
    {"blocks pruned to INT4", 0x8635B1D4CBE3FABD, 2, 300, 600, BSK_F16, BSK_INT4,
     .blocks = {30, 50, 10}, .repeats = 1, .prune = true, .zero_points = true,
     .outcome = "128x64 2:4"},
    {"given INT4", 0x0AB71E681C94286B, 2, 130, 202, BSK_U8, BSK_INT4, .scales = true,
     .zero_points = true, .group_size = 64, .order = TRANSPOSED, .outcome = "128x64"},
    {"given INT4, pruned", 0x0BB78AD4343B035E, 1, 70, 130, BSK_U8, BSK_INT4, .prune = true,
     .zero_points = true, .group_size = BSK_WHOLE_ROW, .outcome = "128x64 2:4"},
    {"to MXFP4", 0xE606CDC87B2F39AB, 1, 130, 300, BSK_F16, BSK_MXFP4, .flaw = FLAW_HUGE,
     .outcome = "128x64"},
    {"given MXFP4", 0xB485B120639B5129, 2, 70, 202, BSK_U8, BSK_MXFP4, .group_size = 32,
     .order = PADDED, .outcome = "128x64"},
    {"to int8a16", 0xE9EF2D500C732E37, 1, 130, 301, BSK_F16, BSK_I8_A16, .zero_points = true,
     .outcome = "128x64"},
    {"given int8a16", 0x403136C40593D00D, 1, 130, 301, BSK_U8, BSK_I8_A16, .zero_points = true,
     .group_size = 32, .outcome = "128x64"},
    {"int8a16 blocks", 0x448210E38A145415, 2, 300, 400, BSK_I8, BSK_I8_A16, .blocks = {16, 24, 5},
     .group_size = 128, .outcome = "128x64"},
    {"to fp8a16", 0x86955EB7838E18CB, 1, 130, 300, BSK_BF16, BSK_E4M3_A16, .outcome = "128x64"},
    {"given fp8a16", 0x6DCDB26A1AA0A4EE, 2, 200, 300, BSK_E4M3, BSK_E4M3_A16, .block_scales = true,
     .outcome = "128x64"},
    {"not finite for INT4", 0, 1, 130, 300, BSK_F16, BSK_INT4, .flaw = FLAW_NOT_FINITE,
     .outcome = "row 24, column 255 is not finite, so it cannot be quantised"},
    {"a NaN group scale", 0, 2, 60, 256, BSK_U8, BSK_MXFP4, .group_size = 32,
     .flaw = FLAW_NAN_SCALE, .outcome = "matrix 0: row 5, column 4 of block_scales is not finite"},
    {"a zero point of 16", 0, 1, 60, 256, BSK_U8, BSK_INT4, .zero_points = true, .group_size = 32,
     .flaw = FLAW_ZERO_POINT,
     .outcome = "row 12, column 0 of zero_points is more than 15, the largest 4-bit code"},
    {"CSR with repeats", 0xA06CFE60F323EFC3, 2, 200, 300, BSK_F16, .blocks = {1, 1, 30},
     .repeats = 2, .outcome = "bitmap"},
    {"half zeros", 0x933F428F45D07B2F, 2, 200, 301, BSK_BF16, .non_zeros_percent = 50,
     .order = TRANSPOSED, .outcome = "bitmap"},
    {"nearly all zeros", 0xAA48B1E958F0E192, 2, 150, 901, BSK_F16, .non_zeros_percent = 1,
     .order = PADDED, .outcome = "coo"},
    {"few zeros", 0xF35BAA124F570F07, 1, 200, 301, BSK_F16, .non_zeros_percent = 90,
     .outcome = "dense"},
    {"a tenth non-zeros", 0x8D22F7DBA5052F3E, 2, 200, 301, BSK_BF16, .non_zeros_percent = 10,
     .outcome = "tiled-coo"},
    {"nearly paired groups", 0x73C75B8E8CA61E0A, 2, 500, 3000, BSK_F16, .blocks = {32, 32, 20},
     .stays_sparse = true, .outcome = "32x32"},
    {NULL},
};

#define PICK(random, choices) ((choices)[random_below(random, COUNT_OF(choices))])

struct packing_case random_packing_case(uint64_t seed) {
    static const bsk_dtype types[][2] = {{BSK_F16},
                                         {BSK_BF16},
                                         {BSK_E4M3},
                                         {BSK_I8},
                                         {BSK_U8, BSK_NVFP4},
                                         {BSK_F16, BSK_E4M3},
                                         {BSK_BF16, BSK_E4M3},
                                         {BSK_F16, BSK_I8},
                                         {BSK_BF16, BSK_I8},
                                         {BSK_F16, BSK_NVFP4},
                                         {BSK_BF16, BSK_NVFP4},
                                         {BSK_F16, BSK_INT4},
                                         {BSK_BF16, BSK_INT4},
                                         {BSK_U8, BSK_INT4},
                                         {BSK_BF16, BSK_MXFP4},
                                         {BSK_U8, BSK_MXFP4},
                                         {BSK_F16, BSK_I8_A16},
                                         {BSK_U8, BSK_I8_A16},
                                         {BSK_I8, BSK_I8_A16},
                                         {BSK_BF16, BSK_E4M3_A16},
                                         {BSK_E4M3, BSK_E4M3_A16}};
    static const int32_t group_sizes[] = {32, 64, 128, BSK_WHOLE_ROW};
    static const int64_t sides[] = {1, 3, 4, 16, 20, 32, 64, 128};
    static const int percents[] = {2, 10, 30, 90};
    struct random *random = &(struct random){seed};
    const bsk_dtype *type = PICK(random, types);
    struct packing_case drawn = {"random", .given = type[0], .format = type[1]};
    drawn.batch = 1 + random_below(random, 2);
    drawn.rows = 1 + random_below(random, 300);
    drawn.cols = random_below(random, 2) ? 16 + 16 * random_below(random, 25)
                                         : 2 + 2 * random_below(random, 200);
    drawn.order = random_below(random, 2) ? ROW_MAJOR : (enum value_order)random_below(random, 3);
    drawn.flaw =
        random_below(random, 2) ? NO_FLAW : (enum flaw)random_below(random, FLAW_ZERO_POINT + 1);
    drawn.scales = !dtype_is_half(drawn.given) && random_below(random, 2);
    if (drawn.format == BSK_NVFP4)
        return drawn;
    if (drawn.format == BSK_MXFP4)
        drawn.group_size = 32;
    if (drawn.format == BSK_INT4 || drawn.format == BSK_I8_A16) {
        drawn.group_size = PICK(random, group_sizes);
        drawn.zero_points = drawn.given != BSK_I8 && random_below(random, 2);
    }
    if (format_of(drawn.format ? drawn.format : drawn.given)->takes_2_4) {
        drawn.prune = random_below(random, 4) == 0;
        drawn.two_of_four = !drawn.prune && random_below(random, 4) == 0;
    }
    drawn.block_scales =
        drawn.given == BSK_E4M3 && !drawn.prune && !drawn.two_of_four && random_below(random, 2);
    if (drawn.given != BSK_U8 && random_below(random, 3)) {
        drawn.blocks.rows = PICK(random, sides);
        drawn.blocks.cols = PICK(random, sides);
        drawn.blocks.percent = PICK(random, percents);
        drawn.repeats = (int)random_below(random, 3);
        drawn.stays_sparse = random_below(random, 2);
    }
    return drawn;
}
