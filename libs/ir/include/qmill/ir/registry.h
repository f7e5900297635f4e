#ifndef QMILL_IR_REGISTRY_H_
#define QMILL_IR_REGISTRY_H_

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/library_version.h"
#include "qmill/ir/op_def.h"

namespace qmill {

// Collects what one library or plugin adds to a Registry.
class QMILL_API Registrar {
 public:
  OpDef& AddOp(std::string name) { return ops_.emplace_back(std::move(name)); }

  // Adds a facet to an operator that another library registered.
  template <typename Facet>
  void Attach(std::string op, Facet facet) {
    attachments_.emplace_back(std::move(op)).Attach(std::move(facet));
  }

  // Adds a pass, a format, a backend, or any other struct with a `name` and a
  // versioned `static constexpr char kKey[]` of the form "kind/version".
  template <typename Entry>
  void Add(Entry entry) {
    auto shared = std::make_shared<const Entry>(std::move(entry));
    entries_.push_back({Entry::kKey, shared->name, shared, ""});
  }

 private:
  friend class Registry;

  struct Record {
    std::string key;
    std::string name;
    std::shared_ptr<const void> entry;
    std::string owner;
  };

  std::deque<OpDef> ops_;
  std::deque<OpDef> attachments_;
  std::vector<Record> entries_;
};

// All the operators, passes, formats and backends that a program knows. It must
// outlive every graph built with it. Reading it is thread-safe; Register is
// not.
class QMILL_API Registry {
 public:
  Registry() = default;
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;

  // Adds all that `function` registers, or nothing if it fails or throws.
  absl::Status Register(
      LibraryVersion owner,
      const std::function<absl::Status(Registrar&)>& function);
  // The version of a registered library or plugin, or null.
  const std::string* VersionOf(absl::string_view owner) const;

  absl::StatusOr<const OpDef*> FindOp(absl::string_view name) const;
  // Sorted by name.
  std::vector<const OpDef*> ops() const;

  template <typename Entry>
  absl::StatusOr<const Entry*> Find(absl::string_view name) const {
    QMILL_ASSIGN_OR_RETURN(const void* entry, FindEntry(Entry::kKey, name));
    return static_cast<const Entry*>(entry);
  }
  // In the order registered.
  template <typename Entry>
  std::vector<const Entry*> All() const {
    std::vector<const Entry*> all;
    for (const Registrar::Record& record : entries_) {
      if (record.key != Entry::kKey) continue;
      all.push_back(static_cast<const Entry*>(record.entry.get()));
    }
    return all;
  }

 private:
  absl::Status CheckAdditions(const Registrar& additions,
                              const std::string& owner) const;
  absl::StatusOr<const void*> FindEntry(absl::string_view key,
                                        absl::string_view name) const;

  std::map<std::string, std::string, std::less<>> versions_;
  std::map<std::string, OpDef, std::less<>> ops_;
  std::vector<Registrar::Record> entries_;
};

// Registers the standard operators and the text format.
QMILL_API absl::Status RegisterIr(Registry& registry);

}  // namespace qmill

#endif  // QMILL_IR_REGISTRY_H_
