//! Keeps the agent's resident memory near what it uses.

/// Each thread would get an arena of its own, and keep what it once needed there. And a long mount
/// table, which grows as it is read, would leave holes of megabytes if it were not mapped apart.
pub fn set_up() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "no crate in use wraps this")]
    // SAFETY: the calls have no preconditions.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}

/// Gives freed memory back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "no crate in use wraps this")]
    // SAFETY: the call has no preconditions.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// Unmaps the program's own code and constants. What is still used comes back from the page cache,
/// and what only start-up or a past burst of work needed does not.
pub fn unmap_unused_code() {
    use procfs::process::{MMPermissions, MMapPath, Process};
    let Ok((program, areas)) = Process::myself().and_then(|own| Ok((own.exe()?, own.smaps()?)))
    else {
        return;
    };
    for area in areas {
        // Relocated constants are read-only too, but differ from the file.
        let is_as_in_file = !area.perms.contains(MMPermissions::WRITE)
            && area.extension.map.get("Anonymous") == Some(&0)
            && area.extension.map.get("Swap").is_none_or(|bytes| *bytes == 0);
        if is_as_in_file && area.pathname == MMapPath::Path(program.clone()) {
            let (start, end) = area.address;
            #[expect(unsafe_code, reason = "madvise is unsafe in general")]
            // SAFETY: the pages are unchanged copies of the file's, so they read the same afterwards.
            unsafe {
                nix::libc::madvise(start as _, (end - start) as usize, nix::libc::MADV_DONTNEED);
            }
        }
    }
}
