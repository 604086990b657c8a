#include "runs/answer_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

[[noreturn]] void refuse_output(const fs::path& path, const std::string& cause) {
  throw InputError("output={} cannot be written: {}. Choose another file", path.string(), cause);
}

}  // namespace

void AnswerFile::check(const fs::path& path, bool resume) {
  if (is_folder(path) || !path.has_filename()) refuse_output(path, "it names a folder");
  if (is_file(path)) {
    if (resume || fs::file_size(path) == 0) return;
    throw InputError(
        "output={} already exists, and is never overwritten. Add resume=true to go on from where it ends, or "
        "choose another file",
        path.string());
  }
  if (resume && is_there(path))
    throw InputError("resume=true: {} is a pipe or a device, and cannot be read back", path.string());
}

AnswerFile::AnswerFile(fs::path path, bool resume) : path_(std::move(path)) {
  check(path_, resume);
  std::error_code error;
  if (path_.has_parent_path()) fs::create_directories(path_.parent_path(), error);
  if (error) refuse_output(path_, error.message());
  is_new_ = !is_taken(path_);
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse_output(path_, last_system_error());
  is_regular_ = is_file(path_);
  if (!is_regular_) return;
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    refuse_output(path_, "another run is writing it");
  earlier_.open(path_, std::ios::binary);
  if (!earlier_.is_open()) refuse_output(path_, "it cannot be read back");
}

AnswerFile::~AnswerFile() {
  if (!is_new_ || lseek(descriptor_, 0, SEEK_END) != 0) return;
  unlink(path_.c_str());
  unlink(note().c_str());
}

void AnswerFile::refuse_line(std::string_view complaint) const {
  throw InputError(
      "resume=true: {}, line {}, {}. The file is unchanged. Use the data and settings that it was begun "
      "with, or choose another output",
      path_.string(), lines_, complaint);
}

bool AnswerFile::skip_line(std::string_view start, std::string_view where) {
  for (std::string line; earlier_.is_open() && std::getline(earlier_, line);) {
    ++lines_;
    const bool is_last = earlier_.eof();                       // it has no line feed
    if (is_last) line.erase(line.find_last_not_of('\0') + 1);  // a power cut can leave zeros
    const bool is_blank = trim(line).empty();
    if (is_blank || (line.starts_with(start) && Json::accept(line))) {
      size_ += line.size() + (is_last ? 0 : 1);
      lacks_line_feed_ = is_last && !line.empty();
      if (is_blank) continue;
      return true;
    }
    const bool is_torn = is_last && (line.starts_with(start) || start.starts_with(line));
    if (!is_torn) refuse_line(fmt::format("is not an answer to {}", where));
  }
  if (earlier_.bad()) refuse_line("cannot be read");
  earlier_.close();
  return false;
}

void AnswerFile::check_author(const Json& author) const {
  if (size_ == 0 || !fs::exists(note())) return;
  const Json earlier = read_json_object(note());
  for (const auto& [what, value] : author.items()) {
    if (earlier.value(what, Json()) == value) continue;
    throw InputError(
        "resume=true: {} was begun with another {}. The file is unchanged. Use what it was begun with, or "
        "choose another output",
        path_.string(), what);
  }
}

std::optional<std::string> AnswerFile::earlier_precision() const {
  if (size_ == 0) return std::nullopt;
  const Json noted = fs::exists(note()) ? read_json_object(note()).value("precision", Json()) : Json();
  return noted.is_string() ? noted.get<std::string>() : "fp32";  // as the CPU was before it was noted
}

void AnswerFile::begin_writing(Json author, std::string_view precision) {
  for (std::string line; earlier_.is_open() && std::getline(earlier_, line);) {
    ++lines_;
    if (!trim(line).empty()) refuse_line("comes after the answer to the last row");
  }
  earlier_.close();
  check_author(author);
  author["precision"] = precision;
  // Behind a name such as /dev/stdout there may be a file, and no place for a note.
  if (is_regular_ && !fs::is_symlink(path_) && access(fs::absolute(path_).parent_path().c_str(), W_OK) == 0)
    write_file(note(), dump_json(author) + "\n");
  if (is_regular_ && ftruncate(descriptor_, static_cast<off_t>(size_)) != 0) fail(errno);
  if (lacks_line_feed_) append("\n");
}

void AnswerFile::fail(int error) const {
  const bool full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  throw RunError("cannot write {}: {}. {}{}", path_.string(), std::generic_category().message(error),
                 full ? "Free some space" : "Check the file and its disk",
                 is_regular_ ? ", and add resume=true: the answers that it holds are kept" : "");
}

void AnswerFile::append(std::string_view line) {
  if (!descriptor_.write_all(line)) {
    const int error = errno;
    // If this fails too, resuming drops the part.
    [[maybe_unused]] const int status = ftruncate(descriptor_, static_cast<off_t>(size_));
    fail(error);
  }
  size_ += line.size();
}

void AnswerFile::sync() const {
  if (is_regular_ && fdatasync(descriptor_) != 0 && errno != EINVAL) fail(errno);
}

}  // namespace burnish
