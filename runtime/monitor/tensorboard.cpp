#include "runtime/monitor/tensorboard.h"

#include <unistd.h>

#include <bit>
#include <cerrno>

#include "utils/host.h"
#include "utils/text.h"

// The five protobuf fields that scalars need are encoded directly, since a second protobuf in the
// process would clash with LibTorch's.
namespace braid {
namespace {

static_assert(std::endian::native == std::endian::little);

enum class WireType : uint8_t { varint = 0, eight_bytes = 1, bytes = 2, four_bytes = 5 };

template <class Number>
std::string raw_bytes(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(unsigned number, WireType type, const std::string& content) {
  return varint(number << 3 | static_cast<unsigned>(type)) +
         (type == WireType::bytes ? varint(content.size()) : "") + content;
}

// CRC-32C, masked as in TFRecord.
std::string checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78U;
  }
  return raw_bytes<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

}  // namespace

TensorBoardFile::TensorBoardFile(const std::filesystem::path& folder, int64_t first_step)
    // Readers sort the files by name, so the time includes its fraction.
    : path_(folder / concat("events.out.tfevents.", fixed(unix_time(), 6), '.', host_name(), '.',
                            getpid())) {
  constexpr unsigned kFileVersion = 3;
  constexpr unsigned kSessionLog = 7;
  std::filesystem::create_directories(folder);
  file_.open(path_, std::ios::binary);
  write_event(0, field(kFileVersion, WireType::bytes, "brain.Event:2"));
  const std::string status_start = field(1, WireType::varint, varint(1));
  write_event(first_step, field(kSessionLog, WireType::bytes, status_start));
}

void TensorBoardFile::add(int64_t step, const std::string& prefix, const Json& fields) {
  constexpr unsigned kSummary = 5;
  std::string values;
  for (const auto& [name, value] : fields.items()) {
    if (!value.is_number()) continue;
    values += field(1, WireType::bytes,
                    field(1, WireType::bytes, prefix + name) +
                        field(2, WireType::four_bytes, raw_bytes(value.get<float>())));
  }
  write_event(step, field(kSummary, WireType::bytes, values));
}

void TensorBoardFile::write_event(int64_t step, const std::string& content) {
  const std::string event = field(1, WireType::eight_bytes, raw_bytes(unix_time())) +
                            field(2, WireType::varint, varint(step)) + content;
  const std::string length = raw_bytes<uint64_t>(event.size());
  if (!(file_ << length << checksum(length) << event << checksum(event) << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "writing " + path_.string());
  }
}

}  // namespace braid
