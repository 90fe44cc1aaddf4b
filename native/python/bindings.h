#pragma once

#include <nanobind/nanobind.h>

#include <vector>

namespace headrace {

namespace nb = nanobind;

// A contiguous NumPy array, seen as C++ records. Make and destroy it with the GIL held.
template <class T>
class Records {
 public:
  explicit Records(nb::handle array) {
    const int flags = std::is_const_v<T> ? PyBUF_SIMPLE : PyBUF_WRITABLE;
    if (PyObject_GetBuffer(array.ptr(), &view_, flags) != 0) throw nb::python_error();
    if (view_.len % sizeof(T) != 0) {
      PyBuffer_Release(&view_);
      throw nb::type_error("the array does not hold whole records");
    }
  }
  ~Records() { PyBuffer_Release(&view_); }
  Records(const Records&) = delete;

  T* data() const { return static_cast<T*>(view_.buf); }
  size_t size() const { return view_.len / sizeof(T); }
  T& operator[](size_t i) const { return data()[i]; }
  std::vector<std::remove_const_t<T>> copy() const { return {data(), data() + size()}; }

 private:
  Py_buffer view_;
};

// What Python learns of a JPEG header.
struct HeaderSummary {
  int kind, height, width, components, precision, orientation, has_end_marker;
};

void bind_devices(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_records(nb::module_& module);
void bind_work(nb::module_& module);

}  // namespace headrace
