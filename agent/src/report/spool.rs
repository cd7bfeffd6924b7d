//! Writes from a thread of its own, so that a blocked pipe or a full disk stalls nothing else.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Spool {
    queue: Sender<Vec<u8>>,
    queued_bytes: Arc<AtomicUsize>,
    limit: usize,
}

impl Spool {
    /// `failed` is called for each piece that could not be written.
    pub fn new(
        mut to: impl Write + Send + 'static,
        limit: usize,
        mut failed: impl FnMut(io::Error) + Send + 'static,
    ) -> Self {
        let (queue, pieces) = channel::<Vec<u8>>();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let left = queued_bytes.clone();
        thread::spawn(move || {
            for piece in pieces {
                to.write_all(&piece).and_then(|()| to.flush()).unwrap_or_else(&mut failed);
                left.fetch_sub(piece.len(), Relaxed);
            }
        });
        Self { queue, queued_bytes, limit }
    }

    /// Returns false, and drops the piece, if too much is waiting.
    pub fn send(&self, piece: Vec<u8>) -> bool {
        if self.queued_bytes.load(Relaxed) + piece.len() > self.limit {
            return false;
        }
        self.queued_bytes.fetch_add(piece.len(), Relaxed);
        self.queue.send(piece).is_ok()
    }

    pub fn drain(&self, deadline: Instant) {
        while self.queued_bytes.load(Relaxed) > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

/// For the log, which gives each line in one write.
impl Write for Spool {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.send(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
