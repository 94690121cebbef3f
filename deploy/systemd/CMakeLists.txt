# These units come twice: for all GPUs, and as a template for one. They name programs without a
# path, so they suit both /usr and /usr/local.
function(install_units template instance device socket list)
    foreach(source bskd.socket bskd.service bsk-load.service)
        string(REPLACE "." "${template}." unit ${source})
        configure_file(${source}.in ${unit} @ONLY)
        install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${unit} DESTINATION lib/systemd/system)
    endforeach()
endfunction()

install_units("" "" all /run/bsk/bsk.sock /etc/bsk/weights)
install_units(@ @%i %i /run/bsk/gpu-%i.sock /etc/bsk/weights-%i)

install(FILES bsk-devices.service bsk-metrics.service bsk-metrics.timer bsk-mps.service
    DESTINATION lib/systemd/system)
install(FILES sysusers.conf DESTINATION lib/sysusers.d RENAME bsk.conf)
install(FILES tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME bsk.conf)
install(PROGRAMS bsk-load-list TYPE BIN)
