#include "qmill/ir/file.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <memory>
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

std::error_code WriteAll(const fs::path& path, const Filler& fill, bool sync) {
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      std::fopen(path.c_str(), "wb"), std::fclose);
  if (file == nullptr) return LastError();
  const bool written =
      fill([&](absl::string_view bytes) {
        return bytes.empty() ||
               std::fwrite(bytes.data(), bytes.size(), 1, file.get()) == 1;
      }) &&
      std::fflush(file.get()) == 0 && (!sync || fsync(fileno(file.get())) == 0);
  const std::error_code error = written ? std::error_code() : LastError();
  return std::fclose(file.release()) != 0 && !error ? LastError() : error;
}

Filler FillerOf(absl::string_view bytes) {
  return [bytes](const ByteSink& sink) { return sink(bytes); };
}

// The drafts in progress, in a form that a signal handler may read.
std::array<std::atomic<const char*>, 64> drafts_in_progress;

void Exchange(const char* before, const char* after) {
  for (std::atomic<const char*>& slot : drafts_in_progress) {
    const char* expected = before;
    if (slot.compare_exchange_strong(expected, after)) return;
  }
}

// A file that is written under another name until it is complete.
class Draft {
 public:
  Draft() = default;
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove(temporary_, ignored);
    Exchange(temporary_.c_str(), nullptr);
  }

  std::error_code Write(const fs::path& path, const Filler& fill,
                        size_t number) {
    std::error_code error;
    const fs::file_status old = fs::status(path, error);
    if (fs::is_directory(old))
      return std::make_error_code(std::errc::is_a_directory);
    // A rename would replace a device or a pipe, such as /dev/stdout.
    if (fs::is_other(old)) return WriteAll(path, fill, /*sync=*/false);
    target_ = fs::weakly_canonical(path, error);
    if (error) return error;
    // Hidden, so that what a kill leaves is not taken for data.
    temporary_ = target_.parent_path() /
                 absl::StrCat(".qmill-", gettid(), "-", number, ".tmp");
    Exchange(nullptr, temporary_.c_str());
    error = WriteAll(temporary_, fill, /*sync=*/true);
    // Some file systems have no permissions to keep.
    std::error_code ignored;
    if (fs::exists(old))
      fs::permissions(temporary_, old.permissions(), ignored);
    return error;
  }

  std::error_code Publish() {
    std::error_code error;
    if (!temporary_.empty()) fs::rename(temporary_, target_, error);
    return error;
  }

 private:
  fs::path target_;
  fs::path temporary_;
};

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path, int64_t max_bytes) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  if (error) return FileError(path, "read", error);
  QMILL_REQUIRE(size <= max_bytes, path.string(), ": the file has ", size,
                " bytes, over the limit of ", max_bytes);
  return Guarded([&]() -> absl::StatusOr<std::string> {
    std::string bytes(size, '\0');
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), size)) {
      return FileError(path, "read", LastError());
    }
    return bytes;
  });
}

absl::StatusOr<Tensor> ViewFile(const fs::path& path) {
  constexpr int64_t kLargestCopied = 4 << 20;
  std::error_code error;
  if (fs::file_size(path, error) > kLargestCopied) return Tensor::MapFile(path);
  QMILL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  return TensorOfBytes(bytes);
}

Tensor TensorOfBytes(absl::string_view bytes) {
  Tensor tensor({ScalarType::kUint8, {std::ssize(bytes)}});
  std::copy_n(bytes.data(), bytes.size(), tensor.mutable_data<char>());
  return tensor;
}

absl::Status WriteFiles(absl::Span<const OutputFile> files) {
  std::vector<Draft> drafts(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    if (const std::error_code error =
            drafts[i].Write(files[i].path, FillerOf(files[i].bytes), i)) {
      return FileError(files[i].path, "write", error);
    }
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (const std::error_code error = drafts[i].Publish()) {
      return FileError(files[i].path, "write", error);
    }
  }
  return absl::OkStatus();
}

absl::Status WriteFile(const fs::path& path, absl::string_view bytes) {
  return WriteFiles({OutputFile{path, bytes}});
}

absl::Status WriteFileInParts(const fs::path& path, const Filler& fill) {
  Draft draft;
  std::error_code error = draft.Write(path, fill, 0);
  if (!error) error = draft.Publish();
  return error ? FileError(path, "write", error) : absl::OkStatus();
}

absl::Status CheckWritable(const fs::path& path) {
  std::error_code error;
  // Opening a pipe would wait for its reader, and then end its input.
  if (fs::is_other(path, error)) return absl::OkStatus();
  error = Draft().Write(path, FillerOf(""), 0);
  return error ? FileError(path, "write", error) : absl::OkStatus();
}

void RemoveDrafts() {
  for (const std::atomic<const char*>& slot : drafts_in_progress) {
    if (const char* path = slot) unlink(path);
  }
}

std::string ExtensionOf(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

}  // namespace qmill
