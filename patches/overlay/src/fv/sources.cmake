set(FV_SOURCES fv/graph.cpp fv/index-file.cpp fv/index-graph.cpp fv/index-head.cpp fv/model.cpp)
