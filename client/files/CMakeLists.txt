add_library(bsk_files STATIC
    array.c bitmask.c blocks.c checkpoint.c config.c conv1d.c convention.c embeddings.c experts.c
    folder.c fusion.c groups.c harmless.c input.c inventory.c layer.c matrix_market.c names.c
    pack_quantized.c qweight.c safetensors.c stack.c weight_map.c)
target_link_libraries(bsk_files PUBLIC bsk_base PkgConfig::jansson m)
