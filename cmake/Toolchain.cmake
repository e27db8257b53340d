# Language level, warnings, and the tools that keep builds short.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug or Quick" FORCE)
endif()
# "Quick" has no flags at all: it compiles fastest, for edit-and-test loops.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

option(TENSORD_WERROR "Treat compiler warnings as errors" ${PROJECT_IS_TOP_LEVEL})
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 reports these falsely inside std::string, std::vector and std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds
                      -Wno-stringop-overflow -Wno-stringop-overread -Wno-free-nonheap-object
                      -fno-semantic-interposition)
endif()
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  add_compile_options(-Wthread-safety)  # See core/base/mutex.h.
endif()
if(TENSORD_WERROR)
  add_compile_options(-Werror)
endif()

set(TENSORD_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")
if(TENSORD_SANITIZE)
  add_compile_options(-fsanitize=${TENSORD_SANITIZE} -fno-sanitize-recover=all -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)  # Checks indices that ASan cannot.
  add_link_options(-fsanitize=${TENSORD_SANITIZE})
endif()
if(TENSORD_SANITIZE MATCHES thread)
  # With the compiler's macro, Protobuf's headers lay out a map differently from its library.
  add_compile_options(-U__SANITIZE_THREAD__)
  add_compile_definitions(_GLIBCXX_TSAN=1)
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      CCACHE_DEPEND=1 ${CCACHE_PROGRAM})
endif()

find_program(MOLD_PROGRAM mold)
if(MOLD_PROGRAM AND LINUX AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
endif()
