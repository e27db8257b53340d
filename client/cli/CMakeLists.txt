find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

td_library(td_cli)
target_link_libraries(td_cli PUBLIC td_core tensord::client
                      PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json absl::time)
# CLI11 and the JSON library are slow to optimise, and run once.
set_source_files_properties(command_line.cc report.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(tensorctl main.cc)
target_link_libraries(tensorctl PRIVATE td_cli)
