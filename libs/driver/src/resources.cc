#include "resources.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "qmill/ir/file.h"

namespace qmill {
namespace {

namespace fs = std::filesystem;

// This code is in PREFIX/lib as a shared library, or else in PREFIX/bin.
fs::path Prefix() {
  Dl_info info;
  link_map* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&Prefix), &info,
          reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  const bool is_library = module != nullptr && module->l_name[0] != '\0';
  std::error_code ignored;
  return fs::canonical(is_library ? module->l_name : "/proc/self/exe", ignored)
      .parent_path()
      .parent_path();
}

std::vector<fs::path> Folders(const ResourceKind& kind) {
  std::vector<fs::path> folders;
  const char* list =
      kind.path_variable != nullptr ? std::getenv(kind.path_variable) : nullptr;
  for (const absl::string_view folder :
       absl::StrSplit(absl::NullSafeStringView(list), ':', absl::SkipEmpty())) {
    folders.emplace_back(std::string(folder));
  }
  folders.push_back(Prefix() / kind.folder);
  return folders;
}

}  // namespace

std::vector<std::string> ResourceNames(const ResourceKind& kind) {
  std::vector<std::string> names;
  for (const fs::path& folder : Folders(kind)) {
    std::error_code error;
    for (fs::directory_iterator it(folder, error), end; it != end;
         it.increment(error)) {
      if (it->path().extension() == kind.extension)
        names.push_back(it->path().stem());
    }
  }
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<fs::path> FindResource(const ResourceKind& kind,
                                      const std::string& name_or_path,
                                      const fs::path& base) {
  const std::string extension = ExtensionOf(name_or_path);
  if (name_or_path.find('/') != std::string::npos ||
      extension == kind.extension || extension == ".yml") {
    return base / name_or_path;
  }
  for (const fs::path& folder : Folders(kind)) {
    fs::path path = folder / (name_or_path + kind.extension);
    std::error_code ignored;
    if (fs::exists(path, ignored)) return path;
  }
  return UnknownName(kind.noun, name_or_path, ResourceNames(kind));
}

}  // namespace qmill
