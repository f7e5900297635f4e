#ifndef QMILL_DRIVER_C_PLUGINS_H_
#define QMILL_DRIVER_C_PLUGINS_H_

#include "qmill/ir/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// For qmill_model_options. It finds the plugins that a model names in the
// folders of QMILL_PLUGIN_PATH, or else in the installation.
// NOLINTNEXTLINE(readability-identifier-naming): it is C.
QMILL_API const struct qmill_plugin_loader* qmill_installed_plugins(void);

#ifdef __cplusplus
}
#endif

#endif  // QMILL_DRIVER_C_PLUGINS_H_
