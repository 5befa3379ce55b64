//! The project's targets, and the figures that its README shows.

use crate::estimate::Estimate;

/// Less is better, unless the aim is above what is required.
pub struct Goal {
    pub measure: &'static str,
    required: Option<f64>,
    aim: Option<f64>,
}

macro_rules! goals {
    ($($name:ident $required:expr, $aim:expr, $measure:literal;)*) => {
        $(pub const $name: Goal = Goal { measure: $measure, required: $required, aim: $aim };)*
        pub const ALL: &[Goal] = &[$($name),*];
    };
}

goals! {
    EMPTY_PACKET    Some(90.0),   Some(40.0),   "a packet, instructions: an empty XDP program";
    FILTERED_PACKET Some(720.0),  Some(400.0),  "a packet, instructions: xdp-filter with no rules";
    ARRAY_LOOKUP    Some(10.0),   Some(5.0),    "a lookup that hits, instructions: array";
    HASH_LOOKUP     Some(150.0),  Some(70.0),   "a lookup that hits, instructions: hash with a 4-byte key";
    OPT_SPEED       Some(8.0),    Some(12.0),   "compiling generated SSA: opt's speed over Cranelift `speed`";
    FAST_SPEED      Some(14.0),   Some(25.0),   "compiling generated SSA: fast's speed over Cranelift `single_pass`";
    OPT_LOAD        Some(8500.0), Some(5000.0), "instructions from ELF bytes to code, for each of eBPF: opt";
    FAST_LOAD       Some(3300.0), Some(1200.0), "instructions from ELF bytes to code, for each of eBPF: fast";
    OPT_SCALING     Some(1.3),    Some(1.1),    "cost for each instruction at 100,000 over that at 1,000: opt";
    FAST_SCALING    Some(1.3),    Some(1.1),    "cost for each instruction at 100,000 over that at 1,000: fast";
    OPT_HEAP        Some(350.0),  Some(200.0),  "peak heap bytes for each instruction: opt";
    FAST_HEAP       Some(100.0),  Some(50.0),   "peak heap bytes for each instruction: fast";
    STACK           Some(7000.0), Some(4096.0), "stack of a compile through the C library, bytes";
    PLAIN_DEFAULT   Some(1.35),   Some(1.1),    "plain programs over native, with the default masks";
    PLAIN_TRUSTED   Some(1.08),   Some(1.0),    "plain programs over native, `--trusted`";
    LARGE_MEAN      Some(1.4),    Some(1.1),    "large third-party C over native, `--trusted`: geometric mean";
    LARGE_WORST     Some(2.0),    Some(1.3),    "large third-party C over native, `--trusted`: worst";
    MANAGED         Some(0.75),   Some(0.5),    "managed programs, `--trusted`, over Boehm GC with a 16 MiB heap";
    POLLS           Some(4.0),    Some(1.0),    "cost of polls on the worst workload, % of instructions";
    PAUSE_GROWTH    Some(2.0),    Some(1.1),    "longest pause with 100 MB live, over that with 10 MB";
    PAUSE_SHARE     Some(1.0),    Some(0.1),    "longest pause with 100 MB live, % of one whole collection";
    LOX_OVER_LUA    Some(0.33),   None,         "Lox, time over Lua 5.4";
    LOX_OVER_LUAJIT None,         Some(1.0),    "Lox, time over LuaJIT";
    LIBRARY_BARE    Some(200.0),  Some(100.0),  "text of the linked C library, KB: no features";
    LIBRARY_FAST    Some(500.0),  Some(300.0),  "text of the linked C library, KB: `fast` alone";
    CODEGEN_FAST    Some(190.0),  Some(120.0),  "text of `codegen`, KB: `fast` alone";
    CODEGEN_WHOLE   Some(450.0),  Some(300.0),  "text of `codegen`, KB: all features";
}

pub const HEADING: [&str; 5] = ["measure", "measured", "required", "aim", "verdict"];

impl Goal {
    /// Its line in the table of goals.
    pub fn line(&self, measured: Option<&Estimate>) -> Vec<String> {
        let mark = |mark: Option<f64>| mark.map_or(String::new(), |it| it.to_string());
        vec![
            self.measure.into(),
            measured.map_or(String::new(), Estimate::to_string),
            mark(self.required),
            mark(self.aim),
            measured.map_or("not measured", |it| self.verdict(it)).into(),
        ]
    }

    /// A mark is met or missed only if the whole interval is on one side of it.
    fn verdict(&self, measured: &Estimate) -> &'static str {
        let Some((low, high)) = measured.interval() else { return "too few rounds" };
        let is_speed = self.required.zip(self.aim).is_some_and(|(required, aim)| aim > required);
        let ends_that_reach = |mark: f64| {
            let reaches = |end: &f64| if is_speed { *end >= mark } else { *end <= mark };
            [low, high].into_iter().filter(reaches).count()
        };
        match (self.required.map(ends_that_reach), self.aim.map(ends_that_reach)) {
            (_, Some(2)) => "aim met",
            (Some(2), _) => "met",
            (Some(0), _) => "not met",
            (None, Some(0)) => "aim not met",
            _ => "within the noise",
        }
    }
}

/// A line of the README's table.
pub struct Headline(pub &'static str);

macro_rules! headlines {
    ($($name:ident $measure:literal;)*) => {
        $(pub const $name: Headline = Headline($measure);)*
        pub const HEADLINES: &[Headline] = &[$($name),*];
    };
}

headlines! {
    COMPILING_OPT  "compiling, opt tier";
    COMPILING_FAST "compiling, fast tier";
    EMBEDDING      "from building the IR to callable code";
    RUNNING_PLAIN  "run time of small programs in C";
    RUNNING_LARGE  "run time of large third-party C";
    RUNNING_GC     "run time of garbage-collected C";
    PACKET         "a packet through xdp-filter";
    PACKET_LINUX   "the same in the module for Linux";
    LONGEST_PAUSE  "the longest pause, with up to 100 MB live";
    STACK_MAPS     "stack maps";
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::estimate::Rounds;

    #[test]
    fn a_verdict_needs_the_whole_interval() {
        fastrand::seed(1);
        let around = |middle: f64| {
            Rounds::new(5).median(&[-0.5, -0.25, 0.0, 0.25, 0.5].map(|step| middle + step))
        };
        let verdicts = |goal: &Goal, middles: [f64; 4]| middles.map(|it| goal.verdict(&around(it)));
        let expected = ["not met", "within the noise", "met", "aim met"];
        assert_eq!(verdicts(&OPT_SPEED, [7.0, 8.25, 12.0, 13.0]), expected);
        assert_eq!(verdicts(&ARRAY_LOOKUP, [11.0, 9.75, 5.0, 4.0]), expected);
    }
}
