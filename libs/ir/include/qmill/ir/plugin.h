#ifndef QMILL_IR_PLUGIN_H_
#define QMILL_IR_PLUGIN_H_

#include <cstdint>
#include <iterator>

#include "absl/base/config.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/registry.h"
#include "qmill/ir/version.h"

#define QMILL_INTERNAL_TEXT(x) QMILL_INTERNAL_TEXT_OF(x)
#define QMILL_INTERNAL_TEXT_OF(x) #x

namespace qmill {

inline constexpr uint32_t kPluginAbiVersion = 1;
inline constexpr char kPluginEntryPoint[] = "qmill_plugin_descriptor";

// What a plugin and its host must share for C++ objects to pass between them.
inline constexpr char kToolchainFingerprint[] =
#if defined(_LIBCPP_ABI_VERSION)
    "libc++ ABI " QMILL_INTERNAL_TEXT(_LIBCPP_ABI_VERSION)
#else
    "libstdc++ ABI " QMILL_INTERNAL_TEXT(_GLIBCXX_USE_CXX11_ABI)
#endif
#if defined(_GLIBCXX_DEBUG)
        " debug"
#endif
        ", Abseil " QMILL_INTERNAL_TEXT(ABSL_LTS_RELEASE_VERSION);

// The first two fields never move, so any host can read them.
struct PluginDescriptor {
  uint32_t size;
  uint32_t abi_version;
  LibraryVersion plugin;
  const char* toolchain;
  const LibraryVersion* needs;
  uint32_t need_count;
  absl::Status (*register_all)(Registrar&);
};

}  // namespace qmill

// Defines a plugin's entry point. Name the file NAME.so, so that models that
// use its operators can find it. Further arguments name the libraries that it
// uses besides `ir`, such as qmill::kBackendsLibrary.
#define QMILL_PLUGIN(name, version, function, ...)             \
  extern "C" QMILL_API const ::qmill::PluginDescriptor*        \
  qmill_plugin_descriptor() {                                  \
    static constexpr ::qmill::LibraryVersion kNeeds[] = {      \
        ::qmill::kIrLibrary __VA_OPT__(, ) __VA_ARGS__};       \
    static constexpr ::qmill::PluginDescriptor kDescriptor = { \
        sizeof(::qmill::PluginDescriptor),                     \
        ::qmill::kPluginAbiVersion,                            \
        {name, version},                                       \
        ::qmill::kToolchainFingerprint,                        \
        kNeeds,                                                \
        std::size(kNeeds),                                     \
        function};                                             \
    return &kDescriptor;                                       \
  }

#endif  // QMILL_IR_PLUGIN_H_
