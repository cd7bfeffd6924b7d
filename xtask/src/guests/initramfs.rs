//! An archive in cpio's "newc" format, which the kernel unpacks as its first root.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const FOLDER: usize = 0o040_755;
const PROGRAM: usize = 0o100_755;

#[derive(Default)]
pub struct Initramfs {
    bytes: Vec<u8>,
    folders: BTreeSet<PathBuf>,
}

impl Initramfs {
    /// Adds an executable file, and the folders above it.
    pub fn add(&mut self, path: impl AsRef<Path>, content: &[u8]) {
        let path = path.as_ref();
        let above: Vec<_> = path.ancestors().skip(1).filter(|up| up.parent().is_some()).collect();
        for folder in above.into_iter().rev() {
            if self.folders.insert(folder.into()) {
                self.entry(&folder.to_string_lossy(), FOLDER, &[]);
            }
        }
        self.entry(&path.to_string_lossy(), PROGRAM, content);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.entry("TRAILER!!!", 0, &[]);
        self.bytes
    }

    fn entry(&mut self, name: &str, mode: usize, content: &[u8]) {
        let (links, size, name_size) = (1, content.len(), name.len() + 1);
        let fields = [0, mode, 0, 0, links, 0, size, 0, 0, 0, 0, name_size, 0];
        let fields = fields.map(|field| format!("{field:08x}")).concat();
        for part in [format!("070701{fields}{name}\0").as_bytes(), content] {
            self.bytes.extend(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}
