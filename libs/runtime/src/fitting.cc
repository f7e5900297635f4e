#include "fitting.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>

#include "absl/strings/str_join.h"

namespace qmill {
namespace {

void CopyBlock(const Tensor& from, int64_t axis, int64_t source, int64_t target,
               Tensor& to) {
  if (axis + 1 >= from.type().rank()) {
    const int64_t size = SizeOf(from.scalar());
    std::memcpy(to.mutable_data() + target * to.type().channels() * size,
                from.data() + source * from.type().channels() * size,
                from.type().channels() * size);
    return;
  }
  for (int64_t i = 0; i < from.shape()[axis]; ++i)
    CopyBlock(from, axis + 1, source * from.shape()[axis] + i,
              target * to.shape()[axis] + i, to);
}

Tensor Padded(const Tensor& input, const TensorType& type) {
  if (DifferOnlyInOnes(input.shape(), type.shape)) return input;
  Shape shape = input.shape();
  shape.insert(shape.begin(), type.shape.size() - shape.size(), 1);
  Tensor padded = InitialState(type);
  CopyBlock(input.View({input.scalar(), shape}), 0, 0, 0, padded);
  return padded;
}

int64_t LengthOf(const EntryRunner& entry) {
  const Shape& shape = entry.ports()[0].type.shape;
  return shape.size() > 1 ? shape[1] : 0;
}

bool FollowsSequence(const Port& port, const EntryRunner& entry) {
  const Shape& shape = port.type.shape;
  return shape.size() > 1 && shape[0] == 1 && shape[1] == LengthOf(entry) &&
         Product(shape) > 0;
}

// Of one position, in a tensor that has so many.
int64_t BytesOfPosition(const TensorType& type) {
  return type.bytes() / type.shape[1];
}

}  // namespace

bool DifferOnlyInOnes(absl::Span<const int64_t> a,
                      absl::Span<const int64_t> b) {
  const auto counts = std::views::filter([](int64_t n) { return n != 1; });
  return std::ranges::equal(a | counts, b | counts);
}

bool CanPad(absl::Span<const int64_t> shape, const Shape& port) {
  return shape.size() <= port.size() &&
         std::equal(shape.rbegin(), shape.rend(), port.rbegin(),
                    [](int64_t given, int64_t size) {
                      return given > 0 && given <= size;
                    });
}

absl::StatusOr<absl::Span<const Tensor>> RunFitting(
    std::vector<EntryRunner>& entries, absl::Span<const Tensor> inputs,
    bool pads, bool only_states) {
  for (EntryRunner& entry : std::views::reverse(entries)) {
    const auto fits = [&](const Tensor& input, const Port& port) {
      return DifferOnlyInOnes(input.shape(), port.type.shape) ||
             (pads && CanPad(input.shape(), port.type.shape));
    };
    if (!std::ranges::equal(inputs, entry.ports(), fits)) continue;
    std::vector<Tensor> padded;
    for (size_t i = 0; pads && i < inputs.size(); ++i)
      padded.push_back(Padded(inputs[i], entry.ports()[i].type));
    QMILL_RETURN_IF_ERROR(entry.Run(pads ? padded : inputs, only_states));
    return entry.outputs();
  }
  std::vector<std::string> shapes;
  for (const Tensor& input : inputs) shapes.push_back(ToString(input.shape()));
  return Invalid("no entry point takes ", absl::StrJoin(shapes, " with "));
}

SequenceRunner::SequenceRunner(std::vector<EntryRunner>& entries,
                               const Tensor& filled, int64_t capacity)
    : entries_(entries), filled_(filled), capacity_(capacity) {
  for (size_t i = 0; i < entries[0].output_ports().size(); ++i) {
    outputs_follow_.push_back(
        std::ranges::all_of(entries, [&](const EntryRunner& entry) {
          return FollowsSequence(entry.output_ports()[i], entry);
        }));
  }
}

bool SequenceRunner::IsSequence(int64_t input) const {
  return std::ranges::all_of(entries_, [&](const EntryRunner& entry) {
    return FollowsSequence(entry.ports()[input], entry);
  });
}

// Later positions change nothing for earlier ones, so a piece may be padded.
absl::StatusOr<EntryRunner*> SequenceRunner::EntryFor(int64_t left) const {
  // A run costs at least as much as so many positions do.
  constexpr int64_t kPositionsPerRun = 12;
  EntryRunner* best = nullptr;
  double least = HUGE_VAL;
  for (EntryRunner& entry : entries_) {
    const int64_t length = LengthOf(entry);
    const double cost =
        static_cast<double>(length + kPositionsPerRun) / std::min(length, left);
    if (*filled_.data<int32_t>() + length > capacity_ || cost >= least)
      continue;
    best = &entry;
    least = cost;
  }
  if (best == nullptr)
    return CheckRoom(*filled_.data<int32_t>(), LengthOf(entries_.back()),
                     capacity_);
  return best;
}

absl::StatusOr<absl::Span<const Tensor>> SequenceRunner::Run(
    absl::Span<const Tensor> inputs, bool only_states) {
  const int64_t length =
      inputs[0].type().bytes() / BytesOfPosition(entries_[0].ports()[0].type);
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const Port& port = entries_[0].ports()[i];
    QMILL_REQUIRE(inputs[i].type().bytes() ==
                      (IsSequence(i) ? length * BytesOfPosition(port.type)
                                     : port.type.bytes()),
                  "input '", port.name, "' has the shape ",
                  ToString(inputs[i].shape()), ", which does not go with ",
                  length, " positions");
  }
  const int32_t before = *filled_.data<int32_t>();
  QMILL_RETURN_IF_ERROR(CheckRoom(before, length, capacity_));
  if (absl::Status status =
          Guarded([&] { return RunPieces(inputs, length, only_states); });
      !status.ok()) {
    *filled_.mutable_data<int32_t>() = before;
    return status;
  }
  return absl::MakeConstSpan(outputs_);
}

