//! The figures beside their targets, in Markdown.

use test_node::node::crowd::{DAEMONS, UNMOUNTS};

use crate::busy_node::{Busy, VOLUMES};
use crate::contender::Contender::{self, Nothing, Snoops, Tracepoints};
use crate::rounds::{Compared, Figure};
use crate::workload::Workload::{self, *};

type Row = Vec<String>;

fn verdict(is_met: bool) -> String {
    if is_met { "met" } else { "MISSED" }.into()
}

struct Table<'a> {
    compared: &'a Compared,
    rows: Vec<Row>,
}

impl Table<'_> {
    fn row(&mut self, measure: &str, cell: impl Fn(Contender) -> String, end: [String; 2]) {
        let cells = self.compared.contenders.iter().map(|contender| cell(*contender));
        self.rows.push([measure.to_owned()].into_iter().chain(cells).chain(end).collect());
    }

    fn ratio(&mut self, measure: &str, workload: Workload, limit: f64) {
        self.ratio_of([Tracepoints, Snoops], measure, workload, limit);
    }

    fn ratio_of(
        &mut self,
        [own, other]: [Contender; 2],
        measure: &str,
        workload: Workload,
        limit: f64,
    ) {
        let compared = self.compared;
        let nanos = |contender| compared.least(contender, Figure::Nanos(workload));
        let ratio = (nanos(own) / nanos(other) * 100.0).round() / 100.0;
        let end = [
            format!("{limit:.2} times {}", if other == Snoops { "the pair" } else { "no agent" }),
            format!("{ratio:.2}, {}", verdict(ratio <= limit)),
        ];
        self.row(measure, |contender| format!("{:.0}", nanos(contender)), end);
    }

    /// A figure that every tracer has.
    fn bounded(&mut self, measure: &str, figure: impl Fn(Contender) -> f64, limit: Option<f64>) {
        let cell = |contender| match contender {
            Nothing => String::new(),
            tracer => format!("{:.1}", figure(tracer)),
        };
        let end = limit.map(|limit| [limit.to_string(), verdict(figure(Tracepoints) <= limit)]);
        self.row(measure, cell, end.unwrap_or_default());
    }

    /// A figure of the agent's alone, with the hooks that it chose.
    fn own(&mut self, measure: &str, figure: f64, target: f64, is_met: fn(&f64, &f64) -> bool) {
        let has_fentry = self.compared.contenders.contains(&Contender::Fentry);
        let chosen = if has_fentry { Contender::Fentry } else { Tracepoints };
        let cell = |contender| match contender == chosen {
            true => format!("{figure:.*}", usize::from(figure < 1000.0)),
            false => String::new(),
        };
        self.row(measure, cell, [target.to_string(), verdict(is_met(&figure, &target))]);
    }

    fn print(mut self) {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.rows[0].len()).filter_map(width).collect();
        self.rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
        for row in self.rows {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
            println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
        }
    }
}

/// One nanosecond of the guest's is one instruction.
pub fn print_instructions(compared: &Compared) {
    let mut table = Table { compared, rows: Vec::new() };
    table.row(
        "Instructions",
        |contender| contender.name().into(),
        ["Target", "fentry"].map(Into::into),
    );
    for (measure, workload, limit) in [
        ("getppid", Getppid, 1.00),
        ("file write", FileWrite, 1.00),
        ("stat", Stat, 1.00),
        ("pipe write + read", PipeWriteRead, 1.05),
        ("unix write + read", UnixWriteRead, 1.10),
        ("fork + exec", ForkExec, 1.02),
    ] {
        table.ratio_of([Contender::Fentry, Nothing], measure, workload, limit);
    }
    table.print();
}

pub fn print(compared: &Compared, busy: &Busy) {
    let mut table = Table { compared, rows: Vec::new() };
    table.row("Measure", |contender| contender.name().into(), ["Target", "Result"].map(Into::into));
    table.ratio("getppid, ns", Getppid, 1.10);
    table.ratio("fork + exec, ns", ForkExec, 1.10);
    table.ratio("unix write + read, ns", UnixWriteRead, 1.15);
    table.ratio("file write, ns", FileWrite, 1.30);
    for (measure, workload) in [
        ("Added to a call, kept connection, µs", CallOnKeptConnection),
        ("Added to a call, new connection, µs", CallOnNewConnection),
    ] {
        let micros = |contender| compared.least(contender, Figure::Nanos(workload)) / 1e3;
        table.bounded(measure, |contender| micros(contender) - micros(Nothing), Some(20.0));
    }
    table.bounded("Start to ready, ms", |c| compared.least(c, Figure::StartMillis), Some(500.0));
    table.bounded("Memory idle, MiB", |c| compared.most(c, Figure::IdleMebibytes), Some(16.0));
    table.bounded("  of which BPF maps", |c| compared.most(c, Figure::MapMebibytes), None);
    let (at_most, at_least) = (f64::le, f64::ge);
    table.own(&format!("Memory, {VOLUMES} volumes, MiB"), busy.with_volumes.now, 24.0, at_most);
    table.own("Memory at peak, MiB", busy.peak_mebibytes, 32.0, at_most);
    let (daemons, unmounts) = (&busy.dead_daemons, &busy.unmounts);
    table.own(
        "Dead FUSE daemons found among 100,000 descriptors",
        daemons.found as f64,
        DAEMONS as f64,
        at_least,
    );
    table.own("  CPU for that, s", daemons.cpu.as_secs_f64(), 2.0, at_most);
    table.own(
        "Leaks found among 200 namespaces of 1,000 mounts",
        unmounts.found as f64,
        1.0,
        at_least,
    );
    table.own(
        &format!("  CPU for {UNMOUNTS} unmounts there, s"),
        unmounts.cpu.as_secs_f64(),
        1.0,
        at_most,
    );
    table.own("  Memory at peak there, MiB", unmounts.peak_mebibytes, 64.0, at_most);
    let idle = format!("CPU, {VOLUMES} idle volumes, millicores");
    table.own(&idle, busy.idle_millicores, 2.0, at_most);
    table.own("Calls a second, kept connection", busy.calls_on_kept_connection, 1e4, at_least);
    table.own("Calls a second, new connections", busy.calls_on_new_connections, 1e4, at_least);
    table.own("Failed reply to event, p99, ms", busy.event_p99_millis, 50.0, at_most);
    table.own("Aborted filesystem to event, p99, ms", busy.abort_p99_millis, 1e3, at_most);
    table.print();
    // Any syscall tracepoint adds about half to getppid, whoever has attached it.
    let getppid = |contender| compared.least(contender, Figure::Nanos(Getppid));
    if getppid(Snoops) < getppid(Nothing) * 1.15 {
        println!(
            "\nNOT VALID: another tracer seems to have run all along. Stop it, and try again."
        );
    }
}
