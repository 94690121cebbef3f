# Languages, flags and output folders for every target.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# client/include also has links to the public headers of base/, so that programs need one folder.
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/base/include
                    ${PROJECT_SOURCE_DIR}/client/include)
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE> BSK_VERSION="${PROJECT_VERSION}")
add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wconversion;-Wstrict-prototypes;-Wvla>"
    "$<$<COMPILE_LANGUAGE:C>:-Wno-missing-field-initializers;-fstack-protector-strong>"
    "$<$<COMPILE_LANG_AND_ID:C,Clang>:-Wno-enum-float-conversion>" # constants are enumerators here
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall;-Xptxas=-warn-spills,-warn-lmem-usage>")

option(BSK_WERROR "Treat warnings as errors" OFF)
if(BSK_WERROR)
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>
                        $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()

set(BSK_SANITIZE "" CACHE STRING "Sanitizers for the host code, as -fsanitize takes them")
if(BSK_SANITIZE)
    add_compile_options(
        "$<$<COMPILE_LANGUAGE:C,CXX>:-g1;-fsanitize=${BSK_SANITIZE};-fno-sanitize-recover=all>")
    add_link_options(-fsanitize=${BSK_SANITIZE})
endif()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDACXX PATHS /usr/local/cuda/bin)
if(CMAKE_CUDA_COMPILER AND BSK_PROGRAMS)
    set(have_nvcc ON)
endif()
option(BSK_CUDA "Build the cuda backend" ${have_nvcc})
if(BSK_CUDA)
    set(CMAKE_CUDA_ARCHITECTURES OFF) # kernels/ gives each file its own
    set(CMAKE_CUDA_RUNTIME_LIBRARY Shared) # a direct client shares its program's
    enable_language(CUDA)
    find_package(CUDAToolkit 12.8 REQUIRED)
    add_compile_definitions(BSK_CUDA)
elseif(BSK_PROGRAMS)
    message(STATUS "Building without CUDA: bskd will have the cpu backend alone")
endif()
