//! The text that the kernel gives: records of its log, and mount tables with the paths in them.

#![no_main]

use libfuzzer_sys::fuzz_target;
use mountscope::capture::{Capture, Output};
use mountscope::node::kernel_log::Line;
use mountscope::node::mount_table::MountTable;
use mountscope_core::input::observation::Observation;
use mountscope_core::input::orchestrator;
use mountscope_core::input::orchestrator::{kubelet, nomad};
use mountscope_core::time::Moment;
use mountscope_core::{evidence, words};

const ROOT: &[u8] = b"1 1 8:1 / / rw shared:1 - ext4 /dev/sda rw\n2 1 0:9 / /";

fn log(record: &[u8]) {
    Line::parse(record);
    let mut capture = Capture::new(Vec::new(), false, Default::default());
    capture.kernel_line(Moment(0), record);
    for output in capture.outputs() {
        if let Output::Observed(seen) = output
            && let Observation::KernelLine { text, .. } = seen.what
        {
            assert!(text.len() <= 512);
            evidence::classify(&text);
            assert!(words::paths(&text).all(|path| text.contains(path)));
        }
    }
}

fn mount_table(text: &[u8]) {
    let table = MountTable::read(text).unwrap();
    for entry in table.entries().iter().take(8) {
        let below = format!("{}/x", entry.point);
        for path in [&*entry.point, &below] {
            let is_above = |point: &str| point == "/" || path.starts_with(point);
            assert!(table.along(path).iter().all(|passed| is_above(&passed.point)));
            assert!(table.at(path).iter().all(|found| *found.point == *path));
            assert!(table.below(path).all(|found| found.point.starts_with(path)));
            table.locate(path).and_then(|location| entry.path_to(&location));
            assert!(kubelet::parse(path).is_none_or(|volume| path.starts_with(volume.mount_point)));
            nomad::parse(path);
            orchestrator::place(path);
        }
    }
}

fuzz_target!(|bytes: &[u8]| {
    log(bytes);
    mount_table(bytes);
    mount_table(&[ROOT, bytes, b" rw - tmpfs none rw"].concat());
});
