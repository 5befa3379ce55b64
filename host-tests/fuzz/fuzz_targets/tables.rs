//! Stack-map and line tables. One that parses must be consistent, and one that only opens readable.

#![no_main]

use std::hint::black_box;

use stillpoint_codegen::tables::{LineTable, StackMaps};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(maps) = StackMaps::parse(input) {
        assert_eq!(maps.iter().count(), maps.len());
        assert!(maps.iter().all(|safepoint| maps.find(safepoint.offset).is_some()));
    }
    if let Ok(maps) = StackMaps::open(input) {
        for safepoint in maps.iter() {
            let (offset, map) = (safepoint.offset, safepoint.map);
            let deopt = map.deopt().flat_map(|frame| frame.values()).count();
            black_box((maps.find(offset), maps.landing(offset), deopt, map.constants().count()));
            black_box((map.roots().count(), map.ranges().count(), map.derived().count()));
        }
    }
    black_box(LineTable::parse(input).is_ok());
    if let Ok(lines) = LineTable::open(input) {
        for function in lines.functions() {
            black_box((lines.function_at(function.start), lines.frames(function.start).count()));
        }
        black_box(lines.lines().map(|line| line.frames.count()).sum::<usize>());
    }
});
