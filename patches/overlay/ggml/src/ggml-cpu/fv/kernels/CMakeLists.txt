# The kernels get their own flags, file by file, and never the build's -march: select.cpp picks one at run time.
include(CheckCXXCompilerFlag)

add_library(fv-kernels OBJECT codes.cpp scalar.cpp select.cpp)
target_compile_features(fv-kernels PUBLIC cxx_std_17)
target_include_directories(fv-kernels INTERFACE .)
set_target_properties(fv-kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)

function(fv_add_variant name)
    string(REPLACE ";" " " flags "${ARGN}")
    if (MSVC) # clang-cl
        string(APPEND flags " /clang:-ffp-contract=fast")
    elseif (MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU") # which does not align its stack for wide vectors
        string(APPEND flags " -ffp-contract=fast -Wa,-muse-unaligned-vector-move")
    else()
        string(APPEND flags " -ffp-contract=fast")
    endif()
    check_cxx_compiler_flag("${flags}" FV_CAN_BUILD_${name})
    if (FV_CAN_BUILD_${name})
        target_sources(fv-kernels PRIVATE ${name}.cpp)
        set_source_files_properties(${name}.cpp PROPERTIES COMPILE_FLAGS "${flags}")
        set_property(SOURCE select.cpp APPEND PROPERTY COMPILE_DEFINITIONS FV_HAVE_${name})
    endif()
endfunction()

if (CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    message(WARNING "MSVC builds only the scalar kernels, which are very slow; set CC and CXX to clang-cl")
elseif (CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    fv_add_variant(avx2       -mavx2 -mfma -mf16c)
    fv_add_variant(avxvnni    -mavx2 -mfma -mf16c -mavxvnni)
    fv_add_variant(avx512bw   -mavx512bw -mfma -mf16c)
    fv_add_variant(avx512vnni -mavx512bw -mfma -mf16c -mavx512vnni)
elseif (CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
    if (CMAKE_CXX_COMPILER_ID STREQUAL "GNU") # which moves every load of a tile to its start, and spills them
        set(in_order -fno-schedule-insns)
    endif()
    fv_add_variant(neon    ${in_order})
    fv_add_variant(neondot ${in_order} -march=armv8.2-a+dotprod)
endif()
