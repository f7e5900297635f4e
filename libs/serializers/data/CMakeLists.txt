qmill_add_library(data VERSION 0.2.0 FOLDER serializers/data
  SOURCES
    array_samples.cc data.cc image_samples.cc npy.cc npz.cc npz_writer.cc
    arrays/csv.cc arrays/raw.cc arrays/sound.cc
    pictures/decode.cc pictures/pnm.cc pictures/resize.cc pictures/tiff.cc
  USES ir
  NEEDS libexif libtiff-4 libturbojpeg libwebp libwebpdemux libzip sndfile spng stb)
