#include <zip.h>

#include <fstream>

#include "absl/strings/strip.h"
#include "npy.h"
#include "qmill/ir/file.h"

namespace qmill {
namespace {

namespace fs = std::filesystem;

class FileStream : public ByteStream {
 public:
  explicit FileStream(const fs::path& path) : file_(path, std::ios::binary) {}
  bool Read(char* buffer, int64_t count) override {
    return static_cast<bool>(file_.read(buffer, count));
  }

 private:
  std::ifstream file_;
};

class ZipStream : public ByteStream {
 public:
  ZipStream(std::shared_ptr<zip_t> archive, int64_t index, int64_t size)
      : archive_(std::move(archive)),
        entry_(zip_fopen_index(archive_.get(), index, 0), zip_fclose),
        left_(size) {}

  bool Read(char* buffer, int64_t count) override {
    if (entry_ == nullptr || zip_fread(entry_.get(), buffer, count) != count)
      return false;
    // libzip compares the checksum when it is asked for more than there is.
    char beyond = 0;
    left_ -= count;
    return left_ > 0 || zip_fread(entry_.get(), &beyond, 1) == 0;
  }

 private:
  std::shared_ptr<zip_t> archive_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry_;
  int64_t left_;
};

}  // namespace

absl::StatusOr<ByteSource> SourceOfFile(const fs::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  QMILL_REQUIRE(!error, "cannot read: ", error.message());
  return ByteSource{size,
                    [path] { return std::make_unique<FileStream>(path); }};
}

absl::StatusOr<std::map<std::string, ByteSource>> ListArrays(
    const fs::path& path) {
  std::map<std::string, ByteSource> arrays;
  if (ExtensionOf(path) == ".npy") {
    QMILL_ASSIGN_OR_RETURN(arrays["x"], SourceOfFile(path));
    return arrays;
  }
  zip_t* opened = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  QMILL_REQUIRE(opened != nullptr,
                "cannot read this as a .npz; it may be empty or truncated");
  const std::shared_ptr<zip_t> archive(opened, zip_discard);
  for (int64_t i = 0; i < zip_get_num_entries(opened, 0); ++i) {
    zip_stat_t stat;
    QMILL_REQUIRE(zip_stat_index(opened, i, 0, &stat) == 0,
                  zip_strerror(opened));
    const auto size = static_cast<int64_t>(stat.size);
    arrays[std::string(absl::StripSuffix(stat.name, ".npy"))] = {
        size, [=] { return std::make_unique<ZipStream>(archive, i, size); }, i};
  }
  return arrays;
}

}  // namespace qmill
