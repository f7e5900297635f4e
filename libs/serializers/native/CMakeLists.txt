find_package(ZLIB REQUIRED)

qmill_add_library(native VERSION 0.1.0 FOLDER serializers/native
  SOURCES reader.cc writer.cc
  PUBLIC qmill::ir
  PRIVATE ZLIB::ZLIB)
qmill_add_schema(qmill_native qm)
