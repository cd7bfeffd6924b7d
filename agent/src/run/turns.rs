//! Has stdout and stderr take turns.
//!
//! A container's runtime reads the two pipes in pieces, of 8 KiB under CRI-O, and kubelet joins the
//! pieces in the order in which they were read, whichever stream they are of. So a line that is
//! written while the other stream's is still being read can end up inside that.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// One stream's reader may be stuck, and must not hold up the other.
const PATIENCE: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Turn {
    stream: usize,
    is_writing: [bool; 2],
}

struct Shared {
    files: [File; 2],
    are_pipes: bool,
    patience: Duration,
    turn: Mutex<Turn>,
}

pub struct Stream {
    shared: Arc<Shared>,
    index: usize,
}

/// Each takes a whole line at a time.
pub fn share(files: [File; 2]) -> [Stream; 2] {
    with_patience(files, PATIENCE)
}

fn with_patience(files: [File; 2], patience: Duration) -> [Stream; 2] {
    let is_pipe = |file: &File| file.metadata().is_ok_and(|status| status.file_type().is_fifo());
    let are_pipes = files.iter().all(is_pipe);
    let shared = Arc::new(Shared { files, are_pipes, patience, turn: Mutex::default() });
    [0, 1].map(|index| Stream { shared: shared.clone(), index })
}

impl Stream {
    fn turn(&self) -> MutexGuard<'_, Turn> {
        self.shared.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn await_turn(&self) {
        let (began, other) = (Instant::now(), 1 - self.index);
        let is_unread =
            || rustix::io::ioctl_fionread(&self.shared.files[other]).is_ok_and(|len| len > 0);
        loop {
            let mut turn = self.turn();
            let must_wait = turn.stream == other && (turn.is_writing[other] || is_unread());
            if !must_wait || began.elapsed() >= self.shared.patience {
                (turn.stream, turn.is_writing[self.index]) = (self.index, true);
                return;
            }
            drop(turn);
            thread::sleep(PAUSE);
        }
    }
}

impl Write for Stream {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.shared.are_pipes {
            self.await_turn();
        }
        let written = (&self.shared.files[self.index]).write_all(line);
        self.turn().is_writing[self.index] = false;
        written.map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{PipeReader, Read};
    use std::os::fd::OwnedFd;

    use super::*;

    fn pipes(patience: Duration) -> ([PipeReader; 2], [Stream; 2]) {
        let [(out, to_out), (error, to_error)] = [(); 2].map(|()| io::pipe().unwrap());
        let files = [to_out, to_error].map(|end| File::from(OwnedFd::from(end)));
        ([out, error], with_patience(files, patience))
    }

    #[test]
    fn a_runtime_that_reads_both_pipes_in_pieces_gets_whole_lines() {
        let lines = [(b'o', 10 << 10), (b'e', 100 << 10)]
            .map(|(letter, len)| [vec![letter; len], vec![b'\n']].concat());
        let (mut readers, streams) = pipes(Duration::from_mins(1));
        let total = 5 * lines.concat().len();
        for (mut stream, line) in streams.into_iter().zip(lines.clone()) {
            thread::spawn(move || (0..5).for_each(|_| stream.write_all(&line).unwrap()));
        }
        let (mut log, mut piece) = (Vec::<u8>::new(), [0; 8 << 10]);
        while log.len() < total {
            thread::sleep(PAUSE);
            for reader in &mut readers {
                if rustix::io::ioctl_fionread(&*reader).unwrap() > 0 {
                    let len = reader.read(&mut piece).unwrap();
                    log.extend(&piece[..len]);
                }
            }
        }
        let mut read = log.split_inclusive(|byte| *byte == b'\n');
        assert!(read.all(|line| lines.iter().any(|whole| whole[..] == *line)));
    }

    #[test]
    fn a_stream_that_nobody_reads_holds_up_the_other_only_once() {
        let (_readers, [mut out, mut error]) = pipes(PATIENCE);
        out.write_all(b"unread\n").unwrap();
        let began = Instant::now();
        (0..200).for_each(|_| error.write_all(b"line\n").unwrap());
        assert!((PATIENCE..PATIENCE * 100).contains(&began.elapsed()));
    }
}
