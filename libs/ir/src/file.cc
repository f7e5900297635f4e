#include "qmill/ir/file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"

namespace qmill {
namespace {

namespace fs = std::filesystem;

absl::Status FileError(const fs::path& path, absl::string_view action,
                       std::error_code error) {
  return {
      absl::ErrnoToStatusCode(error.value()),
      absl::StrCat(path.string(), ": cannot ", action, ": ", error.message())};
}

std::error_code LastError() { return {errno, std::generic_category()}; }

std::error_code WriteAll(const fs::path& path, absl::string_view bytes,
                         bool sync) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return LastError();
  const bool written =
      std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
      std::fflush(file) == 0 && (!sync || fsync(fileno(file)) == 0);
  const std::error_code error = written ? std::error_code() : LastError();
  return std::fclose(file) != 0 && !error ? LastError() : error;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) return FileError(path, "read", error);
  QMILL_REQUIRE(size <= INT32_MAX, path.string(),
                ": the file is over the limit of 2 GiB");
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), std::ssize(bytes))) {
    return FileError(path, "read", LastError());
  }
  return bytes;
}

absl::Status WriteFile(const fs::path& path, absl::string_view bytes) {
  std::error_code error;
  // A rename would replace a device or a pipe, such as /dev/stdout.
  if (fs::is_other(path, error)) {
    error = WriteAll(path, bytes, /*sync=*/false);
  } else {
    const fs::path temporary =
        absl::StrCat(path.string(), ".", gettid(), ".tmp");
    error = WriteAll(temporary, bytes, /*sync=*/true);
    if (!error) fs::rename(temporary, path, error);
    std::error_code ignored;
    fs::remove(temporary, ignored);
  }
  return error ? FileError(path, "write", error) : absl::OkStatus();
}

std::string ExtensionOf(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

}  // namespace qmill
