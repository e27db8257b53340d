# One target per folder, made of the folder's .cc files.

function(td_add_folder folder)
  file(GLOB lists CONFIGURE_DEPENDS ${folder}/CMakeLists.txt)
  if(lists)
    add_subdirectory(${folder})
  endif()
endfunction()

# Headers that nearly every file includes.
set(TD_COMMON_HEADERS
    <algorithm> <chrono> <functional> <map> <memory> <mutex> <optional> <span> <string> <variant>
    <vector> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
    <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_format.h>
    <absl/strings/str_join.h>)

# td_library(NAME [FOLDERS <folder>...] [PRECOMPILE <header>...]): a static library of the sources in
# this folder, or else in FOLDERS, except main.cc. PRECOMPILE names the heavy headers that most of them include.
function(td_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;PRECOMPILE")
  if(NOT arg_FOLDERS)
    set(arg_FOLDERS ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  list(TRANSFORM arg_FOLDERS APPEND /*.cc)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${name} STATIC ${sources})
  if(arg_PRECOMPILE)
    target_precompile_headers(${name} PRIVATE ${TD_COMMON_HEADERS} ${arg_PRECOMPILE})
  endif()
endfunction()

# td_messages_of(NAME FILE): gives one library the messages of a .proto file, as "STEM.pb.h".
function(td_messages_of name file)
  find_package(Protobuf REQUIRED)
  cmake_path(GET file STEM stem)
  cmake_path(GET file PARENT_PATH folder)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${stem}.pb)
  add_custom_command(
    OUTPUT ${generated}.h ${generated}.cc
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}/${folder}
            --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${stem}.proto
    DEPENDS ${file})
  add_library(${name}_messages STATIC ${generated}.cc)
  target_include_directories(${name}_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name}_messages PUBLIC protobuf::libprotobuf)
  target_link_libraries(${name} PRIVATE ${name}_messages)
endfunction()

# td_test(NAME LIBRARY...): one GoogleTest program of this folder's sources.
function(td_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)  # Halves the time to compile tests.
  target_precompile_headers(${name} PRIVATE ${TD_COMMON_HEADERS} <gmock/gmock.h> <gtest/gtest.h>)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

# td_compile_together(NAME COUNT): compiles COUNT sources at a time as one. For a target whose files
# are small beside the headers that they share.
function(td_compile_together name count)
  if(NOT CMAKE_UNITY_BUILD)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${count})
  endif()
endfunction()

# td_link_privately(NAME VERSION_SCRIPT): for a module that joins a framework's process. That may
# load a gRPC of its own, which clashes with a second shared one. Archives that come first satisfy
# every reference, so the linker drops the shared libraries after them.
function(td_link_privately name script)
  target_link_options(${name} PRIVATE LINKER:--as-needed LINKER:--gc-sections
                      LINKER:--version-script=${script})
  find_library(TENSORD_GRPC_ARCHIVE libgrpc++.a HINTS ${grpcpp_LIBRARY_DIRS})
  if(TENSORD_GRPC_ARCHIVE)
    target_link_libraries(${name} PRIVATE td_client -l:libgrpc++.a -l:libgrpc.a -l:libgpr.a
                          -l:libupb.a -l:libaddress_sorting.a ${grpcpp_STATIC_LDFLAGS})
  endif()
endfunction()
