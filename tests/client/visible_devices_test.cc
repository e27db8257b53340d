// TENSORD_VISIBLE_DEVICES.
#include "tests/client/fixture.h"

namespace tensord {
namespace {

using testing::Field;

class VisibleDevicesTest : public DaemonTest {
 protected:
  void SetUp() override { Start({"--cpu-devices", "3"}); }

  Result<Client> ConnectSeeing(const char* list) {
    const std::string address = client().devices()[0].server;
    const ScopedVariable visible("TENSORD_VISIBLE_DEVICES", list);
    return Client::Connect({.address = address});
  }
};
ON_LINKS(VisibleDevicesTest, Link::kUnix);

TEST_P(VisibleDevicesTest, OthersAreNeitherListedNorUsable) {
  const Client limited = Must(ConnectSeeing("cpu:2, cpu:1"));
  const auto are_those =
      ElementsAre(Field(&DeviceInfo::name, "cpu:1"), Field(&DeviceInfo::name, "cpu:2"));
  EXPECT_THAT(limited.devices(), are_those);
  EXPECT_THAT(Must(limited.ListDevices()), are_those);
  EXPECT_EQ(UploadInts(limited, {1}).device(), "cpu:1");
  const auto is_hidden =
      StatusIs(StatusCode::kFailedPrecondition, HasSubstr("hides the device cpu:0"));
  EXPECT_THAT(limited.Compile(harness::Increment(), {}, "cpu:0"), is_hidden);
  ASSERT_OK(client().Publish("model", {{"w", UploadInts(client(), {1})}}));
  EXPECT_THAT(limited.Lookup("model"), is_hidden);
}

TEST_P(VisibleDevicesTest, ABackEndStandsForItsDevicesAndAMistakeIsNamed) {
  EXPECT_EQ(Must(ConnectSeeing("cpu")).devices().size(), 3);
  EXPECT_EQ(Must(ConnectSeeing("")).devices().size(), 4);
  EXPECT_THAT(ConnectSeeing("0"),
              StatusIs(StatusCode::kNotFound, HasSubstr("'0', but the devices are cpu:0")));
}

}  // namespace
}  // namespace tensord
