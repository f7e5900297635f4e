/* Prints the ten scores that the Fashion-MNIST example gives a black image. */
#include <qmill/runtime/c_api.h>
#include <stdio.h>

int main(int argc, char** argv) {
  float image[28 * 28] = {0}, scores[10];
  qmill_model* model = NULL;
  qmill_session* session = NULL;
  const int failed =
      qmill_model_load(argc > 1 ? argv[1] : "model.qm", NULL, &model) ||
      qmill_session_open(model, NULL, &session) ||
      qmill_session_set_input(session, 0, QMILL_FLOAT32, image, sizeof image) ||
      qmill_session_run(session) ||
      qmill_session_get_output(session, 0, QMILL_FLOAT32, scores,
                               sizeof scores);
  if (failed) fprintf(stderr, "%s\n", qmill_error());
  for (int i = 0; !failed && i < 10; ++i) printf("%g\n", scores[i]);
  qmill_session_close(&session);
  qmill_model_free(model);
  return failed;
}
