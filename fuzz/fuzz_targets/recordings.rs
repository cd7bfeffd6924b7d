//! Recordings, through `replay` and so through the whole engine. Seed it with a real one.

#![no_main]

use libfuzzer_sys::fuzz_target;
use mountscope_core::replay;
use mountscope_fuzz::check_event;

fuzz_target!(|bytes: &[u8]| {
    let _ = replay::replay(bytes, |event| check_event(&event));
});
