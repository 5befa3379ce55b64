//! Stack-map and line tables. All of one that parses must be readable.

#![no_main]

use std::hint::black_box;

use stillpoint_codegen::tables::{LineTable, StackMaps};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(maps) = StackMaps::parse(input) {
        assert_eq!(maps.iter().count(), maps.len());
        for safepoint in maps.iter() {
            assert!(maps.find(safepoint.offset).is_some());
            let map = safepoint.map;
            let deopt = map.deopt().flat_map(|frame| frame.values()).count();
            black_box((maps.landing(safepoint.offset), deopt, map.constants().count()));
            black_box((map.roots().count(), map.ranges().count(), map.derived().count()));
        }
    }
    if let Ok(lines) = LineTable::parse(input) {
        for function in lines.functions() {
            black_box((lines.function_at(function.start), lines.frames(function.start).count()));
        }
        black_box(lines.lines().map(|line| line.frames.count()).sum::<usize>());
    }
});
