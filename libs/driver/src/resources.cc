#include "resources.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "qmill/ir/file.h"

namespace qmill {

namespace fs = std::filesystem;

// This code is in PREFIX/lib as a shared library, or else in PREFIX/bin.
fs::path OwnPrefix() {
  Dl_info info;
  link_map* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&OwnPrefix), &info,
          reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  const bool is_library = module != nullptr && module->l_name[0] != '\0';
  std::error_code ignored;
  return fs::canonical(is_library ? module->l_name : "/proc/self/exe", ignored)
      .parent_path()
      .parent_path();
}

Resources::Resources(const ResourceKind& kind, const fs::path& prefix)
    : kind_(kind) {
  const char* list =
      kind.path_variable != nullptr ? std::getenv(kind.path_variable) : nullptr;
  for (const absl::string_view folder :
       absl::StrSplit(absl::NullSafeStringView(list), ':', absl::SkipEmpty())) {
    folders_.emplace_back(std::string(folder));
  }
  folders_.push_back(prefix / kind.folder);
}

std::vector<std::string> Resources::Names() const {
  std::vector<std::string> names;
  for (const fs::path& folder : folders_) {
    std::error_code error;
    for (fs::directory_iterator it(folder, error), end; it != end;
         it.increment(error)) {
      if (it->path().extension() == kind_.extension)
        names.push_back(it->path().stem());
    }
  }
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<fs::path> Resources::FindByName(const std::string& name) const {
  const std::vector<std::string> names = Names();
  if (std::ranges::binary_search(names, name)) {
    for (const fs::path& folder : folders_) {
      fs::path path = folder / (name + kind_.extension);
      std::error_code ignored;
      if (fs::exists(path, ignored)) return path;
    }
  }
  QMILL_REQUIRE(!names.empty(), "unknown ", kind_.noun, " '", name,
                "'; there is none in ", folders_.back().string());
  return UnknownName(kind_.noun, name, names);
}

absl::StatusOr<fs::path> Resources::Find(const std::string& name_or_path,
                                         const fs::path& base) const {
  const std::string extension = ExtensionOf(name_or_path);
  const bool is_path =
      name_or_path.find('/') != std::string::npos ||
      extension == kind_.extension ||
      (kind_.other_extension != nullptr && extension == kind_.other_extension);
  return is_path ? base / name_or_path : FindByName(name_or_path);
}

}  // namespace qmill
