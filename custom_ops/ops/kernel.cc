#include "custom_ops/ops/kernel.h"

#include <algorithm>
#include <cstdio>

#include "custom_ops/ops/pool.h"

namespace liquid {
namespace {

class OwnedStatus {
 public:
  operator TF_Status*() const { return status_.get(); }

  void Check() const {
    if (TF_GetCode(*this) != TF_OK) throw Error{TF_GetCode(*this), TF_Message(*this)};
  }

  static OwnedStatus OfCurrentException() {
    OwnedStatus status;
    try {
      throw;
    } catch (const Error& error) {
      TF_SetStatus(status, error.code, error.message.c_str());
    } catch (const std::bad_alloc&) {
      TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "Out of memory. Try a smaller batch_size.");
    } catch (const std::exception& error) {
      TF_SetStatus(status, TF_INTERNAL, error.what());
    }
    return status;
  }

 private:
  std::unique_ptr<TF_Status, void (*)(TF_Status*)> status_{TF_NewStatus(), TF_DeleteStatus};
};

size_t BytesOf(TF_DataType type, const Dims& shape) {
  size_t bytes = type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type);
  for (const int64_t size : shape) bytes *= size;
  return bytes;
}

std::string Describe(const Dims& shape) {
  std::string text;
  for (const int64_t size : shape)
    text += Text(text.empty() ? "" : ", ", size == kAny ? "any" : Text(size));
  return "[" + text + "]";
}

}  // namespace

std::string_view Tensor::string(int64_t i) const {
  const TF_TString* element = data<TF_TString>() + i;
  return {TF_StringGetDataPointer(element), TF_StringGetSize(element)};
}

void Tensor::Assign(int64_t i, std::string_view text) const {
  TF_StringCopy(data<TF_TString>() + i, text.data(), text.size());
}

Tensor Call::Input(int index, const Dims& shape) const {
  const OwnedStatus status;
  TF_Tensor* input = nullptr;
  TF_GetInput(context_, index, &input, status);
  status.Check();
  Tensor tensor(input);
  Dims actual(TF_NumDims(input));
  for (size_t i = 0; i < actual.size(); ++i) actual[i] = tensor.dim(i);
  const auto matches = [](int64_t wanted, int64_t size) {
    return wanted == kAny || wanted == size;
  };
  if (!std::equal(shape.begin(), shape.end(), actual.begin(), actual.end(), matches)) {
    throw Error{TF_INVALID_ARGUMENT, Text("Input ", index, " must have the shape ", Describe(shape),
                                          ", but has ", Describe(actual), ".")};
  }
  return tensor;
}

Tensor Call::Output(int index, const Dims& shape) const {
  const OwnedStatus status;
  const TF_DataType type = TF_ExpectedOutputDataType(context_, index);
  const size_t bytes = BytesOf(type, shape);
  if (type != TF_STRING && bytes >= PooledBuffer::kLeastPooled) {
    return Output(index, shape, std::make_unique<PooledBuffer>(bytes));
  }
  Tensor tensor(
      TF_AllocateOutput(context_, index, type, shape.data(), shape.size(), bytes, status));
  status.Check();
  return tensor;
}

Tensor Call::Output(int index, const Dims& shape, std::unique_ptr<PooledBuffer> buffer) const {
  const OwnedStatus status;
  const TF_DataType type = TF_ExpectedOutputDataType(context_, index);
  // TensorFlow calls `release` when the last tensor that shares the buffer is gone.
  const auto release = [](void*, size_t, void* owner) { delete static_cast<PooledBuffer*>(owner); };
  void* const data = buffer->data();
  Tensor tensor(TF_NewTensor(type, shape.data(), shape.size(), data, BytesOf(type, shape), release,
                             buffer.release()));
  TF_SetOutput(context_, index, tensor.get(), status);
  status.Check();
  return tensor;
}

int64_t Attributes::Int(const char* name) const {
  const OwnedStatus status;
  int64_t value = 0;
  TF_OpKernelConstruction_GetAttrInt64(construction_, name, &value, status);
  status.Check();
  return value;
}

bool Attributes::Bool(const char* name) const {
  const OwnedStatus status;
  TF_Bool value = 0;
  TF_OpKernelConstruction_GetAttrBool(construction_, name, &value, status);
  status.Check();
  return value;
}

size_t Attributes::SizeOfType(const char* name) const {
  const OwnedStatus status;
  TF_DataType type = TF_UINT8;
  TF_OpKernelConstruction_GetAttrType(construction_, name, &type, status);
  status.Check();
  return TF_DataTypeSize(type);
}

void SetShapes(TF_ShapeInferenceContext* context, TF_Status* status,
               const std::vector<Dims>& shapes) {
  for (size_t i = 0; i < shapes.size() && TF_GetCode(status) == TF_OK; ++i) {
    TF_ShapeHandle* shape = TF_ShapeInferenceContextScalar(context);
    for (const int64_t size : shapes[i]) {
      TF_ShapeHandle* next = TF_ShapeInferenceContextVectorFromSize(context, size);
      TF_ShapeInferenceContextConcatenateShapes(context, shape, next, shape, status);
      TF_DeleteShapeHandle(next);
    }
    TF_ShapeInferenceContextSetOutput(context, i, shape, status);
    TF_DeleteShapeHandle(shape);
  }
}

namespace internal {

bool Register(const Signature& signature, Create create, Compute compute, void (*destroy)(void*)) {
  const OwnedStatus status;
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(signature.name);
  for (const char* input : signature.inputs) TF_OpDefinitionBuilderAddInput(op, input);
  for (const char* output : signature.outputs) TF_OpDefinitionBuilderAddOutput(op, output);
  for (const char* attribute : signature.attributes) TF_OpDefinitionBuilderAddAttr(op, attribute);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, signature.infer_shapes);
  TF_OpDefinitionBuilderSetIsStateful(op, signature.stateful);
  TF_RegisterOpDefinition(op, status);
  if (TF_GetCode(status) == TF_OK) {
    TF_KernelBuilder* kernel = TF_NewKernelBuilder(signature.name, "CPU", create, compute, destroy);
    TF_RegisterKernelBuilder(signature.name, kernel, status);
  }
  if (TF_GetCode(status) == TF_OK) return true;
  std::fprintf(stderr, "liquid_tf cannot register %s: %s\n", signature.name, TF_Message(status));
  return false;
}

void Fail(TF_OpKernelConstruction* construction) {
  TF_OpKernelConstruction_Failure(construction, OwnedStatus::OfCurrentException());
}

void Fail(TF_OpKernelContext* context) {
  TF_OpKernelContext_Failure(context, OwnedStatus::OfCurrentException());
}

}  // namespace internal
}  // namespace liquid
