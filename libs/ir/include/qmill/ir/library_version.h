#ifndef QMILL_IR_LIBRARY_VERSION_H_
#define QMILL_IR_LIBRARY_VERSION_H_

namespace qmill {

// A library or plugin, and its version as "major.minor.patch".
struct LibraryVersion {
  const char* name;
  const char* version;
};

}  // namespace qmill

#endif  // QMILL_IR_LIBRARY_VERSION_H_
