//! All that the readers find in a pair of tables, as text.

use stillpoint_codegen::tables::{LineTable, StackMaps};

pub fn listing(maps: &StackMaps<'_>, lines: &LineTable<'_>) -> String {
    let mut text = String::new();
    for safepoint in maps.iter() {
        let (offset, saved) = (safepoint.offset, safepoint.saved.bits());
        let (map, landing) = (maps.find(offset).unwrap().map, maps.landing(offset));
        text += &format!("safepoint {offset}: {map}; saved {saved:#x}; landing {landing:?}\n");
    }
    for bounds in lines.functions() {
        text += &format!("function {}: {} to {}\n", bounds.function, bounds.start, bounds.end);
    }
    for line in lines.lines() {
        let frames: Vec<_> =
            lines.frames(line.offset).map(|it| (it.function, it.position)).collect();
        text += &format!("line {}: {frames:?}\n", line.offset);
    }
    text
}
