#include "qmill/ir/registry.h"

#include "qmill/ir/facets.h"

namespace qmill {
namespace {

absl::string_view KindOf(absl::string_view key) {
  return key.substr(0, key.find('/'));
}

}  // namespace

absl::Status Registry::CheckAdditions(const Registrar& additions,
                                      const std::string& owner) const {
  std::map<std::pair<std::string, std::string>, std::string> owners;
  for (const auto& [name, op] : ops_) owners[{"operator", name}] = op.owner();
  for (const auto& record : entries_) {
    owners[{record.key, record.name}] = record.owner;
  }
  const auto claim = [&](const std::string& key,
                         const std::string& name) -> absl::Status {
    const auto [it, added] = owners.insert({{key, name}, owner});
    QMILL_REQUIRE(added, KindOf(key), " '", name, "' is registered by both '",
                  it->second, "' and '", owner, "'");
    return absl::OkStatus();
  };
  for (const OpDef& op : additions.ops_) {
    QMILL_RETURN_IF_ERROR(claim("operator", op.name()));
    QMILL_REQUIRE(op.infer() || op.Find<Decompose>() != nullptr, "operator '",
                  op.name(), "' has no type inference, and no Decompose facet");
  }
  for (const auto& record : additions.entries_) {
    QMILL_RETURN_IF_ERROR(claim(record.key, record.name));
  }
  for (const OpDef& op : additions.attachments_) {
    QMILL_REQUIRE(owners.contains({"operator", op.name()}),
                  "cannot attach a facet to unknown operator '", op.name(),
                  "'");
  }
  return absl::OkStatus();
}

absl::Status Registry::Register(
    LibraryVersion owner,
    const std::function<absl::Status(Registrar&)>& function) {
  QMILL_REQUIRE(!versions_.contains(owner.name), "'", owner.name,
                "' is already registered");
  Registrar additions;
  QMILL_RETURN_IF_ERROR(Guarded([&] { return function(additions); }));
  QMILL_RETURN_IF_ERROR(CheckAdditions(additions, owner.name));

  versions_[owner.name] = owner.version;
  for (OpDef& op : additions.ops_) {
    op.owner_ = owner.name;
    op.registry_ = this;
    const std::string name = op.name();
    ops_.emplace(name, std::move(op));
  }
  for (OpDef& op : additions.attachments_) {
    ops_.at(op.name()).facets_.merge(op.facets_);
  }
  for (auto& record : additions.entries_) {
    record.owner = owner.name;
    entries_.push_back(std::move(record));
  }
  return absl::OkStatus();
}

const std::string* Registry::VersionOf(absl::string_view owner) const {
  const auto it = versions_.find(owner);
  return it == versions_.end() ? nullptr : &it->second;
}

absl::StatusOr<const OpDef*> Registry::FindOp(absl::string_view name) const {
  if (const auto it = ops_.find(name); it != ops_.end()) return &it->second;
  QMILL_REQUIRE(name.find('.') == name.npos, "unknown operator '", name,
                "'; load its plugin with --plugin");
  std::vector<std::string> names;
  names.reserve(ops_.size());
  for (const auto& entry : ops_) names.push_back(entry.first);
  return UnknownName("operator", name, names);
}

std::vector<const OpDef*> Registry::ops() const {
  std::vector<const OpDef*> all;
  all.reserve(ops_.size());
  for (const auto& entry : ops_) all.push_back(&entry.second);
  return all;
}

absl::StatusOr<const void*> Registry::FindEntry(absl::string_view key,
                                                absl::string_view name) const {
  std::vector<std::string> names;
  for (const auto& record : entries_) {
    if (record.key != key) continue;
    if (record.name == name) return record.entry.get();
    names.push_back(record.name);
  }
  return UnknownName(KindOf(key), name, names);
}

}  // namespace qmill
