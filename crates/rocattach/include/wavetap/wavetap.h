/* Attach to a GPU program or launch one, and receive its records as they arrive.
 * Link with `pkg-config wavetap`.
 *
 * Threads: any thread may use a session, but only one at a time, and not a forked child. No function
 * is safe in a signal handler. A session works on threads that block every signal and end with it.
 * The library installs no signal handler and prints nothing. If the caller dies, the program goes on.
 *
 * Growth: later versions add kinds, flags, statuses and trailing fields. Set each structure's `size`
 * to its sizeof and zero the rest, and pass over the kinds that you do not know.
 */
#ifndef WAVETAP_WAVETAP_H
#define WAVETAP_WAVETAP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors are negative, and wavetap_last_error has their text. */
typedef enum wavetap_status_t {
  WAVETAP_OK = 0,
  WAVETAP_TIMEOUT = 1, /* No event came in time */
  WAVETAP_END = 2,     /* The recording has ended, and every event was read */
  WAVETAP_ERROR = -1,
  WAVETAP_ERROR_INVALID_ARGUMENT = -2,
  WAVETAP_ERROR_NOT_FOUND = -3, /* No such process or program */
  WAVETAP_ERROR_NOT_PERMITTED = -4,
  WAVETAP_ERROR_UNSUPPORTED = -5,
  WAVETAP_ERROR_ALREADY_ATTACHED = -6,
  WAVETAP_ERROR_INJECTION = -7 /* The process could not be entered, and goes on */
} wavetap_status_t;

enum {
  WAVETAP_SOURCE_HIP_RUNTIME = 1 << 0,
  WAVETAP_SOURCE_HIP_COMPILER = 1 << 1,
  WAVETAP_SOURCE_HSA_CORE = 1 << 2,
  WAVETAP_SOURCE_HSA_AMD = 1 << 3,
  WAVETAP_SOURCE_KERNELS = 1 << 4,
  WAVETAP_SOURCE_COPIES = 1 << 5,
  WAVETAP_SOURCE_HSA_IMAGE = 1 << 6,
  WAVETAP_SOURCE_HSA_FINALIZER = 1 << 7,
  WAVETAP_SOURCE_ALLOCATIONS = 1 << 8,
  WAVETAP_SOURCE_SCRATCH = 1 << 9,
  WAVETAP_SOURCE_MARKERS = 1 << 10, /* ROCTx. The program's pause and resume are then obeyed */
  WAVETAP_SOURCE_KOKKOS = 1 << 11,  /* Only for a launch */
  WAVETAP_SOURCE_RCCL = 1 << 12,
  WAVETAP_SOURCE_OPENMP = 1 << 13
};

/* What the program's threads do when they make records faster than you read them. */
enum { WAVETAP_WHEN_FULL_WAIT = 1, WAVETAP_WHEN_FULL_DROP = 2 };

/* An attach leaves the descendants alone. A launch cannot. */
enum { WAVETAP_OPTION_NO_CHILDREN = 1 << 0 };

typedef struct wavetap_options_t {
  size_t size;
  uint64_t sources;   /* WAVETAP_SOURCE_*. 0: HIP runtime calls, kernels and copies */
  uint32_t when_full; /* WAVETAP_WHEN_FULL_*. 0: drop if attached, wait if launched */
  uint32_t flags;     /* WAVETAP_OPTION_* */
} wavetap_options_t;

/* The kinds of event, and what the name is for each. */
enum {
  WAVETAP_KIND_PROCESS = 1,  /* The command line of a process that joined the recording */
  WAVETAP_KIND_GPU = 2,      /* The architecture of a GPU that the process sees */
  WAVETAP_KIND_CALL = 3,     /* The API function */
  WAVETAP_KIND_DISPATCH = 4, /* The kernel, demangled */
  WAVETAP_KIND_COPY = 5,     /* The direction, such as "host-to-device" */
  WAVETAP_KIND_LOSS = 6,     /* Which records will not arrive, and why */
  WAVETAP_KIND_NOTE = 7,     /* Something that the user should be told */
  WAVETAP_KIND_MARKER = 8,   /* The text of a ROCTx or Kokkos range, or of a marker, which ends as it starts */
  WAVETAP_KIND_OPENMP = 9,   /* The OpenMP construct or event */
  WAVETAP_KIND_ALLOCATION = 10 /* The operation, such as "allocate" or "scratch-free" */
};

enum {
  WAVETAP_EVENT_TIMED = 1 << 0,    /* start and end are known */
  WAVETAP_EVENT_SIMULATED = 1 << 1 /* The GPU is the virtual one: its times are not those of hardware */
};

/* A field that does not apply to the kind is 0. Events are in no order of time. */
typedef struct wavetap_event_t {
  size_t size;
  const char* name;     /* UTF-8 from the traced program. The session owns it, until its next wavetap_next */
  uint32_t kind;        /* WAVETAP_KIND_* */
  uint32_t flags;       /* WAVETAP_EVENT_* */
  uint32_t pid, tid;    /* Who made the call, or submitted the work */
  uint64_t start, end;  /* Nanoseconds on CLOCK_BOOTTIME */
  uint64_t correlation; /* A call's id in its process. GPU work has that of the call that submitted it */
  int32_t gpu;          /* The GPU's id in its process, or -1 */
  uint32_t stream;      /* 0 is the default stream */
  uint32_t grid[3], workgroup[3]; /* In work-items */
  uint64_t bytes;                 /* The size of a copy or an allocation */
  uint64_t lost;                  /* How many records were lost */
  uint64_t address;               /* What was allocated or freed */
} wavetap_event_t;

typedef struct wavetap_session_t wavetap_session_t;

/* Attaches to a running process. Recording has begun when it returns, and ends by itself when no
 * attached process is left. `options` may be NULL. `*session` is yours to close, or NULL on failure.
 * You receive SIGCHLD, as any tracer does, and must not wait for the process, or for "any child",
 * while it is being entered. */
wavetap_status_t wavetap_attach(int pid, const wavetap_options_t* options, wavetap_session_t** session);

/* Starts argv[0], found on the PATH, with your environment and streams. `argv` ends with NULL. Records
 * it and its descendants until it exits. It is your child, so pass `*pid` to waitpid. */
wavetap_status_t wavetap_launch(const char* const* argv, const wavetap_options_t* options,
                                wavetap_session_t** session, int* pid);

/* Fills in `*event`, whose `size` you have set. A negative timeout waits without limit. */
wavetap_status_t wavetap_next(wavetap_session_t* session, int timeout_ms, wavetap_event_t* event);

/* Ends the recording, and lets the programs go on. The events up to now can still be read. */
wavetap_status_t wavetap_detach(wavetap_session_t* session);

/* Detaches, discards the unread events and frees the session, which may be NULL. */
void wavetap_close(wavetap_session_t* session);

/* The cause and remedy of this thread's last error, valid until its next one. Never NULL. */
const char* wavetap_last_error(void);

#ifdef __cplusplus
}
#endif
#endif
