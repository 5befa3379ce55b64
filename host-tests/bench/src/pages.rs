//! Writes a row's results into the manual and the README.
//!
//! The pages themselves keep the results. Each row has a part of the manual's page between two
//! comments, and some lines in the tables of goals and of headlines. The rest stays as it is, so a
//! row can be measured again by itself.

use std::ops::Range;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::goals::{self, HEADLINES};
use crate::report::Report;
use crate::rows::Row;
use crate::table::Table;
use crate::tools::in_repository;

const MANUAL: &str = "docs/reference/performance.md";
const README: &str = "README.md";
const GOALS_PART: &str = "goals";
const HEADLINES_PART: &str = "headlines";

struct Page {
    path: &'static str,
    text: String,
}

impl Page {
    fn read(path: &'static str) -> Result<Page> {
        let text = fs::read_to_string(in_repository(path));
        Ok(Page { path, text: text.with_context(|| format!("cannot read {path}"))? })
    }

    fn save(&self) -> Result<()> {
        let outcome = fs::write(in_repository(self.path), &self.text);
        outcome.with_context(|| format!("cannot write {}", self.path))
    }

    /// What lies between the comments of the part `name`.
    fn part(&self, name: &str) -> Result<Range<usize>> {
        let opening = format!("<!-- `make bench-docs` writes: {name} -->");
        let closing = format!("<!-- the end of: {name} -->");
        let start = self.text.find(&opening).map(|at| at + opening.len());
        let part = start.and_then(|start| Some(start..start + self.text[start..].find(&closing)?));
        part.with_context(|| format!("{} needs `{opening}`, and after it `{closing}`", self.path))
    }

    fn replace(&mut self, name: &str, contents: &str) -> Result<()> {
        self.text.replace_range(self.part(name)?, &format!("\n\n{contents}"));
        Ok(())
    }

    /// Makes the part `name` a table with the lines of `blank`. Each is replaced by the line with the
    /// same label among `fresh`, or else by the one that the page has.
    fn merge(&mut self, name: &str, mut blank: Table, fresh: &[Vec<String>]) -> Result<()> {
        let kept = Table::parse(&self.text[self.part(name)?]).map_or(Vec::new(), |it| it.lines);
        for line in &mut blank.lines {
            if let Some(known) = fresh.iter().chain(&kept).find(|it| it[0] == line[0]) {
                line.clone_from(known);
            }
        }
        self.replace(name, &blank.to_string())
    }
}

/// Finds a missing part before any time is spent on measuring.
pub fn check(rows: &[&Row]) -> Result<()> {
    Page::read(README)?.part(HEADLINES_PART)?;
    let manual = Page::read(MANUAL)?;
    let mut names = rows.iter().map(|row| row.name).chain([GOALS_PART]);
    names.try_for_each(|name| manual.part(name).map(drop))
}

pub fn write(row: &Row, report: &Report, rounds: u16) -> Result<()> {
    let mut contents = String::new();
    if let Some(chart) = report.chart()? {
        let name = format!("charts/{}.svg", row.name);
        fs::write(in_repository(MANUAL).with_file_name(&name), chart)?;
        contents += &format!("![A chart of {}]({name})\n\n", row.about);
    }
    contents += &report.to_string();
    if row.is_timed {
        contents += &format!("Timed on {}, in {rounds} rounds.\n\n", machine()?);
    }
    let mut manual = Page::read(MANUAL)?;
    manual.replace(row.name, &contents)?;
    let mut goals = Table::new("", &goals::HEADING);
    goals.lines.extend(goals::ALL.iter().map(|goal| goal.line(None)));
    manual.merge(GOALS_PART, goals, &report.goals)?;
    manual.save()?;

    let mut readme = Page::read(README)?;
    let mut headlines = Table::new("", &["measure", "Stillpoint"]);
    HEADLINES.iter().for_each(|it| headlines.add_cells(it.0, ["not measured".into()]));
    readme.merge(HEADLINES_PART, headlines, &report.headlines)?;
    readme.save()
}

fn machine() -> Result<String> {
    let info = fs::read_to_string("/proc/cpuinfo")?;
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(format!(
        "{} cores of {} with a load average of {}",
        thread::available_parallelism()?,
        model.map_or("an unknown CPU", |it| it.1),
        load.split(' ').next().unwrap_or_default(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::ROWS;

    #[test]
    fn the_pages_have_every_part() {
        check(&ROWS.iter().collect::<Vec<_>>()).unwrap();
    }

    #[test]
    fn a_merge_keeps_what_was_not_measured_again() {
        let (opening, closing) = ("<!-- `make bench-docs` writes: t -->", "<!-- the end of: t -->");
        let old = "| m | v |\n| - | - |\n| gone | 1 |\n| kept | 2 |\n| fresh | 3 |";
        let mut page = Page { path: "", text: format!("before {opening}\n{old}\n{closing} after") };
        let mut blank = Table::new("", &["m", "v"]);
        ["fresh", "kept", "new"].iter().for_each(|label| blank.add_cells(label, []));
        page.merge("t", blank, &[vec!["fresh".into(), "4".into()]]).unwrap();
        let new =
            "| m     |   v |\n| ----- | --: |\n| fresh |   4 |\n| kept  |   2 |\n| new   |     |";
        assert_eq!(page.text, format!("before {opening}\n\n{new}\n\n{closing} after"));
        assert!(page.part("absent").is_err());
    }
}
