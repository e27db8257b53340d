find_package(nlohmann_json REQUIRED)

td_test(tensorctl_test td_harness nlohmann_json::nlohmann_json)
add_dependencies(tensorctl_test tensorctl)
