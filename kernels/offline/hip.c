// A test double of libamdhip64.so.

#include "double.h"

enum { EM_AMDGPU = 224, LDS_BYTES = 65536, WALL_CLOCK_RATE = 10017 };

// The fields of hipDeviceProp_tR0600 that cubecl and the runner read, at their offsets.
typedef struct {
    char name[256], uuid[16], unread0[16];
    size_t memory, shared_bytes;
    int unread1, wave_size, unread2[2], most_threads, most_block[3], most_grid[3], unread3[5];
    size_t texture_alignment;
    char unread4[784], arch[256], unread5[56];
} Properties;
_Static_assert(sizeof(Properties) == 1472, "the size of hipDeviceProp_tR0600");

int hipGetDevicePropertiesR0600(Properties* properties, int device) {
    *properties = (Properties){
        .name = "test double",
        .memory = CLAIMED_MEMORY,
        .shared_bytes = LDS_BYTES,
        .wave_size = strncmp(arch(), "gfx9", 4) ? 32 : 64,
        .most_threads = 1024,
        .most_block = {1024, 1024, 1024},
        .most_grid = {INT32_MAX, 65536, 65536},
        .texture_alignment = 256,
    };
    snprintf(properties->arch, sizeof properties->arch, "%s", arch());
    return device == 0 ? SUCCESS : INVALID_VALUE;
}

int hipGetDeviceCount(int* count) { return *count = 1, SUCCESS; }
int hipRuntimeGetVersion(int* version) { return *version = 0, SUCCESS; }
int hipMemGetInfo(size_t* free, size_t* total) { return *free = *total = CLAIMED_MEMORY, SUCCESS; }
int hipDeviceGetAttribute(int* value, int name) {
    *value = 100000;
    return name == WALL_CLOCK_RATE ? SUCCESS : INVALID_VALUE;
}

int hipHostMalloc(void** address, size_t bytes) { return allocate_host(address, bytes); }
int hipMallocAsync(void** address, size_t bytes) { return allocate_device(address, bytes); }
int hipMemcpyHtoDAsync(void* to, void* from, size_t bytes) { return transfer(to, from, bytes); }
int hipMemcpyDtoHAsync(void* to, void* from, size_t bytes) { return transfer(to, from, bytes); }

int hipStreamCreateWithFlags(void** stream) { return make_handle(stream); }
int hipEventCreateWithFlags(void** event) { return make_handle(event); }
int hipModuleGetFunction(void** function) { return make_handle(function); }
int hipModuleLoadData(void** module, const void* image) { return load(module, image, EM_AMDGPU); }

int hipModuleLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned x, unsigned y, unsigned z, unsigned shared_bytes) {
    const int valid = function && grid_x && grid_y && grid_z;
    return valid ? launch(x * y * z, shared_bytes, LDS_BYTES) : INVALID_VALUE;
}

SUCCEEDS(hipSetDevice)
SUCCEEDS(hipSetDeviceFlags)
SUCCEEDS(hipFreeAsync)
SUCCEEDS(hipFreeHost)
SUCCEEDS(hipStreamSynchronize)
SUCCEEDS(hipStreamWaitEvent)
SUCCEEDS(hipEventRecord)
SUCCEEDS(hipEventSynchronize)
SUCCEEDS(hipEventDestroy)
