# What is installed: by `cmake --install`, in the .deb, and in the Python wheel.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Each has one RUNPATH, in the build and installed. CMake would otherwise pad the build's with empty
# entries, to leave room for the other, and the loader takes those for the current directory.
set_target_properties(bsk bskd bskctl PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
if(BSK_CUDA)
    set_target_properties(bskd bskctl PROPERTIES INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()

if(SKBUILD)
    install(TARGETS bskd bskctl DESTINATION ${SKBUILD_SCRIPTS_DIR})
    install(FILES $<TARGET_FILE:bsk> DESTINATION blackwellsparsek RENAME libbsk.so.1)
    return()
endif()

install(TARGETS bskd bskctl)
install(TARGETS bsk EXPORT bsk INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ../base/include/bsk/types.h ../base/include/bsk/jobs.h ../client/include/bsk/bsk.h
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/bsk)
install(DIRECTORY ../docs ../client/examples TYPE DOC)
install(FILES ../README.md TYPE DOC)
install(FILES ../LICENSE TYPE DOC RENAME copyright)
install(FILES man/bskctl.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES man/bskd.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
foreach(program bskctl bskd)
    install(FILES completion.bash RENAME ${program}
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/bsk)
write_basic_package_version_file(bskConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT bsk NAMESPACE bsk:: FILE bskConfig.cmake DESTINATION ${cmake_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bskConfigVersion.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(bsk.pc.in bsk.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bsk.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

add_subdirectory(systemd)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The bsk project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "sparse GEMM and MLA decode for a host's inference processes")
set(CPACK_PACKAGE_DESCRIPTION "The bskd daemon, bskctl, and libbsk with its headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-standalone-sysusers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
include(CPack)
