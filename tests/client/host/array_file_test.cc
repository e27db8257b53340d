#include "tensord/array_file.h"

#include <sys/stat.h>

#include <thread>

#include "client/host/npy.h"
#include "core/base/file.h"
#include "tests/support/literals.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace tensord {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kCollections[] = {"stored.npz", "compressed.npz", "arrays.safetensors"};

std::string SamplePath(const std::string& name) { return SAMPLES + name; }
std::string SampleBytes(const std::string& name) { return ReadWholeFile(SamplePath(name)).value(); }

Literal OneToSix(const std::string& type) {
  return ParseLiteral(type + "[2,3] {{1, 2, 3}, {4, 5, 6}}");
}

NamedLiterals CollectionValues() {
  return {{"x", OneToSix("f32")},
          {"dense/é:0", ParseLiteral("s64[] 7")},
          {"none", *Literal::Zeros(Shape(ElementType::kPred, {0, 2}))}};
}

TEST(ArrayFile, ReadsWhatNumPySaves) {
  const std::pair<std::string, const char*> cases[] = {
      {"version1", "f32"},           {"version2", "f32"},  {"version3", "f32"},
      {"fortran_big_endian", "f32"}, {"bfloat16", "bf16"}, {"float8_e4m3fn", "f8e4m3fn"},
      {"float8_e5m2", "f8e5m2"}};
  for (const auto& [name, type] : cases) {
    ASSERT_OK_AND_ASSIGN(const Literal literal,
                         LoadNpy(SamplePath(name + ".npy"), ParseElementType(type)));
    EXPECT_EQ(literal, OneToSix(type)) << name;
  }
}

TEST(ArrayFile, ReadsCollectionsFromFilesAndPipes) {
  for (const char* name : kCollections) {
    ASSERT_OK_AND_ASSIGN(const NamedLiterals arrays, LoadArrays(SamplePath(name)));
    EXPECT_EQ(arrays, CollectionValues()) << name;

    const ScratchFolder folder;
    ASSERT_EQ(mkfifo(folder.PathOf("pipe").c_str(), 0600), 0);
    const std::jthread writer([&] { folder.Write("pipe", SampleBytes(name)); });
    ASSERT_OK_AND_ASSIGN(const NamedLiterals piped, LoadArrays(folder.PathOf("pipe")));
    EXPECT_EQ(piped, arrays);
  }
}

TEST(ArrayFile, ListsKeysAndNamesAMissingOne) {
  ASSERT_OK_AND_ASSIGN(const ArrayFile file, ArrayFile::Open(SamplePath("compressed.npz")));
  EXPECT_THAT(file.keys(), ElementsAre("x", "dense/é:0", "none"));
  EXPECT_EQ(file.ShapeOf("x")->ToString(), "f32[2,3]");
  EXPECT_THAT(file.Read("y"), StatusIs(StatusCode::kNotFound,
                                       HasSubstr("no array 'y'; it holds 'x', 'dense/é:0'")));
  EXPECT_THAT(LoadNpy(file.path()).status().message(), HasSubstr("is not a .npy file"));
}

TEST(ArrayFile, RefusesOtherFilesByName) {
  const ScratchFolder folder;
  const std::pair<std::string, const char*> cases[] = {
      {SamplePath("objects.npy"), "pickled"},
      {SamplePath("list.pickle"), "pickled"},
      {folder.Write("deep", host::NpyHeader(Shape(ElementType::kU8, Dims(65, 0)))),
       "65 dimensions"},
      {folder.Write("empty", ""), "it is empty"},
      {folder.Write("table.csv", "1,2,3\n4,5,6\n"), "not a .npy, .npz or safetensors file"},
      {folder.Write("model", "version https://git-lfs.github.com/spec/v1\n"), "Git LFS"},
      {folder.PathOf("absent"), "No such file"},
      {folder.path(), "Is a directory"}};
  for (const auto& [path, cause] : cases) {
    EXPECT_THAT(LoadArrays(path).status().message(), AllOf(HasSubstr(path), HasSubstr(cause)));
  }
}

TEST(ArrayFile, RefusesEveryTruncation) {
  const ScratchFolder folder;
  for (const char* name : {"version2.npy", "compressed.npz", "arrays.safetensors"}) {
    const std::string bytes = SampleBytes(name);
    for (size_t size = 9; size < bytes.size(); ++size) {
      EXPECT_THAT(LoadArrays(folder.Write(name + std::to_string(size), bytes.substr(0, size)))
                      .status()
                      .message(),
                  HasSubstr("truncated"))
          << size << " bytes of " << name;
    }
  }
}

TEST(ArrayFile, NoDamagedByteOfAnArchiveChangesAValue) {
  const ScratchFolder folder;
  for (const char* name : {"stored.npz", "compressed.npz"}) {
    const std::string bytes = SampleBytes(name);
    for (size_t i = 0; i < bytes.size(); ++i) {
      std::string damaged = bytes;
      damaged[i] ^= 0x41;
      const Result<ArrayFile> file =
          ArrayFile::Open(folder.Write(name + std::to_string(i), damaged));
      const Result<Literal> x = file.ok() ? file->Read("x") : file.status();
      EXPECT_TRUE(!x.ok() || *x == OneToSix("f32")) << "byte " << i << " of " << name;
    }
  }
}

TEST(ArrayFile, RefusesTensorsThatShareBytes) {
  const ScratchFolder folder;
  std::string bytes = SampleBytes("arrays.safetensors");
  bytes.replace(bytes.find("[8,32]"), 6, "[0,24]");
  EXPECT_THAT(LoadArrays(folder.Write("shared", bytes)).status().message(), HasSubstr("overlap"));
}

TEST(ArrayFile, SavesWhatItReadsBack) {
  const ScratchFolder folder;
  const std::string path = folder.PathOf("a é");
  const Literal columns = *OneToSix("f32").WithLayout({{0, 1}});
  ASSERT_OK(SaveNpy(path, columns));
  EXPECT_EQ(folder.Read("a é"), SampleBytes("version1.npy"));

  NamedLiterals given = CollectionValues();
  given["x"] = columns;
  for (const auto save : {SaveNpz, SaveSafetensors}) {
    ASSERT_OK(save(path, given));
    EXPECT_EQ(*LoadArrays(path), CollectionValues());
    ASSERT_OK(save(path, {}));
    EXPECT_EQ(*LoadArrays(path), NamedLiterals());
  }
  EXPECT_THAT(folder.List(), ElementsAre("a é"));
}

TEST(ArrayFile, AFailedSaveLeavesThingsAsTheyWere) {
  const ScratchFolder folder;
  const std::string path = folder.Write("kept", "old");
  EXPECT_THAT(SaveSafetensors(path, {{"x", OneToSix("s4")}}).message(),
              HasSubstr("cannot hold s4"));
  EXPECT_THAT(SaveSafetensors(path, {{"\xff", Literal()}}).message(), HasSubstr("UTF-8"));
  EXPECT_THAT(SaveNpz(folder.PathOf("absent/a"), CollectionValues()).message(),
              HasSubstr("absent/a"));
  EXPECT_THAT(SaveNpy(folder.path(), Literal()).message(), HasSubstr("not a regular file"));
  EXPECT_THAT(folder.List(), ElementsAre("kept"));
  EXPECT_EQ(folder.Read("kept"), "old");
}

}  // namespace
}  // namespace tensord
