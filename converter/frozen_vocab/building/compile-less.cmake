# Shortens the build, and ties the tools to their own libraries, without editing llama.cpp.
# The stock and the patched build get it alike.
# ggml, libllama and everything that runs for each token keep upstream's optimisation.

# Compiles a target's files as one, since most of their time goes on the same JSON and regex templates.
function(fv_merge target name options)
    list(TRANSFORM ARGN PREPEND ${CMAKE_SOURCE_DIR}/)
    file(GLOB members ${ARGN})
    set(text "")
    foreach (member IN LISTS members)
        file(RELATIVE_PATH member ${CMAKE_BINARY_DIR} ${member})
        string(APPEND text "#include \"${member}\"\n#undef FILENAME\n")
    endforeach()
    set(merged ${CMAKE_BINARY_DIR}/merged-${name}.cpp)
    file(CONFIGURE OUTPUT ${merged} CONTENT "${text}" @ONLY)
    target_sources(${target} PRIVATE ${merged})
    set_source_files_properties(${members} TARGET_DIRECTORY ${target} PROPERTIES HEADER_FILE_ONLY ON)
    set_source_files_properties(${merged} TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS "-w;${options}")
endfunction()

function(fv_compile_less)
    if (NOT TARGET llama-server OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
        return()
    endif()
    set(runs_once $<$<CONFIG:Release>:-O1>)
    fv_merge(llama-common arguments ${runs_once} common/arg.cpp common/preset.cpp)
    fv_merge(llama-common downloads ${runs_once} common/download.cpp common/hf-cache.cpp common/file-lock.cpp)
    fv_merge(llama-common chat-formats ${runs_once} common/parsers/*.cpp common/chat-auto-*.cpp common/chat-diff-*.cpp)
    fv_merge(llama-common schemas ${runs_once} common/json-schema*.cpp)
    fv_merge(llama-common templates ${runs_once} common/jinja/[lprsv]*.cpp)
    fv_merge(llama-common drafts "" common/speculative.cpp common/ngram-*.cpp)
    fv_merge(server-context services ${runs_once} tools/server/server-tools.cpp tools/server/server-mcp.cpp
             tools/server/server-realtime.cpp tools/server/server-schema.cpp)
    fv_merge(server-context requests "" tools/server/server-chat.cpp tools/server/server-task.cpp
             tools/server/server-queue.cpp tools/server/server-common.cpp tools/server/server-decision.cpp
             tools/server/server-stream.cpp tools/server/server-slot-sched.cpp)
    fv_merge(llama-server-impl router ${runs_once} tools/server/server.cpp tools/server/server-connect.cpp
             tools/server/server-models*.cpp)
    fv_merge(llama-cli-impl cli ${runs_once} tools/cli/cli*.cpp)
endfunction()

if (NOT MSVC)
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-ffile-prefix-map=${CMAKE_SOURCE_DIR}=.>)
endif()
if (CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, where another llama.cpp may lie.
    add_link_options(LINKER:--disable-new-dtags)
endif()
cmake_language(DEFER CALL fv_compile_less)
