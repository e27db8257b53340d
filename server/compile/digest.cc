#include "server/compile/digest.h"

#include <absl/strings/escaping.h>
#include <link.h>
#include <openssl/evp.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

namespace tensord::server {
namespace {

std::string_view FindBuildIdNote(const char* notes, size_t size, size_t alignment) {
  const auto aligned = [&](size_t offset) { return (offset + alignment - 1) & ~(alignment - 1); };
  for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= size;) {
    const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + offset);
    const size_t contents = aligned(offset + sizeof(*note) + note->n_namesz);
    if (note->n_type == NT_GNU_BUILD_ID) return {notes + contents, note->n_descsz};
    offset = aligned(contents + note->n_descsz);
  }
  return {};
}

int AppendBuildId(dl_phdr_info* object, size_t /*size*/, void* id) {
  for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    *static_cast<std::string*>(id) +=
        FindBuildIdNote(reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr),
                        segment.p_memsz, segment.p_align == 8 ? 8 : 4);
  }
  return 1;  // Stops after the first object, which is the program itself.
}

}  // namespace

std::string Digest(std::initializer_list<std::string_view> parts) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  bool ok = context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1;
  for (const std::string_view part : parts) {
    const uint64_t size = part.size();
    ok = ok && EVP_DigestUpdate(context.get(), &size, sizeof(size)) == 1 &&
         EVP_DigestUpdate(context.get(), part.data(), size) == 1;
  }
  std::array<unsigned char, kDigestLength / 2> digest;
  ok = ok && EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) == 1;
  if (!ok) std::abort();  // A wrong key could hand out another program's plan.
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

std::string BuildId() {
  std::string id;
  dl_iterate_phdr(AppendBuildId, &id);
  return id;
}

}  // namespace tensord::server
