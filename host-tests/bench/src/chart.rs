//! Charts in SVG: the headline results as horizontal bars, and the collector's pauses over time.

use std::fmt::{self, Write};

use crate::report::number;

/// Bars that share a scale. Those whose labels start with "Stillpoint" are highlighted.
pub struct Panel {
    pub title: &'static str,
    pub bars: Vec<(&'static str, f64)>,
}

const WIDTH: usize = 760;
const LINE: usize = 24;
const BARS_START: f64 = 250.0;
const LONGEST_BAR: f64 = 440.0;

/// An empty picture, without its end.
fn canvas(height: usize) -> Result<String, fmt::Error> {
    let mut svg = String::new();
    let font = r##"font-family="sans-serif" font-size="14" fill="#1f2328""##;
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {font}>"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    Ok(svg)
}

pub fn draw(panels: &[Panel]) -> Result<String, fmt::Error> {
    let mut svg = canvas(LINE * panels.iter().map(|panel| panel.bars.len() + 2).sum::<usize>())?;
    let mut y = LINE;
    for panel in panels {
        writeln!(svg, r#"<text x="12" y="{y}" font-weight="bold">{}</text>"#, panel.title)?;
        let largest = panel.bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
        for &(label, value) in &panel.bars {
            y += LINE;
            let (top, length) = (y - 14, LONGEST_BAR * value / largest);
            let colour = if label.starts_with("Stillpoint") { "#0969da" } else { "#afb8c1" };
            writeln!(
                svg,
                r#"<text x="{}" y="{y}" text-anchor="end">{label}</text>"#,
                BARS_START - 8.0
            )?;
            writeln!(
                svg,
                r#"<rect x="{BARS_START}" y="{top}" width="{length:.1}" height="18" fill="{colour}"/>"#
            )?;
            writeln!(
                svg,
                r#"<text x="{:.1}" y="{y}">{}</text>"#,
                BARS_START + length + 6.0,
                number(value)
            )?;
        }
        y += 2 * LINE;
    }
    Ok(svg + "</svg>\n")
}

/// The pauses of one run: when each began and how long it took, in microseconds.
pub struct Timeline {
    pub title: String,
    pub pauses: Vec<(f64, f64)>,
}

/// A strip for each run, all on one scale. A column shows the longest pause that began in it.
pub fn draw_timelines(timelines: &[Timeline]) -> Result<String, fmt::Error> {
    const COLUMNS: usize = (WIDTH - 24) / 2;
    const TALLEST: usize = 2 * LINE;
    let longest = |line: &Timeline| line.pauses.iter().map(|pause| pause.1).fold(0.0, f64::max);
    let scale = TALLEST as f64 / timelines.iter().map(longest).fold(1.0, f64::max);
    let strip = TALLEST + LINE + 8;
    let mut svg = canvas(strip * timelines.len() + 8)?;
    for (index, line) in timelines.iter().enumerate() {
        let end = line.pauses.last().map_or(1.0, |(start, time)| start + time + 1.0);
        let mut columns = [0.0f64; COLUMNS];
        for &(start, time) in &line.pauses {
            let column = &mut columns[((start / end * COLUMNS as f64) as usize).min(COLUMNS - 1)];
            *column = column.max(time);
        }
        let (title, y, floor) = (&line.title, strip * index + LINE, strip * (index + 1));
        let (longest, end) = (number(longest(line)), number(end / 1e3));
        writeln!(
            svg,
            r#"<text x="12" y="{y}">{title}: pauses of up to {longest} µs, over {end} ms</text>"#
        )?;
        write!(svg, r##"<path stroke="#0969da" stroke-width="2" d=""##)?;
        for (column, time) in columns.iter().enumerate().filter(|column| *column.1 > 0.0) {
            write!(svg, "M{} {floor}v-{:.1}", 13 + 2 * column, time * scale)?;
        }
        writeln!(svg, r##""/><path stroke="#afb8c1" d="M12 {floor}h{}"/>"##, 2 * COLUMNS)?;
    }
    Ok(svg + "</svg>\n")
}
