// The helpers that both ends share.
#include <random>

#include "proto/wire/convert.h"
#include "proto/wire/protocol.h"
#include "tests/server/raw_client.h"

namespace tensord::wire {
namespace {

// The same bytes, cut at random.
Incoming InPieces(const std::string& bytes, std::mt19937& random) {
  Incoming incoming;
  for (Bytes rest = AsBytes(bytes); !rest.empty();) {
    incoming.pieces.push_back(rest.first(std::min<size_t>(random() % 9, rest.size())));
    rest = rest.subspan(incoming.pieces.back().size());
  }
  return incoming;
}

TEST(Framing, DataGoesAroundProtobufWhereverThePiecesEnd) {
  std::mt19937 random(1);
  for (size_t size = 0; size < 300; ++size) {
    const auto header = FromText<v1::TransferToServerRequest>("range { transfer: 300 offset: 9 }");
    std::string data(size, '\0');
    for (char& byte : data) byte = static_cast<char>(random());
    // A field that this release does not know follows the data.
    const std::string sent = Serialize(header, AsBytes(data), nullptr).head + data + "\x48\x05";

    v1::TransferToServerRequest whole;
    ASSERT_OK(Parse(InPieces(sent, random), whole));
    EXPECT_EQ(whole.data(), data);
    v1::TransferToServerRequest rest;
    ASSERT_OK_AND_ASSIGN(const Pieces pieces, ParseAroundData(InPieces(sent, random), rest));
    std::string found(TotalSize(pieces), '\0');
    CopyPieces(pieces, std::as_writable_bytes(std::span(found)), 0);
    EXPECT_EQ(found, data);
    EXPECT_EQ(rest.range().transfer(), 300);
    EXPECT_EQ(rest.data(), "");
    if (size == 0) continue;
    const std::string truncated = sent.substr(0, sent.size() - 3);
    EXPECT_FALSE(ParseAroundData(InPieces(truncated, random), rest).ok());
  }
}

TEST(Framing, ACopyFromFarMovesEveryByteAndNoOther) {
  for (const size_t size : {0, 63, 256 << 10, (512 << 10) + 77}) {
    std::string source(size + 1, 0);
    for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<char>(i % 251);
    std::string out(size + 1, '!');
    CopyFromFar(AsBytes(source).subspan(1), reinterpret_cast<std::byte*>(out.data()));
    EXPECT_TRUE(out == source.substr(1) + "!") << size;
  }
}

TEST(Framing, StructureLeavesOutNestedStrings) {
  std::mt19937 random(1);
  v1::SessionRequest batch;
  batch.add_requests()->mutable_compile()->set_program(std::string(5000, 'x'));
  const std::string bytes = batch.SerializeAsString();
  EXPECT_EQ(StructureBytes(InPieces(bytes, random), batch), bytes.size() - 5000);
}

TEST(Convert, ASignatureMayNestAsDeepAsAProgram) {
  Signature signature{.name = "deep", .result = Shape(ElementType::kF32, {2, 3}, {{0, 1}})};
  for (int i = 0; i < 256; ++i) signature.result = Shape::Tuple({Shape::Token(), signature.result});
  const std::string bytes = ToProto(signature).SerializeAsString();
  v1::Signature parsed;
  ASSERT_OK(Parse({{AsBytes(bytes)}}, parsed));
  EXPECT_EQ(FromProto(parsed).value().result, signature.result);
}

TEST(Convert, ElementTypesHaveTheProtocolsNumbers) {
  EXPECT_EQ(v1::ElementType_descriptor()->value_count(), AllElementTypes().size() + 1);
  for (const ElementType type : AllElementTypes()) {
    EXPECT_THAT(v1::ElementType_Name(static_cast<v1::ElementType>(type)),
                testing::StrCaseEq(std::string(Name(type))));
  }
}

TEST(Text, OnlyInvalidUtf8IsEscaped) {
  EXPECT_EQ(ValidUtf8("aé€😀"), "aé€😀");
  EXPECT_EQ(ValidUtf8("\xff|\xc0\x80|\xed\xa0\x80|\xe2\x82"),
            R"(\xff|\xc0\x80|\xed\xa0\x80|\xe2\x82)");
  EXPECT_EQ(Quoted("é\n'%s"), R"('é\n\'%s')");
}

TEST(Address, TakesItsFormsAndNoOthers) {
  for (const char* text :
       {"127.0.0.1:7470", "gpu-box.lab:1", "[::1]:0", "unix:/a b", "unix:s", "tls://[::1]:2"}) {
    EXPECT_EQ(Address::Parse(text).value().ToString(), text);
  }
  EXPECT_EQ(Address::Parse("unix:///run/s").value().path, "/run/s");
  for (const char* text :
       {"", "host", ":1", "host:", "host:65536", "::1:5", "http://a:1", "unix:", "tls://unix:s"}) {
    EXPECT_THAT(Address::Parse(text), StatusIs(absl::StatusCode::kInvalidArgument)) << text;
  }
}

}  // namespace
}  // namespace tensord::wire
