#include "conversions.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>

namespace qmill::python {
namespace {

// The module owns it.
nb::handle error_type;

const char* NumpyNameOf(ScalarType type) {
  switch (type) {
    case ScalarType::kInt4:
      return "int8";
    case ScalarType::kInt48:
      return "int64";
    case ScalarType::kBfloat16:
      return "float32";
    default:
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a literal.
      return NameOf(type).data();
  }
}

}  // namespace

void DefineError(nb::module_& module) {
  const nb::object type = nb::steal(PyErr_NewExceptionWithDoc(
      "qmill.Error", "A model, its data or an option is at fault.", nullptr,
      nullptr));
  module.attr("Error") = type;
  error_type = type;
}

void Check(const absl::Status& status) {
  if (status.ok()) return;
  PyErr_SetObject(
      absl::IsResourceExhausted(status) ? PyExc_MemoryError : error_type.ptr(),
      ToStr(status.message()).ptr());
  throw nb::python_error();
}

nb::str ToStr(absl::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::bytes ToBytes(absl::string_view bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

absl::string_view ViewOf(const nb::bytes& bytes) {
  return {static_cast<const char*>(bytes.data()), bytes.size()};
}

std::string TypeCodeOf(const Array& array) {
  // In the order of DLPack's codes.
  constexpr absl::string_view kKinds = "iuf???b";
  const size_t code = array.dtype().code;
  return {code < kKinds.size() ? kKinds[code] : '?',
          static_cast<char>('0' + array.itemsize())};
}

ArraySet ToArraySet(nb::handle pairs) {
  ArraySet set;
  for (const nb::handle pair : pairs) {
    const auto [name, array] = nb::cast<std::pair<std::string, Array>>(pair);
    set.push_back({name, TypeCodeOf(array),
                   Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                   array.data(), std::make_shared<Array>(array)});
  }
  return set;
}

ArrayMaker::ArrayMaker(const TensorType& type) : sizes_(type.shape) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  empty_ = numpy.attr("empty");
  shape_ = nb::tuple(nb::cast(type.shape));
  dtype_ = numpy.attr("dtype")(NumpyNameOf(type.scalar));
}

nb::object ArrayMaker::Copy(const Tensor& tensor) const {
  // A large one gets the slack that lets another model borrow it.
  constexpr int64_t kLeastBorrowed = 1 << 20;
  const nb::object shape =
      tensor.shape() == sizes_ ? shape_ : nb::tuple(nb::cast(tensor.shape()));
  nb::object array = tensor.type().bytes() < kLeastBorrowed
                         ? empty_(shape, dtype_)
                         : empty_(tensor.size() + kTensorSlack,
                                  dtype_)[nb::slice(tensor.size())]
                               .attr("reshape")(shape);
  void* data = Memory(array)->buf;
  if (tensor.scalar() == ScalarType::kBfloat16) {
    std::ranges::copy(tensor.ToFloats(), static_cast<float*>(data));
  } else {
    std::copy_n(tensor.data<char>(), tensor.bytes().size(),
                static_cast<char*>(data));
  }
  return array;
}

nb::dict ToDict(const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors)
    arrays[ToStr(name)] = ArrayMaker(tensor.type()).Copy(tensor);
  return arrays;
}

}  // namespace qmill::python
