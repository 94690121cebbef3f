# Where the programs and the libraries look for each other, and for NVIDIA's libraries.

if(SKBUILD)
    # All four lie in the package's folder, and pip puts NVIDIA's packages beside that.
    set(to_kernels $ORIGIN)
    if(BSK_CUDA AND CUDAToolkit_VERSION_MAJOR EQUAL 12)
        set(to_cuda cuda_runtime cublas cusparse nvjitlink)
    elseif(BSK_CUDA)
        set(to_cuda cu${CUDAToolkit_VERSION_MAJOR})
    endif()
    list(TRANSFORM to_cuda REPLACE .+ $ORIGIN/../nvidia/\\0/lib)
else()
    file(RELATIVE_PATH installed ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set(to_kernels $ORIGIN/${installed} $ORIGIN/../lib) # the second is the build's
    if(BSK_CUDA)
        cmake_path(GET CUDA_cublasLt_LIBRARY PARENT_PATH to_cublas) # apart, in NVIDIA's HPC SDK
        set(to_cuda ${CUDAToolkit_LIBRARY_DIR} ${to_cublas})
    endif()
endif()

# Libraries that pkg-config found outside the system's folders.
set(to_others ${protobuf_c_LIBRARY_DIRS} ${uv_LIBRARY_DIRS} ${inih_LIBRARY_DIRS}
    ${jansson_LIBRARY_DIRS} ${systemd_LIBRARY_DIRS})
list(REMOVE_ITEM to_others ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})

# Each has one RUNPATH, in the build and installed. CMake would otherwise pad the build's with empty
# entries, to leave room for the other, and the loader takes those for the current directory.
function(set_runpath target)
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${ARGN}")
endfunction()

set_runpath(bsk $ORIGIN ${to_others})
set_runpath(bsk_direct ${to_cuda})
set_runpath(bskd ${to_cuda} ${to_others})
set_runpath(bskctl ${to_kernels} ${to_cuda} ${to_others})
