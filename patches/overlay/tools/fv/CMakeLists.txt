add_executable(fv-probe probe.cpp)
target_link_libraries(fv-probe PRIVATE llama)
target_compile_features(fv-probe PRIVATE cxx_std_17)

find_package(Threads REQUIRED)
add_executable(fv-kernel-bench kernel-bench.cpp)
target_link_libraries(fv-kernel-bench PRIVATE fv-kernels ggml Threads::Threads)
target_include_directories(fv-kernel-bench PRIVATE ../../ggml/src/ggml-cpu/fv/kernels)

add_executable(fv-sample sample.cpp)
target_link_libraries(fv-sample PRIVATE llama)
target_compile_features(fv-sample PRIVATE cxx_std_17)

add_executable(fv-settings settings.cpp)
target_link_libraries(fv-settings PRIVATE llama-common)

add_executable(fv-inspect inspect.cpp)
target_link_libraries(fv-inspect PRIVATE llama-common)
