//! CPU time, which unlike the wall's does not run while other work has the CPU.
#![expect(unsafe_code, reason = "std has no CPU clocks")]

use std::mem::zeroed;
use std::time::Duration;

use nix::libc::{
    RUSAGE_CHILDREN, clock_getcpuclockid, clock_gettime, getrusage, rusage, timespec, timeval,
};

/// Of all the threads of a process.
pub fn of_process(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call only writes to the variable that it is given.
    let is_read = unsafe {
        clock_getcpuclockid(pid.cast_signed(), &raw mut clock) == 0
            && clock_gettime(clock, &raw mut time) == 0
    };
    assert!(is_read, "process {pid} has ended");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Of this process, and the children that it has waited for.
pub fn own() -> Duration {
    // SAFETY: the structure holds only integers, and the call only writes to it.
    let children = unsafe {
        let mut usage: rusage = zeroed();
        getrusage(RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let duration = |time: timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    of_process(std::process::id()) + duration(children.ru_utime) + duration(children.ru_stime)
}
