set(FV_SOURCES fv/estimated-row.cpp fv/graph.cpp fv/index-api.cpp fv/index-file.cpp fv/index-graph.cpp
               fv/index-head.cpp fv/model.cpp fv/state-stamp.cpp)

# Lists the families, so that adding one is adding its file.
file(GLOB FV_FAMILY_FILES CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_LIST_DIR}/families/*.h)
set(FV_INCLUDES "")
set(FV_FAMILIES "")
foreach (path IN LISTS FV_FAMILY_FILES)
    get_filename_component(name ${path} NAME_WE)
    string(APPEND FV_INCLUDES "#include \"${path}\"\n")
    string(APPEND FV_FAMILIES "&fv_family_${name}, ")
endforeach()
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/fv/fv-families.h
     CONTENT "${FV_INCLUDES}constexpr const fv_family * FV_FAMILIES[] = {${FV_FAMILIES}};\n")
include_directories(${CMAKE_CURRENT_BINARY_DIR}/fv)
