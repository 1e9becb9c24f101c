// TensorFlow's C API, made safe to use from C++. One binary built on it loads in every TensorFlow
// that we support, which the C++ API does not allow.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "custom_ops/base/error.h"
#include "custom_ops/engine/engine.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"
#include "tensorflow/c/tf_tstring.h"

namespace liquid {

// Throws the error of a call to the engine. Thrown inside a kernel, it becomes the op's status.
inline void Check(int code) {
  if (code != 0) throw Error{Code(code), liquid_error()};
}

using Dims = std::vector<int64_t>;
constexpr int64_t kAny = -1;

class Tensor {
 public:
  explicit Tensor(TF_Tensor* tensor) : tensor_(tensor, TF_DeleteTensor) {}

  template <typename T>
  T* data() const {
    return static_cast<T*>(TF_TensorData(tensor_.get()));
  }
  int64_t dim(int i) const { return TF_Dim(tensor_.get(), i); }
  int64_t count() const { return TF_TensorElementCount(tensor_.get()); }
  size_t element_size() const { return TF_DataTypeSize(TF_TensorType(tensor_.get())); }

  // Elements of a string tensor.
  std::string_view string(int64_t i) const;
  void Assign(int64_t i, std::string_view text) const;

  TF_Tensor* get() const { return tensor_.get(); }

 private:
  std::unique_ptr<TF_Tensor, void (*)(TF_Tensor*)> tensor_;
};

// One run of a kernel.
class Call {
 public:
  explicit Call(TF_OpKernelContext* context) : context_(context) {}

  // Checks the shape, in which kAny matches every size.
  Tensor Input(int index, const Dims& shape) const;
  template <typename T>
  T Scalar(int index) const {
    return *Input(index, {}).data<T>();
  }
  Tensor Output(int index, const Dims& shape) const;
  // An output of numbers that takes over `loan`, on the host.
  void Output(int index, const Dims& shape, const LiquidLoan& loan) const;

  TF_DataType output_type(int index) const { return TF_ExpectedOutputDataType(context_, index); }
  int outputs() const { return TF_NumOutputs(context_); }
  TF_OpKernelContext* context() const { return context_; }

 private:
  TF_OpKernelContext* context_;
};

// What a kernel's constructor is given.
class Attributes {
 public:
  explicit Attributes(TF_OpKernelConstruction* construction) : construction_(construction) {}

  int64_t Int(const char* name) const;
  bool Bool(const char* name) const;
  std::string String(const char* name) const;
  size_t SizeOfType(const char* name) const;

 private:
  TF_OpKernelConstruction* construction_;
};

// The C API's shape functions cannot read attributes, so they give ranks and fixed sizes, and the
// Python wrappers add what the attributes imply.
using Specs = std::initializer_list<const char*>;
struct Signature {
  const char* name;
  Specs inputs, outputs, attributes;
  void (*infer_shapes)(TF_ShapeInferenceContext*, TF_Status*);
  bool stateful = false;  // Or else TensorFlow may fold, merge or reorder its calls.
  const char* device = "CPU";
  Specs on_host = {};  // For another device: the inputs and outputs that stay in the host's memory.
};
void SetShapes(TF_ShapeInferenceContext* context, TF_Status* status,
               const std::vector<Dims>& shapes);
inline void ScalarShape(TF_ShapeInferenceContext* context, TF_Status* status) {
  SetShapes(context, status, {{}});
}

namespace internal {
using Create = void* (*)(TF_OpKernelConstruction*);
using Compute = void (*)(void*, TF_OpKernelContext*);
bool Register(const Signature& signature, Create create, Compute compute, void (*destroy)(void*));
// Call these from a catch block.
void Fail(TF_OpKernelConstruction* construction);
void Fail(TF_OpKernelContext* context);
}  // namespace internal

// Defines an op and its one kernel. A Kernel is made from Attributes, and its Run(const Call&) may
// be on many threads at once.
template <class Kernel>
bool Register(const Signature& signature) {
  const internal::Create create = [](TF_OpKernelConstruction* construction) -> void* {
    try {
      return new Kernel(Attributes(construction));
    } catch (...) {
      internal::Fail(construction);
      return nullptr;
    }
  };
  const internal::Compute compute = [](void* kernel, TF_OpKernelContext* context) {
    try {
      static_cast<Kernel*>(kernel)->Run(Call(context));
    } catch (...) {
      internal::Fail(context);
    }
  };
  return internal::Register(signature, create, compute,
                            [](void* kernel) { delete static_cast<Kernel*>(kernel); });
}

}  // namespace liquid
