#ifndef QMILL_SERIALIZERS_TFLITE_EXPORT_RUNTIMES_H_
#define QMILL_SERIALIZERS_TFLITE_EXPORT_RUNTIMES_H_

#include "qmill/ir/type.h"
#include "tflite_generated.h"

// What LiteRT and TFLite Micro have, of the operators that qmill writes.
namespace qmill::tflite_export {

// The version of an operator that first took this type.
int VersionFor(tflite_import::schema::Builtin code, ScalarType type);

bool MicroHas(tflite_import::schema::Builtin code, ScalarType type);

}  // namespace qmill::tflite_export

#endif  // QMILL_SERIALIZERS_TFLITE_EXPORT_RUNTIMES_H_
