//! What the benchmarks need from Linux and from the processor.

use std::hint::black_box;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

pub fn count_cores() -> usize {
    // Cached, because a quota would lower it.
    static CORE_COUNT: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().unwrap().get());
    *CORE_COUNT
}

pub fn read_thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn read_process_cpu_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn read_clock(clock_id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: the only write is to `time`.
    assert_eq!(unsafe { libc::clock_gettime(clock_id, &raw mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn count_heap_bytes() -> usize {
    // SAFETY: takes no argument.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// Waits until the calling thread is the only one, as not every peer joins its own.
pub fn wait_for_other_threads() {
    while fs::read_dir("/proc/self/task").unwrap().count() > 1 {
        thread::yield_now();
    }
}

/// A fixed amount of arithmetic, which takes longer when its thread is kept waiting.
#[derive(Clone, Copy)]
pub struct Load(u64);

const CALIBRATION_LOAD: Load = Load(1_000_000);
static CALIBRATION: OnceLock<Duration> = OnceLock::new();

impl Load {
    /// As much as an idle core does in `time`.
    pub fn from_duration(time: Duration) -> Self {
        Self((time.div_duration_f64(Self::get_calibration()) * CALIBRATION_LOAD.0 as f64) as u64)
    }

    /// The time that an idle core takes for `CALIBRATION_LOAD`.
    pub fn get_calibration() -> Duration {
        *CALIBRATION
            .get_or_init(|| (0..30).map(|_| measure_time(|| CALIBRATION_LOAD.run())).min().unwrap())
    }

    pub fn set_calibration(time: Duration) {
        CALIBRATION.set(time).expect("no `Load` has been made yet");
    }

    #[inline(never)]
    pub fn run(self) {
        black_box(
            (0..self.0)
                .fold(black_box(1_u64), |x, _| (x ^ x >> 7).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        );
    }
}

#[inline]
pub fn measure_time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// One busy process for each core, until dropped.
pub struct BusyProcesses(Vec<Child>);

impl BusyProcesses {
    pub fn start() -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg("--spin").stdin(Stdio::piped());
        Self(Vec::from_fn(count_cores(), |_| command.spawn().unwrap()))
    }

    /// The body of such a process. It ends when its parent closes the pipe, or dies.
    pub fn spin_forever() {
        thread::spawn(|| {
            loop {
                Load(1000).run();
            }
        });
        let _ = io::stdin().read_line(&mut String::new());
    }
}

impl Drop for BusyProcesses {
    fn drop(&mut self) {
        for child in &mut self.0 {
            child.wait().unwrap();
        }
    }
}
