qmill_add_library(tflite VERSION 0.1.0 FOLDER serializers/tflite
  SOURCES importer.cc
  PUBLIC qmill::ir)
