//! What the two hook sets share.

use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};
use mountscope_ebpf::field::Field;
use mountscope_ebpf::record::syscall;

use crate::kernel::{self, Address};
use crate::writes::Source;

/// Declares programs of one kind. Each counts its run for its hook, if it has one, and calls its handler with the context.
macro_rules! programs {
    ($kind:ident($context:ty) -> $wrapper:expr, returning $result:expr; $($name:ident $(: $hook:ident)? = $handler:expr;)*) => {$(
        #[aya_ebpf::macros::$kind]
        fn $name(context: $context) -> u32 {
            $($crate::maps::count_run(mountscope_ebpf::hook::Hook::$hook);)?
            let address = $crate::kernel::Address(aya_ebpf::EbpfContext::as_ptr(&context) as u64);
            $crate::hooks::call($handler, $wrapper(address));
            $result
        }
    )*};
}
pub(crate) use programs;

#[inline(always)]
pub fn call<Context>(handler: impl FnOnce(Context) -> Option<()>, context: Context) {
    handler(context);
}

#[cfg(bpf_target_arch = "x86_64")]
mod abi {
    /// Offsets in `struct pt_regs`.
    pub const ARGUMENTS: [u64; 6] = [112, 104, 96, 56, 72, 64];
    pub const NUMBER: u64 = 120;
    pub const STACK_POINTER: u64 = 152;
    /// R14.
    pub const GOROUTINE: u64 = 8;

    pub const WRITE: u32 = 1;
    pub const WRITEV: u32 = 20;
    pub const SENDTO: u32 = 44;
    pub const SENDMSG: u32 = 46;
    pub const MOUNT: u32 = 165;
    pub const UMOUNT2: u32 = 166;

    /// Which argument is the path.
    #[inline(always)]
    pub fn path_argument(number: u32) -> Option<u64> {
        match number {
            // open, stat, lstat, access, mkdir and statfs.
            2 | 4 | 6 | 21 | 83 | 137 => Some(ARGUMENTS[0]),
            // openat, mkdirat, newfstatat, faccessat, statx, openat2 and faccessat2.
            257 | 258 | 262 | 269 | 332 | 437 | 439 => Some(ARGUMENTS[1]),
            _ => None,
        }
    }
}

#[cfg(bpf_target_arch = "aarch64")]
mod abi {
    /// Offsets in `struct pt_regs`. The first is `orig_x0`, as x0 takes the result.
    pub const ARGUMENTS: [u64; 6] = [272, 8, 16, 24, 32, 40];
    pub const NUMBER: u64 = 280;
    pub const STACK_POINTER: u64 = 248;
    /// X28.
    pub const GOROUTINE: u64 = 224;

    pub const WRITE: u32 = 64;
    pub const WRITEV: u32 = 66;
    pub const SENDTO: u32 = 206;
    pub const SENDMSG: u32 = 211;
    pub const MOUNT: u32 = 40;
    pub const UMOUNT2: u32 = 39;

    /// Which argument is the path.
    #[inline(always)]
    pub fn path_argument(number: u32) -> Option<u64> {
        match number {
            // statfs.
            43 => Some(ARGUMENTS[0]),
            // mkdirat, faccessat, openat, newfstatat, statx, openat2 and faccessat2.
            34 | 48 | 56 | 79 | 291 | 437 | 439 => Some(ARGUMENTS[1]),
            _ => None,
        }
    }
}

#[inline(always)]
pub fn mount_syscall(number: u32) -> Option<u64> {
    Some(match number {
        abi::MOUNT => syscall::MOUNT,
        abi::UMOUNT2 => syscall::UMOUNT2,
        428 => syscall::OPEN_TREE,
        429 => syscall::MOVE_MOUNT,
        430 => syscall::FSOPEN,
        431 => syscall::FSCONFIG,
        432 => syscall::FSMOUNT,
        433 => syscall::FSPICK,
        442 => syscall::MOUNT_SETATTR,
        _ => return None,
    })
}

/// The registers with which the current thread entered its syscall.
#[derive(Clone, Copy)]
pub struct Registers(pub Address);

impl Registers {
    /// Needs Linux 5.15. Deeper in the kernel a write is an `iov_iter`, whose layout has changed in
    /// almost every release; the syscall's arguments have not.
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the first helper gives the task that the second needs.
        Self(Address(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64))
    }

    /// Without the helper they are looked for at the top of a kernel stack of the usual size.
    #[inline(always)]
    pub fn of_any_kernel() -> Self {
        const STACK_BYTES: u64 = 16 << 10;
        if kernel::opaque(&kernel::HAS_REGISTERS_HELPER) != 0 {
            return Self::current();
        }
        let stack = kernel::task().member(Field::TaskStack).load_or_zero();
        Self(Address(stack + STACK_BYTES - kernel::offset(Field::RegistersSize)))
    }

    #[inline(always)]
    pub fn stack_pointer(self) -> u64 {
        Address(self.0.0 + abi::STACK_POINTER).load_or_zero()
    }

    /// Where Go, since 1.17 on x86-64, keeps the running goroutine.
    #[inline(always)]
    pub fn goroutine(self) -> u64 {
        Address(self.0.0 + abi::GOROUTINE).load_or_zero()
    }

    /// Where the path's address is, if the syscall looks a path up.
    #[inline(always)]
    pub fn path_argument(self, number: u32) -> Option<Address> {
        abi::path_argument(number).map(|offset| Address(self.0.0 + offset))
    }

    #[inline(always)]
    pub fn is_plain_write(self) -> bool {
        self.number() == Some(abi::WRITE)
    }

    #[inline(always)]
    fn number(self) -> Option<u32> {
        Address(self.0.0 + abi::NUMBER).load()
    }

    #[inline(always)]
    pub fn argument(self, index: usize) -> u64 {
        Address(self.0.0 + abi::ARGUMENTS[index]).load_or_zero()
    }

    #[inline(always)]
    pub fn arguments(self) -> [u64; 6] {
        [
            self.argument(0),
            self.argument(1),
            self.argument(2),
            self.argument(3),
            self.argument(4),
            self.argument(5),
        ]
    }

    /// Where the bytes are, if the syscall is one that writes.
    #[inline(always)]
    pub fn source(self) -> Option<Source> {
        let address = self.argument(1);
        match self.number()? {
            abi::WRITE | abi::SENDTO => Source::buffer(address),
            abi::WRITEV => Source::vector(address),
            abi::SENDMSG => Source::message(address),
            _ => None,
        }
    }
}
