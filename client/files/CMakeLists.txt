add_library(bsk_files STATIC
    array.c blocks.c checkpoint.c layer.c matrix_market.c safetensors.c)
target_link_libraries(bsk_files PUBLIC bsk_base PkgConfig::jansson m)
