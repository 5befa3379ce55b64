//! Charts in SVG: results as horizontal bars, and the collector's pauses over time.

use std::fmt::{self, Write};

use crate::estimate::Estimate;
use crate::table::number;

/// Bars that share a scale. Those whose labels start with "Stillpoint" are highlighted.
pub struct Bars {
    pub title: &'static str,
    pub bars: Vec<(String, Estimate)>,
}

const WIDTH: usize = 760;
const LINE: usize = 24;
const BARS_START: f64 = 250.0;
const LONGEST_BAR: f64 = 400.0;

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

/// A line across the end of a bar shows its noise.
pub fn draw_bars(chart: &Bars) -> Result<String, fmt::Error> {
    let ends = |figure: &Estimate| figure.interval().unwrap_or((figure.value, figure.value));
    let scale = LONGEST_BAR / chart.bars.iter().map(|bar| ends(&bar.1).1).fold(0.0, f64::max);
    let mut svg = canvas(LINE * (chart.bars.len() + 2))?;
    writeln!(svg, r#"<text x="12" y="{LINE}" font-weight="bold">{}</text>"#, chart.title)?;
    for (index, (label, figure)) in chart.bars.iter().enumerate() {
        let y = LINE * (index + 2);
        let (top, middle, length) = (y - 14, y - 5, scale * figure.value);
        let [low, high] = <[f64; 2]>::from(ends(figure)).map(|end| BARS_START + scale * end);
        let (label_end, figure_start) = (BARS_START - 8.0, high + 6.0);
        let colour = if label.starts_with("Stillpoint") { "#54aeff" } else { "#afb8c1" };
        writeln!(svg, r#"<text x="{label_end}" y="{y}" text-anchor="end">{label}</text>"#)?;
        let size = format!(r#"width="{length:.1}" height="18""#);
        writeln!(svg, r#"<rect x="{BARS_START}" y="{top}" {size} fill="{colour}"/>"#)?;
        writeln!(svg, r##"<path stroke="#1f2328" d="M{low:.1} {middle}H{high:.1}"/>"##)?;
        writeln!(svg, r#"<text x="{figure_start:.1}" y="{y}">{figure}</text>"#)?;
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
