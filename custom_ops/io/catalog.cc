#include "custom_ops/io/catalog.h"

#include <algorithm>

namespace liquid {

PlainFiles::PlainFiles(const Fields& fields)
    : folder(fields.Bytes("folder")),
      names(fields.Bytes("names")),
      name_ends(fields.Array<int64_t>("name_ends")),
      labels(fields.Array<int32_t>("labels")),
      channels(fields.Integer("channels")),
      size{uint32_t(fields.Integer("height")), uint32_t(fields.Integer("width"))} {}

std::string_view PlainFiles::NameOf(size_t number) const {
  if (number >= name_ends.size()) return {};
  const size_t begin = number == 0 ? 0 : name_ends[number - 1];
  return std::string_view(names).substr(begin, name_ends[number] - begin);
}

Catalog::Origin::Origin(const Fields& fields, int64_t first_number, uint32_t first_shard)
    : index(fields),
      unconverted(fields.Integer("unconverted")),
      plain_files(fields.Group("plain_files")),
      first_number(first_number),
      rows(fields.Integer("rows")),
      first_shard(first_shard),
      shards(fields.Integer("shards")),
      kept_columns(fields.Array<int32_t>("kept_columns")),
      class_ids(fields.Array<int32_t>("class_ids")) {
  for (const int32_t column : kept_columns) {
    Require(column >= 0 && column < index.columns(), "An origin lacks one of its kept columns.");
  }
}

double Catalog::Origin::ClassOf(double label) const {
  if (class_ids.empty() || !(label >= 0)) return label;
  return label < class_ids.size() ? class_ids[size_t(label)] : INT32_MAX;
}

Catalog::Catalog(const Fields& fields)
    : numbers_(fields.Array<uint32_t>("numbers")), labels_(fields.Array<int32_t>("labels")) {
  int64_t numbers = 0;
  uint32_t shards = 0;
  for (const Fields& each : fields.List("origins")) {
    const Origin& origin = origins_.emplace_back(each, numbers, shards);
    Require(int(origin.kept_columns.size()) == columns(), "The origins differ in their columns.");
    numbers += origin.rows, shards += origin.shards;
    has_unconverted_ |= origin.unconverted;
  }
}

Catalog::Origin& Catalog::OriginOf(int64_t number) {
  return std::partition_point(origins_.begin() + 1, origins_.end(), [&](const Origin& origin) {
    return origin.first_number <= number;
  })[-1];
}

int32_t Catalog::LabelAt(int64_t index, int32_t own) {
  return labels_.empty() ? int32_t(OriginOf(NumberAt(index)).ClassOf(own)) : labels_.at(index);
}

Error Catalog::MalformedRow(int64_t number, std::string_view problem) {
  const Origin& origin = OriginOf(number);
  return {Code::kDataLoss, Text(origin.index.path(), " is malformed: row ",
                                number - origin.first_number, " ", problem, ".")};
}

Row Catalog::Read(int64_t index, uint8_t* out) {
  const int64_t number = NumberAt(index);
  Origin& origin = OriginOf(number);
  thread_local Workspace room;
  const Row own =
      origin.index.Read(number - origin.first_number, room.AtLeast(origin.index.row_bytes()));
  Row::Head head = own.head();
  if (head.shard >= origin.shards) throw MalformedRow(number, "describes no record of its shards");
  head.shard += origin.first_shard;
  head.label = LabelAt(index, head.label);
  Put(head, out);
  for (int column = 0; column < columns(); ++column) {
    Put(own.span(origin.kept_columns[column]), out + sizeof head + column * sizeof(Row::Span));
  }
  return Row(out);
}

}  // namespace liquid
