# ducc's Fourier transforms. Debian has no headers of it, so its source comes from its release.
set(DUCC_SOURCE_DIR "" CACHE PATH "An unpacked release of ducc0. If empty, one is downloaded")
set(source ${DUCC_SOURCE_DIR})
if(NOT source)
  set(release ducc0-0.39.1)
  set(folder 03/2c/e40f40969b40b49586ba3dfd60aaca8e34872e57ab2d396fcbc494218972)
  set(expected 38eda188733d43c3602726e28bc9928d3117cdc23b5c1e7d89fdc26004a1d847)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${release})
  if(NOT EXISTS ${source})
    file(DOWNLOAD https://files.pythonhosted.org/packages/${folder}/${release}.tar.gz
         ${source}.tar.gz STATUS status INACTIVITY_TIMEOUT 30)
    file(TOUCH ${source}.tar.gz)  # A download that fails may leave no file.
    file(SHA256 ${source}.tar.gz actual)
    if(NOT actual STREQUAL expected)
      message(WARNING "${release} could not be downloaded (${status}), so Fourier transforms on a "
                      "CPU will run as slower generated code. Set DUCC_SOURCE_DIR to use a copy.")
      return()
    endif()
    file(ARCHIVE_EXTRACT INPUT ${source}.tar.gz DESTINATION ${CMAKE_CURRENT_BINARY_DIR})
  endif()
endif()

add_library(td_ducc_objects OBJECT lines.cc)
target_include_directories(td_ducc_objects SYSTEM PRIVATE ${source}/src)
target_include_directories(td_ducc_objects PRIVATE . ${PROJECT_SOURCE_DIR})
target_compile_definitions(td_ducc_objects PRIVATE DUCC0_CUSTOM_LOWLEVEL_THREADING)
# Under a sanitizer it would take many minutes to compile.
target_compile_options(td_ducc_objects PRIVATE -O3 -g0 -ffp-contract=fast -fno-sanitize=all)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(td_ducc_objects PRIVATE -mavx2 -mfma)
endif()

# Its copies of the standard library's templates use AVX2 too, so no other code may link to them.
target_compile_options(td_ducc_objects PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
add_custom_command(
  OUTPUT ducc.o
  COMMAND ${CMAKE_LINKER} -r --force-group-allocation -o ducc.o $<TARGET_OBJECTS:td_ducc_objects>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --localize-symbol=_Z* ducc.o
  DEPENDS td_ducc_objects $<TARGET_OBJECTS:td_ducc_objects>
  VERBATIM)
add_library(td_ducc STATIC ${CMAKE_CURRENT_BINARY_DIR}/ducc.o)
set_target_properties(td_ducc PROPERTIES LINKER_LANGUAGE CXX)
target_compile_definitions(td_ducc INTERFACE TENSORD_WITH_DUCC)

# Its licence asks that the notice goes with the program.
file(READ ${source}/src/ducc0/fft/fft.h header)
string(FIND "${header}" "#ifndef" notice_length)
string(SUBSTRING "${header}" 0 ${notice_length} notice)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/licenses/ducc0 CONTENT "@notice@" @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/licenses/ducc0 DESTINATION share/doc/tensord/licenses)