absl::Status SequenceRunner::RunPieces(absl::Span<const Tensor> inputs,
                                       int64_t length, bool only_states) {
  for (int64_t first = 0, count = 0; first < length; first += count) {
    QMILL_ASSIGN_OR_RETURN(EntryRunner * entry, EntryFor(length - first));
    count = std::min(LengthOf(*entry), length - first);
    pieces_.assign(inputs.begin(), inputs.end());
    for (int64_t i = 0;
         count < std::max(length, LengthOf(*entry)) && i < std::ssize(inputs);
         ++i) {
      if (!IsSequence(i)) continue;
      const TensorType& type = entry->ports()[i].type;
      pieces_[i] = Tensor(type);
      std::memcpy(pieces_[i].mutable_data(),
                  inputs[i].data() + first * BytesOfPosition(type),
                  count * BytesOfPosition(type));
    }
    QMILL_RETURN_IF_ERROR(entry->Run(pieces_, only_states));
    *filled_.mutable_data<int32_t>() -= LengthOf(*entry) - count;
    if (!only_states) Collect(*entry, first, count, length);
  }
  return absl::OkStatus();
}

// An output without the sequence along axis 1 is that of the last piece.
void SequenceRunner::Collect(const EntryRunner& entry, int64_t first,
                             int64_t count, int64_t length) {
  outputs_.resize(entry.outputs().size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Tensor& piece = entry.outputs()[i];
    TensorType whole = piece.type();
    if (!outputs_follow_[i]) {
      outputs_[i] = piece;
      continue;
    }
    whole.shape[1] = length;
    if (first == 0)
      outputs_[i] = count == length ? piece.View(whole) : Tensor(whole);
    if (count == length) continue;
    std::memcpy(outputs_[i].mutable_data() + first * BytesOfPosition(whole),
                piece.data(), count * BytesOfPosition(whole));
  }
}

}  // namespace qmill
