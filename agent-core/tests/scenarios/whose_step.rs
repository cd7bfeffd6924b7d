//! A call is never given another's step.

use mountscope_core::cause::Cause::*;
use mountscope_core::csi::Code;
use mountscope_core::ids::Worker;
use mountscope_core::input::step::{Action, Ending, Syscall};
use nix::errno::Errno;

use crate::node::*;

#[test]
fn two_stages_that_hang_in_mkfs_are_each_told_so() {
    for has_goroutines in [true, false] {
        let mut node = Node::new();
        let tasks = ["v", "w"].map(|volume| node.stage(volume).switch(Task::default()));
        for ((task, number), disk) in tasks.into_iter().zip(1..).zip([DISK, "/dev/sdd"]) {
            node.attach(disk);
            node.switch(task);
            if has_goroutines {
                node.mention(Worker::Goroutine(number));
            }
            node.probe(disk, "").start(&format!("mkfs.ext4 {disk}"));
        }
        node.wait(31);
        assert_eq!([node.causes("v"), node.causes("w")], [[HelperStalled]; 2]);
        assert!(node.events.iter().all(|event| event.advice.contains("Let it finish")));
    }
}

#[test]
fn what_an_abandoned_call_goes_on_to_do_is_not_the_open_ones() {
    let mut node = Node::new();
    node.attach("/dev/sdd");
    let abandoned = node.stage("w").wait(5).time_out().switch(Task::default());
    let open = node.stage("v").switch(abandoned);
    node.run("blkid -p /dev/sdd", 2, "error: /dev/sdd: Input/output error");
    node.run("mkfs.ext4 /dev/sdd", 0, "").switch(open);
    node.probe(DISK, "TYPE=ext4").mount(DISK).succeed().wait(5);
    assert_eq!(node.causes("v"), []);
}

#[test]
fn a_probe_by_another_volumes_statistics_call_is_not_the_stages() {
    let mut node = Node::new();
    let stage = node.stage("v").switch(Task::default());
    node.statistics("w").probe(DISK, GPT).succeed().switch(stage);
    assert_eq!(node.fail().gives(PluginError).steps, []);
}

#[test]
fn roots_own_probe_of_the_requested_device_is_not_the_stages() {
    let mut node = Node::new();
    node.stage_with("v", |own| own.clues = vec![text(DISK)]).task.is_outside_plugin = true;
    assert_eq!(node.probe(DISK, GPT).fail().gives(PluginError).steps, []);
}

#[test]
fn a_step_that_cannot_be_placed_is_said_to_be_so_and_paths_are_traced_only_until_it_can() {
    let mut node = Node::new();
    node.bring_up();
    assert!(!node.engine.wants_paths());
    let mut node = Node::new();
    node.attach("/dev/sdd");
    for attempt in [10, 20] {
        let tasks = ["v", "w"].map(|volume| node.stage(volume).switch(Task::default()));
        let mut probed = Vec::new();
        for ((task, number), disk) in tasks.into_iter().zip(attempt..).zip([DISK, "/dev/sdd"]) {
            node.switch(task);
            node.task.worker = Some(Worker::Goroutine(number));
            if node.engine.wants_paths() {
                node.mention(Worker::Goroutine(number));
            }
            probed.push(node.probe(disk, "PTTYPE=gpt").switch(Task::default()));
        }
        for task in probed {
            node.switch(task);
            node.fail();
        }
        assert_eq!(node.wait(1).engine.wants_paths(), attempt == 10);
    }
    assert_eq!(node.causes("v"), [PluginError, PartitionedDevice]);
    let first = node.events_of("v").next().unwrap();
    assert!(first.summary.contains("which of these steps belong to this call"), "{first:?}");
    assert_eq!(first.also_possible, ["partitioned_device"]);
}

#[test]
fn background_work_that_has_not_been_seen_before_is_told_by_its_worker() {
    for worker in [Worker::Goroutine, Worker::Thread] {
        let mut node = Node::new();
        node.attach("/dev/sdd");
        node.stage("v").mention(worker(9)).probe(DISK, "TYPE=ext4").task.worker = Some(worker(3));
        node.run("vendorctl refresh", 1, "").fail();
        assert_eq!(node.gives(PluginError).steps.len(), 1);
    }
}

#[test]
fn a_flood_of_other_processes_steps_does_not_push_a_plugins_out() {
    let mut node = Node::new();
    node.stage("v").probe(DISK, GPT).task.is_outside_plugin = true;
    for _ in 0..3000 {
        node.run("true", 0, "");
    }
    node.fail().gives(PartitionedDevice);
}

#[test]
fn a_thread_that_logs_a_call_at_its_end_may_start_the_next_before_the_reply_is_written() {
    for has_served_before in [false, true] {
        let (mut node, thread) = (Node::new(), Worker::Thread(7));
        node.attach("/dev/sdd");
        if has_served_before {
            node.stage("earlier").mention(thread).mount(DISK).succeed();
        }
        let mut next = node.stage("w").switch(Task::default());
        node.stage("v").task.worker = Some(thread);
        next.worker = Some(thread);
        let first = node.run("vendorctl list", 0, "").mention(thread).switch(next);
        node.probe("/dev/sdd", GPT).switch(first);
        assert_eq!(node.fail().gives(PluginError).steps, []);
    }
}

/// A pool's thread takes the next call while another thread has yet to write the last one's reply.
#[test]
fn a_thread_that_has_mounted_for_one_call_probes_for_the_next() {
    let (mut node, thread) = (Node::new(), Worker::Thread(7));
    let done = node.stage_as("tmpfs").mention(thread).mount("scratch").switch(Task::default());
    node.stage_with("w", |own| own.read_only = true).task.worker = Some(thread);
    let failing = node.probe(DISK, "").switch(done);
    node.succeed().switch(failing);
    node.reply(Code::INTERNAL, "could not format /dev/sdc").wait(1);
    assert_eq!(node.causes("w"), [UnformattedReadOnly]);
}

#[test]
fn a_step_that_names_the_next_calls_volume_is_not_its_threads_last_calls() {
    let (mut node, thread) = (Node::new(), Worker::Thread(7));
    let first = node.stage("v").mention(thread).switch(Task::default());
    node.stage("vol-2").task.worker = Some(thread);
    let next = node.run("vendorctl attach vol-2", 1, "").switch(first);
    node.fail().switch(next);
    node.fail().wait(1);
    assert_eq!([node.causes("v"), node.causes("vol-2")], [[PluginError], [HelperFailed]]);
}

#[test]
fn a_thread_that_has_mounted_for_one_call_makes_a_filesystem_for_the_next() {
    let (mut node, thread) = (Node::new(), Worker::Thread(7));
    let done = node.stage("w").mention(thread).mount(DISK).switch(Task::default());
    node.stage_as("nosuchfs").task.worker = Some(thread);
    let fsopen = Syscall { name: "fsopen".into(), fstype: text("nosuchfs"), ..Syscall::default() };
    node.begin(Action::Syscall(fsopen)).end(Ending::Errno(Errno::ENODEV as i32), "");
    let failing = node.switch(done);
    node.succeed().switch(failing);
    assert!(node.fail().gives(PluginError).summary.contains("fsopen"), "{:#?}", node.events);
}
