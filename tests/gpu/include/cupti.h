/* As much of CUPTI's interface as the stand-in uses, so that `cargo test` needs no toolkit.
   `.ci/run` compiles the stand-in against NVIDIA's own headers in place of this one. */
#include <stddef.h>
#include <stdint.h>

#define CUPTI_API_VERSION 130001

typedef void *CUcontext;
enum { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1 };
typedef enum { CUPTI_SUCCESS = 0, CUPTI_ERROR_MAX_LIMIT_REACHED = 12 } CUptiResult;
typedef enum {
  CUPTI_ACTIVITY_KIND_MEMCPY = 1,
  CUPTI_ACTIVITY_KIND_MEMSET = 2,
  CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10,
} CUpti_ActivityKind;

typedef struct { CUpti_ActivityKind kind; } CUpti_Activity;
typedef struct {
  char before_start[16];
  uint64_t start, end;
  char before_name[72];
  const char *name;
  char rest[96];
} CUpti_ActivityKernel10;
typedef struct {
  CUpti_ActivityKind kind;
  uint8_t copyKind;
  uint64_t bytes, start, end;
  char rest[56];
} CUpti_ActivityMemcpy6;
typedef struct {
  CUpti_ActivityKind kind;
  uint64_t bytes, start, end;
  char rest[56];
} CUpti_ActivityMemset4;

typedef void (*CUpti_BuffersCallbackRequestFunc)(uint8_t **, size_t *, size_t *);
typedef void (*CUpti_BuffersCallbackCompleteFunc)(CUcontext, uint32_t, uint8_t *, size_t, size_t);
