qmill_add_data(pipelines accurate.yaml auto.yaml bf16.yaml int4.yaml int16.yaml int8.yaml
  cortex-m.yaml decoder.yaml decoder-int4.yaml dynamic.yaml tflite.yaml tosa.yaml)
