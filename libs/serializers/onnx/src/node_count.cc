#include "node_count.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

namespace qmill::onnx_import {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// False if the message is damaged.
bool AddNodes(CodedInputStream& input, const Descriptor& message,
              int64_t& nodes) {
  nodes += &message == onnx::NodeProto::descriptor();
  while (const uint32_t tag = input.ReadTag()) {
    const auto* field =
        WireFormatLite::GetTagWireType(tag) ==
                WireFormatLite::WIRETYPE_LENGTH_DELIMITED
            ? message.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag))
            : nullptr;
    if (field == nullptr || field->message_type() == nullptr) {
      if (!WireFormatLite::SkipField(&input, tag)) return false;
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) return false;
    const auto [outer, depth_left] =
        input.IncrementRecursionDepthAndPushLimit(size);
    if (depth_left < 0 || !AddNodes(input, *field->message_type(), nodes) ||
        !input.DecrementRecursionDepthAndPopLimit(outer)) {
      return false;
    }
  }
  return true;
}

}  // namespace

int64_t CountNodes(absl::string_view model) {
  CodedInputStream input(reinterpret_cast<const uint8_t*>(model.data()),
                         static_cast<int>(model.size()));
  int64_t nodes = 0;
  AddNodes(input, *onnx::ModelProto::descriptor(), nodes);
  return nodes;
}

}  // namespace qmill::onnx_import
