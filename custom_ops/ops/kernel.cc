#include "custom_ops/ops/kernel.h"

#include <algorithm>
#include <cstdio>

namespace liquid {
namespace {

class OwnedStatus {
 public:
  operator TF_Status*() const { return status_.get(); }

  void Check() const {
    if (TF_GetCode(*this) != TF_OK) throw Error{Code(TF_GetCode(*this)), TF_Message(*this)};
  }

  static OwnedStatus OfCurrentException() {
    OwnedStatus status;
    const Error error = CurrentError();
    TF_SetStatus(status, TF_Code(error.code), error.message.c_str());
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
    throw Error{Code::kInvalidArgument, Text("Input ", index, " must have the shape ",
                                             Describe(shape), ", but has ", Describe(actual), ".")};
  }
  return tensor;
}

Tensor Call::Output(int index, const Dims& shape) const {
  const OwnedStatus status;
  const TF_DataType type = output_type(index);
  Tensor tensor(TF_AllocateOutput(context_, index, type, shape.data(), shape.size(),
                                  BytesOf(type, shape), status));
  status.Check();
  return tensor;
}

void Call::Output(int index, const Dims& shape, const LiquidLoan& loan) const {
  const OwnedStatus status;
  const TF_DataType type = output_type(index);
  // TensorFlow calls it when the last tensor that shares the memory is gone.
  const auto release = [](void*, size_t, void* copy) {
    const std::unique_ptr<LiquidLoan> own(static_cast<LiquidLoan*>(copy));
    own->release(own->owner);
  };
  const Tensor tensor(TF_NewTensor(type, shape.data(), shape.size(), loan.data,
                                   BytesOf(type, shape), release, new LiquidLoan(loan)));
  TF_SetOutput(context_, index, tensor.get(), status);
  status.Check();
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

std::string Attributes::String(const char* name) const {
  const OwnedStatus status;
  int32_t count = 0, size = 0;
  TF_OpKernelConstruction_GetAttrSize(construction_, name, &count, &size, status);
  status.Check();
  std::string value(size, '\0');
  TF_OpKernelConstruction_GetAttrString(construction_, name, value.data(), size, status);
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
    TF_KernelBuilder* kernel =
        TF_NewKernelBuilder(signature.name, signature.device, create, compute, destroy);
    for (const char* name : signature.on_host) TF_KernelBuilder_HostMemory(kernel, name);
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
