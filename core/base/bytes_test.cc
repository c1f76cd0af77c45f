#include "core/base/bytes.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/base/wide_int.h"

namespace stepscope {
namespace {

std::string Block(std::string_view values) {
  ByteWriter writer;
  writer.Raw(values);
  return writer.Finish();
}

TEST(BytesTest, TheLayoutIsAFormatThenVarintsThenAChecksum) {
  ByteWriter writer;
  writer.Uint(300);
  writer.Int(-2);
  writer.Text("ab");
  writer.Round(-5'000'000);
  // 5 << 4 | millions << 2 | negative << 1.
  EXPECT_EQ(writer.view(), "\xac\x02\x03\x02\x61\x62\x5a");
  // Format 2, and the low bits of that byte's XXH3, 0x9e93dfff, inverted.
  EXPECT_EQ(Block(""), std::string("\x02\x00\x20\x6c\x61", 5));
}

TEST(BytesTest, ABlockOfANewerFormatSaysSo) {
  EXPECT_EQ(ByteReader("\x03\x12\x10\x92\xea").Finish("a run"),
            absl::DataLossError("cannot read a run: its format, 3, is newer "
                                "than this server's, 2; upgrade the server"));
}

TEST(BytesTest, ABlockOfFormat1IsNeverMisread) {
  // The value 2, which looks like a format.
  EXPECT_EQ(ByteReader("\x02\xff\xdf\x93\x9e").Finish("a run"),
            absl::DataLossError("the store is damaged: cannot read a run"));
}

TEST(BytesTest, ValuesComeBack) {
  const std::string text("a\0\xff", 3);
  ByteWriter writer;
  for (int bit = 0; bit < 64; ++bit) {
    writer.Uint(uint64_t{1} << bit);
    writer.Uint(UINT64_MAX >> bit);
    writer.Int(INT64_MIN >> bit);
    writer.Int(INT64_MAX >> bit);
  }
  writer.OptionalInt(std::nullopt);
  writer.OptionalInt(0);
  writer.Text(text);
  writer.Text("");
  const std::string block = writer.Finish();
  EXPECT_EQ(writer.view(), "");

  ByteReader reader(block);
  for (int bit = 0; bit < 64; ++bit) {
    EXPECT_EQ(reader.Uint(), uint64_t{1} << bit);
    EXPECT_EQ(reader.Uint(), UINT64_MAX >> bit);
    EXPECT_EQ(reader.Int(), INT64_MIN >> bit);
    EXPECT_EQ(reader.Int(), INT64_MAX >> bit);
  }
  EXPECT_EQ(reader.OptionalInt(), std::nullopt);
  EXPECT_EQ(reader.OptionalInt(), 0);
  EXPECT_EQ(reader.Text(), text);
  EXPECT_EQ(reader.Text(), "");
  EXPECT_TRUE(reader.Finish("values").ok());
}

TEST(BytesTest, WideNumbersOfEverySizeAndScaleComeBack) {
  std::mt19937_64 random(1);
  std::vector<Uint192> values = {0};
  for (int bit = 0; bit < 192; ++bit) {
    const Uint192 power = Uint192{1} << bit;
    const Uint192 noise =
        Uint192{random()} << 128 | Uint192{random()} << 64 | random();
    for (const Uint192 scale :
         {1LL, 1'000LL, 1'000'000LL, 1'000'000'000'000LL}) {
      values.insert(values.end(), {power * scale, (power - 1) * scale,
                                   (noise >> bit) * scale});
    }
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const auto positive = static_cast<Int128>(values[i] % (Uint192{1} << 120));
    const Int128 negative = -positive;
    ByteWriter writer;
    writer.RoundSquares(values[i]);
    writer.Round(positive);
    writer.Round(negative);
    const std::string block = writer.Finish();

    ByteReader reader(block);
    ASSERT_TRUE(reader.RoundSquares() == values[i]) << i;
    ASSERT_TRUE(reader.Round() == positive) << i;
    ASSERT_TRUE(reader.Round() == negative) << i;
    ASSERT_TRUE(reader.Finish("numbers").ok()) << i;
  }
}

TEST(BytesTest, EveryCutAndEveryFlippedBitIsAFault) {
  const std::string block = Block("some values");
  ASSERT_TRUE(ByteReader(block).ok());
  for (size_t size = 0; size < block.size(); ++size) {
    EXPECT_FALSE(ByteReader(std::string_view(block).substr(0, size)).ok());
  }
  for (size_t bit = 0; bit < 8 * block.size(); ++bit) {
    std::string damaged = block;
    damaged[bit / 8] ^= 1 << (bit % 8);
    EXPECT_FALSE(ByteReader(damaged).ok()) << bit;
  }
}

TEST(BytesTest, TheFirstFaultSticksAndIsNamed) {
  const std::string block = Block("\x07\x01\x01");
  ByteReader reader(block);
  EXPECT_EQ(reader.Below(7), 0);
  EXPECT_EQ(reader.Uint(), 0);
  EXPECT_EQ(reader.Text(), "");
  EXPECT_EQ(reader.Finish("an index"),
            absl::DataLossError("the store is damaged: cannot read an index"));
}

TEST(BytesTest, AValueMustEndWithinTheBlock) {
  const auto fails = [](std::string_view values, auto read) {
    const std::string block = Block(values);
    ByteReader reader(block);
    (reader.*read)();
    return !reader.ok();
  };
  EXPECT_TRUE(fails("\x80", &ByteReader::Uint));
  EXPECT_TRUE(fails(std::string(10, '\x80') + '\x01', &ByteReader::Uint));
  EXPECT_TRUE(fails("\x01\x01\x01", &ByteReader::Round));
  // 2^120 + 1, which no sum reaches.
  EXPECT_TRUE(fails("\x01\x01" + std::string(8, '\x80') + '\x01' + '\0',
                    &ByteReader::Round));
  EXPECT_TRUE(fails("\x03xy", &ByteReader::Text));
  EXPECT_TRUE(fails("\x03xy", &ByteReader::Count));
  EXPECT_FALSE(fails("\x02xy", &ByteReader::Count));
}

TEST(BytesTest, BytesLeftOverAreAFault) {
  const std::string block = Block("\x01\x02");
  ByteReader reader(block);
  EXPECT_EQ(reader.Uint(), 1);
  EXPECT_TRUE(absl::IsDataLoss(reader.Finish("one value")));
}

}  // namespace
}  // namespace stepscope
