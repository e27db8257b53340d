td_add_folder(compile)

td_add_folder(harness)
td_test(server_test td_harness td_client td_daemon PkgConfig::seccomp)
add_dependencies(server_test tensorctl)
target_precompile_headers(server_test PRIVATE <tensord/v1/tensord.pb.h>)
target_compile_definitions(server_test PRIVATE DOCS_FOLDER="${PROJECT_SOURCE_DIR}/docs"
                           STORED_STATE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/stored_state")
