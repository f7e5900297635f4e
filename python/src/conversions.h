#ifndef QMILL_PYTHON_CONVERSIONS_H_
#define QMILL_PYTHON_CONVERSIONS_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>
#include <utility>

#include "qmill/compiler/compiler.h"

// Between Python's values and qmill's. All of these need the GIL.
namespace qmill::python {

namespace nb = nanobind;

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

// Raises qmill.Error, or MemoryError, unless it is OK.
void Check(const absl::Status& status);
template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}
void DefineError(nb::module_& module);

// Names in a model need not be valid UTF-8.
nb::str ToStr(absl::string_view text);
nb::bytes ToBytes(absl::string_view bytes);
absl::string_view ViewOf(const nb::bytes& bytes);

// As NumPy spells it: "f4".
std::string TypeCodeOf(const Array& array);
// From pairs of a name and an array.
ArraySet ToArraySet(nb::handle pairs);

// An object's row-major bytes, if it has such. It is much cheaper than an
// Array.
class Memory {
 public:
  explicit Memory(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_,
                           PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0)
      PyErr_Clear();
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { PyBuffer_Release(&view_); }

  explicit operator bool() const { return view_.obj != nullptr; }
  const Py_buffer* operator->() const { return &view_; }

 private:
  Py_buffer view_ = {};
};

// Makes new arrays of one scalar type, and mostly of one shape. bfloat16
// becomes float32.
class ArrayMaker {
 public:
  explicit ArrayMaker(const TensorType& type);
  nb::object Copy(const Tensor& tensor) const;

 private:
  Shape sizes_;
  nb::object empty_;
  nb::object shape_;
  nb::object dtype_;
};

nb::dict ToDict(const NamedTensors& tensors);

void DefineCall(nb::module_& module);
void DefineRunning(nb::module_& module);

}  // namespace qmill::python

#endif  // QMILL_PYTHON_CONVERSIONS_H_
