/* A stand-in for CUPTI that plays a trace recorded on an H200. Each record is a real one's bytes, with the trace's
   times, name and size written into the fields that the header gives.

   TRACE          the recorded trace, as text
   RECORDINGS     the folder with cupti-records.txt
   CUPTI_VERSION  the version to claim, in place of the header's
   CUPTI_ERROR    what enabling a kind of record returns
   CUPTI_DROPS    how many records each flush has lost
   CUPTI_HOLDS    only a forced flush hands a buffer over, as when one record in it is unfinished
   CUPTI_MOVES    puts a number that is neither a time nor an address at this offset of each kernel
   CUPTI_ABORTS   ends the process when it is asked for its version, as the real one does without a driver
   CUPTI_CRASHES  ends the process at its first token */
#include <cupti.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if CUPTI_API_VERSION >= 130200
typedef CUpti_ActivityKernel11 Kernel;
#elif CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 Kernel;
#else
typedef CUpti_ActivityKernel9 Kernel;
#endif
typedef CUpti_ActivityMemcpy6 Copy;
typedef CUpti_ActivityMemset4 Memset;

/* Where tracer/cupti.rs reads them. */
_Static_assert(offsetof(Kernel, start) == 16 && offsetof(Kernel, end) == 24 && offsetof(Kernel, name) == 104, "kernel");
_Static_assert(offsetof(Copy, copyKind) == 4 && offsetof(Copy, bytes) == 8, "copy");
_Static_assert(offsetof(Copy, start) == 16 && offsetof(Copy, end) == 24, "copy's times");
_Static_assert(offsetof(Memset, bytes) == 8 && offsetof(Memset, start) == 16 && offsetof(Memset, end) == 24, "memset");

typedef union {
  CUpti_Activity any;
  Kernel kernel;
  Copy copy;
  Memset memset;
  uint8_t bytes[256];
} Record;

enum { KINDS = 32, TURNS = 5, MOST_RECORDS = 8192 };

static Record real[KINDS];
static int is_enabled[KINDS];
/* In ns from the trace's start. */
static Record recorded[MOST_RECORDS];
static size_t recorded_count;
static uint64_t turn_starts[TURNS], turn_ends[TURNS];

static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc complete_buffer;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t buffer_size, buffer_used;

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void read_real_records(void) {
  char text[4096];
  snprintf(text, sizeof text, "%s/cupti-records.txt", getenv("RECORDINGS"));
  FILE *file = fopen(text, "r");
  unsigned kind;
  while (fscanf(file, "R %u %4095s\n", &kind, text) == 2) {
    for (size_t place = 0; place < strlen(text) / 2; place++) sscanf(text + 2 * place, "%2hhx", &real[kind].bytes[place]);
  }
  fclose(file);
}

static void read_trace(void) {
  FILE *file = fopen(getenv("TRACE"), "r");
  char line[4096], name[4096];
  uint64_t start, end, size;
  unsigned number;
  while (fgets(line, sizeof line, file)) {
    Record *record = &recorded[recorded_count];
    if (sscanf(line, "T %" SCNu64 " %" SCNu64 " %u", &start, &end, &number) == 3) {
      turn_starts[number] = start;
      turn_ends[number] = end;
      continue;
    } else if (sscanf(line, "K %" SCNu64 " %" SCNu64 " %*u %*u %*u %4095s", &start, &end, name) == 3) {
      *record = real[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
      record->kernel.name = strdup(name);
    } else if (sscanf(line, "C %" SCNu64 " %" SCNu64 " %*u %u %" SCNu64, &start, &end, &number, &size) == 4) {
      *record = real[CUPTI_ACTIVITY_KIND_MEMCPY];
      record->copy.copyKind = (uint8_t)number;
      record->copy.bytes = size;
    } else if (sscanf(line, "S %" SCNu64 " %" SCNu64 " %*u %" SCNu64, &start, &end, &size) == 3) {
      *record = real[CUPTI_ACTIVITY_KIND_MEMSET];
      record->memset.bytes = size;
    } else {
      continue;
    }
    /* All kinds keep their times in one place. */
    record->kernel.start = start;
    record->kernel.end = end;
    recorded_count++;
  }
  fclose(file);
}

static void hand_over(void) {
  if (buffer) complete_buffer(NULL, 0, buffer, buffer_size, buffer_used);
  buffer = NULL;
}

static void add(Record record) {
  if (buffer && buffer_used + sizeof record > buffer_size) hand_over();
  if (!buffer) {
    size_t most_records;
    request_buffer(&buffer, &buffer_size, &most_records);
    buffer_used = 0;
  }
  memcpy(buffer + buffer_used, &record, sizeof record);
  buffer_used += sizeof record;
}

/* Takes the recorded time of the token at that position, and gives it in ms. Later tokens repeat the recorded four. */
double stand_in_play(unsigned position) {
  if (getenv("CUPTI_CRASHES")) abort();
  unsigned turn = position == 0 ? 0 : 1 + (position - 1) % (TURNS - 1);
  uint64_t start = now(), length = turn_ends[turn] - turn_starts[turn];
  nanosleep(&(struct timespec){.tv_sec = (time_t)(length / 1000000000), .tv_nsec = (long)(length % 1000000000)}, NULL);
  pthread_mutex_lock(&lock);
  for (size_t place = 0; place < recorded_count; place++) {
    Record record = recorded[place];
    if (record.kernel.start < turn_starts[turn] || record.kernel.start >= turn_ends[turn]) continue;
    record.kernel.start += start - turn_starts[turn];
    record.kernel.end += start - turn_starts[turn];
    if (getenv("CUPTI_MOVES") && record.any.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
      memcpy(record.bytes + setting("CUPTI_MOVES", 0), &(uint64_t){128}, 8);
    if (is_enabled[record.any.kind]) add(record);
  }
  pthread_mutex_unlock(&lock);
  return (double)(now() - start) / 1e6;
}

CUptiResult cuptiGetVersion(uint32_t *version) {
  if (getenv("CUPTI_ABORTS")) abort();
  *version = (uint32_t)setting("CUPTI_VERSION", CUPTI_API_VERSION);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  request_buffer = request;
  complete_buffer = complete;
  read_real_records();
  read_trace();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  CUptiResult result = (CUptiResult)setting("CUPTI_ERROR", CUPTI_SUCCESS);
  is_enabled[kind] = result == CUPTI_SUCCESS;
  return result;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t valid, CUpti_Activity **record) {
  uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : records;
  if (next >= records + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = (CUpti_Activity *)next;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp) {
  *timestamp = now();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  if (getenv("CUPTI_HOLDS") && flag != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) return CUPTI_SUCCESS;
  pthread_mutex_lock(&lock);
  hand_over();
  pthread_mutex_unlock(&lock);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
  (void)context;
  (void)stream;
  *dropped = (size_t)setting("CUPTI_DROPS", 0);
  return CUPTI_SUCCESS;
}
