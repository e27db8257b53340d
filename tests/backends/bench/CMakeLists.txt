add_executable(backends_bench EXCLUDE_FROM_ALL main.cc ../step_maker.cc ../host_array.cc)
target_link_libraries(backends_bench PRIVATE td_backends td_backend_cpu)
