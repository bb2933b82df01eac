// A libOpenCL.so.1 that only lists devices and allocates, in ways that PoCL never does. The test
// that builds it supplies the other functions, which do nothing.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdlib.h>
#include <string.h>

static const cl_ulong kMemory = 100 << 20;
static const cl_ulong kLargestBuffer = 64 << 20;
static const cl_bool kAvailable = CL_TRUE;
static cl_ulong used = 0;

struct _cl_mem {
  size_t size;
  size_t placed;
};

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  if (platforms != NULL) *platforms = NULL;
  if (count != NULL) *count = 1;
  return CL_SUCCESS;
}

// One device, which is of every type.
cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type types, cl_uint room,
                      cl_device_id* devices, cl_uint* count) {
  if (devices != NULL) *devices = (cl_device_id)&used;
  if (count != NULL) *count = 1;
  return CL_SUCCESS;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void* value,
                       size_t* size) {
  const char* text = what == CL_DEVICE_VERSION ? getenv("DEVICE_VERSION") : "Strict";
  if (size != NULL) *size = strlen(text) + 1;
  if (value == NULL) return CL_SUCCESS;
  memset(value, 0, room);
  if (what == CL_DEVICE_VERSION || what == CL_DEVICE_NAME) memcpy(value, text, room);
  if (what == CL_DEVICE_AVAILABLE) memcpy(value, &kAvailable, room);
  if (what == CL_DEVICE_GLOBAL_MEM_SIZE) memcpy(value, &kMemory, room);
  if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE) memcpy(value, &kLargestBuffer, room);
  return CL_SUCCESS;
}

// A buffer takes no memory until it is used.
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host,
                      cl_int* status) {
  *status = size > kLargestBuffer ? CL_INVALID_BUFFER_SIZE : CL_SUCCESS;
  if (*status != CL_SUCCESS) return NULL;
  cl_mem buffer = calloc(1, sizeof(*buffer));
  buffer->size = size;
  return buffer;
}

cl_int clEnqueueMigrateMemObjects(cl_command_queue queue, cl_uint count, const cl_mem* buffers,
                                  cl_mem_migration_flags flags, cl_uint waits,
                                  const cl_event* awaited, cl_event* event) {
  if (used + buffers[0]->size > kMemory) return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  used += buffers[0]->placed = buffers[0]->size;
  return CL_SUCCESS;
}

cl_int clReleaseMemObject(cl_mem buffer) {
  used -= buffer->placed;
  free(buffer);
  return CL_SUCCESS;
}
