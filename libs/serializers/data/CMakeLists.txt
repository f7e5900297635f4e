pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(stb REQUIRED IMPORTED_TARGET stb)

qmill_add_library(data VERSION 0.1.0 FOLDER serializers/data
  SOURCES array_samples.cc data.cc image_samples.cc npy.cc npz.cc
  PUBLIC qmill::ir
  PRIVATE PkgConfig::libzip PkgConfig::stb)
