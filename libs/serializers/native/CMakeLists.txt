qmill_add_library(native VERSION 0.1.0 FOLDER serializers/native
  SOURCES reader.cc writer.cc
  USES ir
  NEEDS zlib)
qmill_add_schema(qmill_native qm)
target_include_directories(qmill_native PRIVATE ..)
