add_subdirectory(data)
add_subdirectory(native)
add_subdirectory(onnx)
add_subdirectory(tflite)
