#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "../shapes.h"

namespace headrace {

namespace nb = nanobind;

// A contiguous NumPy array of T. Make and destroy it with the GIL held. The buffer protocol costs
// a fraction of what nanobind's arrays do, which counts at a thousand batches a second.
template <class T>
class Records {
 public:
  static constexpr size_t kAnyRows = -1;

  explicit Records(nb::handle array, size_t expected_rows = kAnyRows) {
    const int flags = PyBUF_ND | (std::is_const_v<T> ? 0 : PyBUF_WRITABLE);
    if (PyObject_GetBuffer(array.ptr(), &view_, flags) != 0) throw nb::python_error();
    if (view_.itemsize != sizeof(T) || (expected_rows != kAnyRows && rows() != expected_rows)) {
      PyBuffer_Release(&view_);
      throw nb::type_error("an array has the wrong type or length");
    }
  }
  ~Records() { PyBuffer_Release(&view_); }
  Records(const Records&) = delete;

  T* data() const { return static_cast<T*>(view_.buf); }
  size_t size() const { return view_.len / sizeof(T); }
  size_t rows() const { return view_.ndim > 0 ? view_.shape[0] : 1; }
  size_t columns() const { return view_.ndim > 1 ? view_.shape[1] : 1; }
  T& operator[](size_t i) const { return data()[i]; }
  std::vector<std::remove_const_t<T>> copy() const { return {data(), data() + size()}; }

 private:
  Py_buffer view_;
};

// An int64 array with a row for each sample.
class ShapesArgument : Records<const i64>, public Shapes {
 public:
  explicit ShapesArgument(nb::handle array) : Records(array), Shapes{data(), rows(), columns()} {}
};

void bind_archives(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_files(nb::module_& module);
void bind_images(nb::module_& module);
void bind_masks(nb::module_& module);
void bind_npy(nb::module_& module);
void bind_random(nb::module_& module);
void bind_transform(nb::module_& module);

}  // namespace headrace
