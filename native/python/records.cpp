// NumPy types for the records that Python fills in, so that each layout is written down once.
#include <cstddef>

#include "../copy.h"
#include "../decode.h"
#include "../random.h"
#include "bindings.h"

namespace headrace {
namespace {

class RecordType {
 public:
  explicit RecordType(size_t size) : size_(size) {}

  RecordType& field(const char* name, size_t offset, nb::object format) {
    names_.append(name);
    offsets_.append(offset);
    formats_.append(format);
    return *this;
  }

  nb::object finish() const {
    nb::dict layout;
    layout["names"] = names_;
    layout["offsets"] = offsets_;
    layout["formats"] = formats_;
    layout["itemsize"] = size_;
    return nb::module_::import_("numpy").attr("dtype")(layout);
  }

 private:
  size_t size_;
  nb::list names_, offsets_, formats_;
};

template <class T>
nb::object format_of() {
  if constexpr (std::is_array_v<T>) {
    return nb::make_tuple(format_of<std::remove_extent_t<T>>(), nb::make_tuple(std::extent_v<T>));
  } else {
    static_assert(std::is_arithmetic_v<T>);
    const char format[] = {std::is_floating_point_v<T> ? 'f'
                           : std::is_signed_v<T>       ? 'i'
                                                       : 'u',
                           '0' + sizeof(T), 0};
    return nb::str(format);
  }
}

}  // namespace

#define NESTED(name, type) field(#name, offsetof(Record, name), type)
#define FIELD(name) NESTED(name, format_of<decltype(Record::name)>())

// clang-format off
void bind_records(nb::module_& module) {
  nb::object axis, pixels;
  {
    using Record = Axis;
    axis = RecordType(sizeof(Record))
        .FIELD(origin).FIELD(step).FIELD(stretch).FIELD(filter).FIELD(source_size)
        .FIELD(first).FIELD(size).FIELD(valid_begin).FIELD(valid_end).finish();
  }
  {
    using Record = Plane;
    module.attr("PLANE") = RecordType(sizeof(Record))
        .FIELD(source).FIELD(target).FIELD(source_stride).FIELD(target_stride)
        .NESTED(y, axis).NESTED(x, axis)
        .FIELD(channels).FIELD(target_channels).FIELD(sample).finish();
  }
  {
    using Record = Recipe;
    module.attr("RECIPE") = RecordType(sizeof(Record))
        .FIELD(coefficients).FIELD(fill).FIELD(channel_capacity).FIELD(source_type)
        .FIELD(resample).FIELD(steps).FIELD(types).FIELD(affine).finish();
  }
  {
    using Record = PixelView;
    pixels = RecordType(sizeof(Record))
        .FIELD(address).FIELD(stride).FIELD(type).FIELD(channels).finish();
  }
  {
    using Record = DecodeJob;
    module.attr("DECODE_JOB") = RecordType(sizeof(Record))
        .NESTED(pixels, pixels).FIELD(route).FIELD(orientation).FIELD(top).FIELD(left).finish();
  }
  {
    using Record = HeaderSummary;
    module.attr("HEADER_SUMMARY") = RecordType(sizeof(Record))
        .FIELD(kind).FIELD(height).FIELD(width).FIELD(components).FIELD(precision)
        .FIELD(orientation).FIELD(has_end_marker).finish();
  }
  {
    using Record = Draw;
    module.attr("DRAW") = RecordType(sizeof(Record))
        .FIELD(target).FIELD(count).FIELD(a).FIELD(b).finish();
  }
  {
    using Record = Copy;
    module.attr("COPY") = RecordType(sizeof(Record))
        .FIELD(target).FIELD(source).FIELD(size).finish();
  }
  module.attr("MAX_STEPS") = kMaxSteps;
}
// clang-format on

}  // namespace headrace
