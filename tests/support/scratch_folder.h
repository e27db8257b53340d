// Files for one test.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace tensord {

// A new folder that is removed, with all that it holds, when this goes.
class ScratchFolder {
 public:
  ScratchFolder() {
    if (mkdtemp(path_.data()) == nullptr) std::abort();
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  std::string PathOf(std::string_view name) const { return path_ + "/" + std::string(name); }

  // Gives the file's path.
  std::string Write(std::string_view name, std::string_view bytes) const {
    std::ofstream(PathOf(name), std::ios::binary) << bytes;
    return PathOf(name);
  }
  // Empty if there is no such file.
  std::string Read(std::string_view name) const {
    std::ostringstream bytes;
    bytes << std::ifstream(PathOf(name), std::ios::binary).rdbuf();
    return bytes.str();
  }
  // The sorted names in this folder, or in one of its own.
  std::vector<std::string> List(std::string_view folder = "") const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(PathOf(folder))) {
      names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "tensord-test-XXXXXX";
};

// The path of another program of this build.
inline std::string BuiltProgram(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

}  // namespace tensord
