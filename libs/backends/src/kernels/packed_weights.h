#ifndef QMILL_BACKENDS_KERNELS_PACKED_WEIGHTS_H_
#define QMILL_BACKENDS_KERNELS_PACKED_WEIGHTS_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "qmill/ir/tensor.h"

namespace qmill {

// One packed copy of a constant for all the kernels of a registry that want it
// in one layout. It lasts as long as they do.
class PackedWeights {
 public:
  std::shared_ptr<const Tensor> Of(const Tensor& source, Ints layout,
                                   const std::function<Tensor()>& pack) {
    const Key key{source.data(), std::move(layout)};
    {
      const std::lock_guard lock(mutex_);
      if (auto found = packed_[key].lock()) return found;
    }
    // While it holds the source, no other constant can have that address.
    const auto both = std::make_shared<std::pair<Tensor, Tensor>>(
        source.View({ScalarType::kUint8, {0}}), pack());
    std::shared_ptr<const Tensor> made(both, &both->second);
    const std::lock_guard lock(mutex_);
    packed_[key] = made;
    if (packed_.size() > 2 * last_size_) {
      std::erase_if(packed_,
                    [](const auto& entry) { return entry.second.expired(); });
      last_size_ = packed_.size();
    }
    return made;
  }

 private:
  using Key = std::pair<const std::byte*, Ints>;

  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const Tensor>> packed_;
  size_t last_size_ = 0;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_PACKED_WEIGHTS_H_
