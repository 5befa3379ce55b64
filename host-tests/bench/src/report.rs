//! The results, as Markdown.

use std::{fmt, fs};

use anyhow::{Context, Result};

use crate::chart::{self, Panel, Timeline};
use crate::tools::in_repository;

/// The figure that is required, and the one that is aimed for, which shows the better direction.
#[derive(Clone, Copy)]
pub struct Goal(pub f64, pub f64);

impl Goal {
    fn verdict(self, value: f64) -> &'static str {
        let Goal(required, aim) = self;
        let reaches = |mark: f64| if aim > required { value >= mark } else { value <= mark };
        match (reaches(required), reaches(aim)) {
            (_, true) => "aim met",
            (true, _) => "met",
            _ => "not met",
        }
    }
}

/// Three significant digits, or all before the point.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().take_while(|&&bound| value.abs() < bound).count();
    format!("{value:.decimals$}")
}

pub struct Table {
    title: String,
    /// The first is the heading.
    lines: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, heading: &[&str]) -> Table {
        Table {
            title: title.into(),
            lines: vec![heading.iter().map(|&cell| cell.into()).collect()],
        }
    }

    pub fn add(&mut self, label: &str, values: impl IntoIterator<Item = f64>) {
        self.lines.push([label.into()].into_iter().chain(values.into_iter().map(number)).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.lines.iter().filter_map(|line| line.get(column)).map(String::len).max()
        };
        let widths: Vec<_> =
            (0..self.lines[0].len()).map(|column| width(column).unwrap_or(0).max(3)).collect();
        let rule = |(column, &width): (usize, &usize)| {
            "-".repeat(width - 1) + if column == 0 { "-" } else { ":" }
        };
        let rule: Vec<_> = widths.iter().enumerate().map(rule).collect();
        writeln!(f, "### {}\n", self.title)?;
        for line in [&self.lines[0], &rule].into_iter().chain(&self.lines[1..]) {
            write!(f, "| {:<1$} |", line[0], widths[0])?;
            for (column, width) in widths.iter().enumerate().skip(1) {
                write!(f, " {:>width$} |", line.get(column).map_or("", String::as_str))?;
            }
            writeln!(f)?;
        }
        writeln!(f)
    }
}

#[derive(Default)]
pub struct Report {
    goals: Vec<Vec<String>>,
    pub tables: Vec<Table>,
    pub panels: Vec<Panel>,
    pub timelines: Vec<Timeline>,
}

const START: &str = "<!-- `make bench-docs` rewrites what follows. -->\n";
const END: &str = "<!-- The end of what it rewrites. -->\n";

impl Report {
    pub fn is_empty(&self) -> bool {
        self.goals.is_empty() && self.tables.is_empty()
    }

    /// Adds a line to the table of goals.
    pub fn goal(&mut self, measure: &str, value: f64, goal: Goal) {
        let cells = [
            measure,
            &number(value),
            &goal.0.to_string(),
            &goal.1.to_string(),
            goal.verdict(value),
        ];
        self.goals.push(cells.map(String::from).into());
    }

    /// Draws the pauses over time in this file of the repository, if any were measured.
    pub fn write_timelines(&self, name: &str) -> Result<()> {
        if !self.timelines.is_empty() {
            let path = in_repository(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, chart::draw_timelines(&self.timelines)?)?;
            eprintln!("The pauses are plotted in {name}");
        }
        Ok(())
    }

    pub fn write_docs(&self, rounds: u16) -> Result<()> {
        let path = in_repository("docs/reference/performance.md");
        let page =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let parts =
            page.split_once(START).and_then(|(head, rest)| Some((head, rest.split_once(END)?.1)));
        let (head, tail) =
            parts.with_context(|| format!("{} has lost its markers", path.display()))?;
        let info = fs::read_to_string("/proc/cpuinfo")?;
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let (cpu, cores) =
            (model.map_or("an unknown CPU", |it| it.1), std::thread::available_parallelism()?);
        let machine = format!("Measured on {cores} cores of {cpu}, as medians of {rounds} rounds.");
        fs::write(in_repository("docs/reference/performance.svg"), chart::draw(&self.panels)?)?;
        Ok(fs::write(&path, format!("{head}{START}\n{machine}\n\n{self}{END}{tail}"))?)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.goals.is_empty() {
            let mut goals =
                Table::new("Goals", &["measure", "measured", "required", "aim", "verdict"]);
            goals.lines.extend(self.goals.iter().cloned());
            goals.fmt(f)?;
        }
        self.tables.iter().try_for_each(|table| table.fmt(f))
    }
}
