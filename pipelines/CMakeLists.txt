qmill_add_data(pipelines bf16.yaml cortex-m.yaml int16.yaml int8.yaml tflite.yaml tosa.yaml)
