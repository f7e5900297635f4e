qmill_add_library(data VERSION 0.1.0 FOLDER serializers/data
  SOURCES array_samples.cc data.cc image_samples.cc npy.cc npz.cc pnm.cc
    resize_picture.cc
  USES ir
  NEEDS libzip stb)
