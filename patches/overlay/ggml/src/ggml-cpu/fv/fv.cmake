# Included once for each CPU backend variant; the kernels are built once for all of them.
if (NOT TARGET fv-kernels)
    add_subdirectory(${CMAKE_CURRENT_LIST_DIR}/kernels)
endif()
file(GLOB FV_CPU_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp ${CMAKE_CURRENT_LIST_DIR}/planning/*.cpp)
target_sources(${GGML_CPU_NAME} PRIVATE ${FV_CPU_SOURCES} $<TARGET_OBJECTS:fv-kernels>)

# ggml opens every variant to choose one. GCC's unique symbols would bind to the first, and so run another CPU's code.
set_source_files_properties(${FV_CPU_SOURCES} PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
