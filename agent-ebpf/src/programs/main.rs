//! The kernel programs. They filter and copy; all parsing is left to the agent.
//!
//! The handlers know nothing of the hooks that call them, which are in `tracepoints` and
//! `trampolines`.
//!
//! Older verifiers try far more paths than recent ones, and give up after a million instructions.
//! After any change, run `cargo xtask test guests`.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "BPF helpers and map values are raw pointers")]
#![expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take scarce stack")]

mod emit;
mod hints;
mod hooks;
mod kernel;
mod maps;
mod mounts;
mod processes;
mod sockets;
mod strangers;
mod tracepoints;
mod trampolines;
mod workers;
mod writes;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
