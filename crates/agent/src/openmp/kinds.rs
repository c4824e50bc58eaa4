//! The kinds of span, whichever way they are learned of.

use wavetap_wire::Sources;
use wavetap_wire::message::Shape;

use crate::api::{Domain, Function};
use crate::thread::{self, OpenSpan, Span};

pub struct Kind {
    function: Function,
    /// The word of `--ompt-trace` that it belongs to.
    part: Sources,
    shape: Shape,
}

impl Kind {
    #[inline]
    pub fn is_recorded(&self) -> bool {
        thread::recording()
            .is_some_and(|thread| thread.records(Sources::OPENMP) && thread.records(self.part))
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    pub fn offloads(&self) -> bool {
        self.part == Sources::OPENMP_TARGET
    }

    /// `values` may stop short of the signature.
    pub fn begin(&'static self, name: &[u8], values: &[u64]) -> Option<OpenSpan> {
        let span = Span {
            function: &self.function,
            shape: self.shape,
            name,
            values,
            leads_work: self.offloads(),
        };
        self.is_recorded().then(|| span.begin())?
    }
}

macro_rules! kinds {
    ($($row:literal $kind:ident $part:ident $shape:ident $name:ident($($value:ident: $type:ident),*);)*) => {
        pub static ALL: &[&Function] = &[$(&$kind.function),*];
        $(
            pub static $kind: Kind = Kind {
                function: Function::new(Domain::OpenMp, $row, concat!(stringify!($name), "\0"), std::ptr::null_mut())
                    .with_signature(concat!($("\n", stringify!($type), "\t", stringify!($value)),*)),
                part: Sources::$part,
                shape: Shape::$shape,
            };
        )*
    };
}

// What an entry point's hook cannot know comes last. `codeptr` is where the construct returns to.
kinds! {
    0  THREAD_BEGIN      OPENMP_THREAD   Instant omp_thread_begin(thread_type: u32);
    1  THREAD_END        OPENMP_THREAD   Instant omp_thread_end();
    2  PARALLEL          OPENMP_PARALLEL Nested  omp_parallel(codeptr: Ptr, requested: u32);
    3  TEAMS             OPENMP_PARALLEL Nested  omp_teams(codeptr: Ptr, requested: u32);
    4  IMPLICIT_TASK     OPENMP_PARALLEL Nested  omp_implicit_task(team: Ptr, threads: u32, index: u32);
    5  WORK              OPENMP_PARALLEL Nested  omp_work(codeptr: Ptr, work_type: u32, count: u64);
    6  MASKED            OPENMP_PARALLEL Nested  omp_masked(codeptr: Ptr);
    7  TASK_CREATE       OPENMP_TASK     Instant omp_task_create(codeptr: Ptr, task: Ptr, flags: u32);
    8  TASK              OPENMP_TASK     Nested  omp_task(task: Ptr);
    9  BARRIER           OPENMP_SYNC     Nested  omp_barrier(codeptr: Ptr, kind: u32);
    10 TASKWAIT          OPENMP_SYNC     Nested  omp_taskwait(codeptr: Ptr);
    11 TASKGROUP         OPENMP_SYNC     Nested  omp_taskgroup(codeptr: Ptr);
    12 FLUSH             OPENMP_SYNC     Instant omp_flush(codeptr: Ptr);
    13 CANCEL            OPENMP_SYNC     Instant omp_cancel(codeptr: Ptr, flags: u32);
    14 MUTEX_ACQUIRE     OPENMP_MUTEX    Nested  omp_mutex_acquire(codeptr: Ptr, kind: u32, wait_id: Ptr);
    15 MUTEX_RELEASED    OPENMP_MUTEX    Instant omp_mutex_released(codeptr: Ptr, kind: u32, wait_id: Ptr);
    16 TARGET            OPENMP_TARGET   Nested  omp_target(codeptr: Ptr, device: i32);
    17 ENTER_DATA        OPENMP_TARGET   Nested  omp_target_enter_data(codeptr: Ptr, device: i32);
    18 EXIT_DATA         OPENMP_TARGET   Nested  omp_target_exit_data(codeptr: Ptr, device: i32);
    19 UPDATE            OPENMP_TARGET   Nested  omp_target_update(codeptr: Ptr, device: i32);
    20 SUBMIT            OPENMP_TARGET   Nested  omp_target_submit(requested_teams: i32);
    21 ALLOC             OPENMP_TARGET   Nested  omp_target_data_alloc(bytes: u64, source: Ptr, source_device: i32, destination: Ptr, destination_device: i32);
    22 TO_DEVICE         OPENMP_TARGET   Nested  omp_target_data_to_device(bytes: u64, source: Ptr, source_device: i32, destination: Ptr, destination_device: i32);
    23 FROM_DEVICE       OPENMP_TARGET   Nested  omp_target_data_from_device(bytes: u64, source: Ptr, source_device: i32, destination: Ptr, destination_device: i32);
    24 DELETE            OPENMP_TARGET   Nested  omp_target_data_delete(bytes: u64, source: Ptr, source_device: i32, destination: Ptr, destination_device: i32);
    25 ASSOCIATE         OPENMP_TARGET   Nested  omp_target_data_associate(bytes: u64, source: Ptr, source_device: i32, destination: Ptr, destination_device: i32);
    26 DISASSOCIATE      OPENMP_TARGET   Nested  omp_target_data_disassociate(bytes: u64, source: Ptr, source_device: i32, destination: Ptr, destination_device: i32);
    27 DEVICE_INITIALIZE OPENMP_DEVICE   Instant omp_device_initialize(device: i32);
    28 DEVICE_FINALIZE   OPENMP_DEVICE   Instant omp_device_finalize(device: i32);
    29 DEVICE_LOAD       OPENMP_DEVICE   Instant omp_device_load(device: i32, bytes: u64);
    30 ERROR             OPENMP_ERROR    Instant omp_error(codeptr: Ptr, severity: u32);
}
