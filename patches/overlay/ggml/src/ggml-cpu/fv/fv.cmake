# Included once for each CPU backend variant; the kernels are built once for all of them.
if (NOT TARGET fv-kernels)
    add_subdirectory(${CMAKE_CURRENT_LIST_DIR}/kernels)
endif()
target_sources(${GGML_CPU_NAME} PRIVATE ${CMAKE_CURRENT_LIST_DIR}/compute.cpp $<TARGET_OBJECTS:fv-kernels>)
