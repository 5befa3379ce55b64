use std::collections::{BTreeMap, BTreeSet};
use std::string::ToString;
use std::vec::Vec;

use allocator_api2::alloc::Global;
use fastrand::Rng;
use stillpoint_mem::Memory;

use super::Location::{Address, Constant, Register, Stack};
use super::*;
use crate::x64::{Reg, RegClass, RegSet};

fn writer() -> StackMapWriter<'static> {
    StackMapWriter::new(Memory::new(&Global))
}

/// The text of the one map that `fill` writes.
fn shown(
    fill: impl FnOnce(&mut StackMapWriter<'_>) -> stillpoint_mem::Fallible,
) -> std::string::String {
    let mut writer = writer();
    fill(&mut writer).unwrap();
    let map = writer.finish_map().unwrap();
    writer.safepoint(5, map, RegSet::EMPTY, None).unwrap();
    StackMaps::parse(&writer.finish().unwrap()).unwrap().find(5).unwrap().map.to_string()
}

fn every_part(w: &mut StackMapWriter<'_>) -> stillpoint_mem::Fallible {
    w.root(Stack(16))?;
    w.root(Constant(0))?;
    w.root(Register(Reg::RSI))?;
    w.root_range(-4096, 300)?;
    w.root(Stack(-40))?;
    w.pair(Stack(-40), Register(Reg::R14))?;
    w.deopt_frame(7)?;
    w.deopt_value(DeoptValue { location: Constant(u64::MAX), size: 8 })?;
    w.deopt_value(DeoptValue { location: Address(-24), size: 8 })?;
    w.deopt_frame(u64::MAX)?;
    w.deopt_frame(9)?;
    w.deopt_value(DeoptValue { location: Register(Reg::xmm(15)), size: 4 })
}

#[test]
fn every_part_of_a_map_is_read_back() {
    let expected = "roots: rsi [rbp-40] [rbp+16] [rbp-4096]x300 r14<-[rbp-40] 0x0; \
        deopt 7: 0xffffffffffffffff:8 rbp-24:8; deopt 18446744073709551615:; deopt 9: xmm15:4";
    assert_eq!(shown(every_part), expected);
}

#[test]
fn each_location_is_listed_once() {
    let text = shown(|w| {
        for _ in 0..2 {
            [Stack(-8), Stack(-8000), Register(Reg::RBX), Constant(0)]
                .into_iter()
                .try_for_each(|root| w.root(root))?;
            w.root_range(-64, 2)?;
        }
        w.pair(Register(Reg::RBX), Stack(-16))?;
        w.pair(Stack(-8), Stack(-16))?;
        w.pair(Stack(-8), Stack(-8))?;
        w.pair(Stack(-8), Stack(-8000))?;
        w.root(Constant(0))?;
        w.pair(Constant(0), Stack(-24))
    });
    assert_eq!(text, "roots: rbx [rbp-8] [rbp-8000] [rbp-64]x2 [rbp-16]<-rbx 0x0");
}

type Model = BTreeMap<u32, (BTreeSet<Location>, RegSet, Option<u32>)>;

fn random_table(rng: &mut Rng) -> (Model, Vec<u8>) {
    let (mut writer, mut model, mut ids) = (writer(), Model::new(), BTreeMap::new());
    let (gap, depth, mut offset) = (1 << rng.u32(1..22), 1 << rng.u32(1..9), 0);
    for _ in 0..rng.usize(..200) {
        offset += rng.u32(1..gap);
        let registers = RegSet::from_bits(rng.u32(..) & rng.u32(..))
            & RegClass::General.registers().minus(RegSet::RESERVED);
        let mut roots: Vec<_> =
            (0..rng.usize(..9)).map(|_| Stack(8 * rng.i32(-depth..4))).collect();
        roots.extend(registers.iter().map(Register).filter(|_| depth > 2));
        roots.iter().for_each(|&root| writer.root(root).unwrap());
        let (map, roots) = (writer.finish_map().unwrap(), BTreeSet::from_iter(roots));
        assert_eq!(*ids.entry(roots.clone()).or_insert(map), map, "equal maps are shared");
        let saved = RegSet::from_bits(rng.u32(..)) & RegSet::CALLEE_SAVED;
        let landing = rng.bool().then(|| rng.u32(..));
        writer.safepoint(offset, map, saved, landing).unwrap();
        model.insert(offset, (roots, saved, landing));
    }
    (model, writer.finish().unwrap().to_vec())
}

#[test]
fn random_tables_agree_with_a_model() {
    for seed in 0..200 {
        let (model, bytes) = random_table(&mut Rng::with_seed(seed));
        let table = StackMaps::parse(&bytes).unwrap();
        assert!(table.iter().map(|it| it.offset).eq(model.keys().copied()));
        for offset in model.keys().flat_map(|&at| [at - 1, at, at + 1]).chain([0, u32::MAX]) {
            let found = table.find(offset);
            let found = found.map(|it| (it.map.roots().collect(), it.saved, table.landing(offset)));
            assert_eq!(found.as_ref(), model.get(&offset), "seed {seed}");
        }
    }
}

#[test]
fn typical_safepoints_take_about_four_bytes() {
    let (mut writer, mut rng) = (writer(), Rng::with_seed(1));
    for i in 0..1000 {
        (0..rng.usize(..4)).for_each(|_| writer.root(Stack(-8 * rng.i32(5..11))).unwrap());
        let registers = RegSet::from_bits(rng.u32(..)) & RegSet::CALLEE_SAVED;
        registers.iter().for_each(|reg| writer.root(Register(reg)).unwrap());
        let map = writer.finish_map().unwrap();
        writer.safepoint(100 * i + rng.u32(..90), map, RegSet::CALLEE_SAVED, None).unwrap();
    }
    assert!(writer.finish().unwrap().len() < 4200);
}

/// These bytes are from release 0.1.0, which wrote only version 1.
#[test]
fn a_stored_table_of_version_1_is_read_whole() {
    const STORED: &[u8] =
        b"\x53\x50\x53\x4d\x01\x08\x01\x03\x04\x04\x08\x38\x55\x68\x91\x04\x09\x07\xae\x9c\x3e\
        \x00\x01\x07\x68\x01\x07\x7c\x1f\xf0\x04\x02\x5f\x02\xf1\x3c\x02\x5f\x02\x02\x03\x0d\
        \x01\x00\x0a\x07\x08\x0c\x08\x21\x5f\x08\x22\x00\x08\xf5\x04\x02\x5f\x02";
    let table = StackMaps::parse(STORED).unwrap();
    let read = table.iter().map(|it| (it.offset, it.map.to_string(), table.landing(it.offset)));
    let expected = [
        (0x38, "roots: [rbp-48]x2", None),
        (0x55, "roots: rbx [rbp-48]x2 r13<-rbx 0x0; deopt 7: r12:8 rbp-48:8 0x0:8", None),
        (0x68, "roots: rbx r13 [rbp-48]x2", Some(0x7c)),
        (0x91, "roots: [rbp-48]x2", None),
    ];
    assert!(read.eq(expected.map(|(offset, map, landing)| (offset, map.to_string(), landing))));
    let saved = RegSet::from(Reg::RBX).with(Reg::R12).with(Reg::R13);
    assert!(table.iter().all(|it| it.saved == saved && table.find(it.offset) == Some(it)));
}

/// These bytes follow the format's description, and come from no writer.
#[test]
fn a_table_of_version_2_is_read_as_it_is_documented() {
    let index = b"SPSM\x02\x08\x01\x02\x03\x03\x08\x05\x0a\x0f\x03\x08\x00\x40\x80\x00\x01\x00\x01";
    let maps = b"\x0c\xf1\x40\x01\x00\xf0\x40\x01\x01\xf0\x40\x01\x02";
    let windows =
        b"\x02\x08\x00\x02\x02\x08\x08\x0c\x0c\x00\x02\x0f\x00\x01\x02\x1f\x02\x00\x01\x2f\x02";
    let bytes = [&index[..], maps, windows].concat();
    let read = StackMaps::parse(&bytes).unwrap().iter().map(|it| it.map.to_string());
    assert!(read.eq(["roots: rbx [rbp-8]", "roots: [rbp-8] [rbp-24]x2", "roots: [rbp-24]x2"]));
}

#[test]
fn intervals_agree_with_a_model_and_take_bytes_only_for_what_changes() {
    for seed in 0..20 {
        let (mut writer, mut rng) = (writer(), Rng::with_seed(seed));
        let (mut present, mut model, mut changes) = (BTreeMap::new(), Vec::new(), 0);
        for offset in 1..300 {
            for _ in 0..if rng.u8(..50) == 0 { 400 } else { rng.u32(..4) } {
                let word = rng.i32(1..500);
                let root = RootRange { offset: -32 * word, words: word as u32 % 4 };
                match present.remove(&(root.offset, root.words)) {
                    Some(interval) => writer.timeline.close(interval),
                    None => {
                        let interval = writer.timeline.open(root).unwrap();
                        present.insert((root.offset, root.words), interval);
                    }
                }
                changes += 1;
            }
            writer.add_present_roots();
            let map = writer.finish_map().unwrap();
            writer.safepoint(offset, map, RegSet::EMPTY, None).unwrap();
            model.push(present.keys().copied().collect::<Vec<_>>());
            if rng.u8(..100) == 0 {
                writer.close_intervals();
                present.clear();
            }
        }
        writer.close_intervals();
        let bytes = writer.finish().unwrap();
        let read = StackMaps::parse(&bytes).unwrap().iter().map(|Safepoint { map, .. }| {
            let ranges = map.ranges().map(|range| (range.offset, range.words));
            let mut roots: Vec<_> = map.slots().map(|offset| (offset, 0)).chain(ranges).collect();
            roots.sort();
            roots
        });
        assert!(read.eq(model), "seed {seed}");
        assert!(bytes.len() < 10 * (300 + changes), "seed {seed}");
    }
}

fn line_table() -> Vec<u8> {
    let mut w = LineWriter::new(Memory::new(&Global));
    w.function(3, 0, 40).unwrap();
    let outer = w.call(4, 11, 0).unwrap();
    let inner = w.call(5, 0, outer).unwrap();
    w.line(4, Some(99), 0).unwrap();
    w.line(4, Some(10), 0).unwrap();
    w.line(9, Some(30), inner).unwrap();
    w.line(20, Some(12), 0).unwrap();
    w.line(25, Some(12), 0).unwrap();
    w.function(1, 48, 60).unwrap();
    w.line(50, Some(12), 0).unwrap();
    w.finish().unwrap().to_vec()
}

#[test]
fn lines_lead_through_inlined_calls_and_stay_in_their_function() {
    let bytes = line_table();
    let table = LineTable::parse(&bytes).unwrap();
    let at = |offset| table.frames(offset).map(|it| (it.function, it.position)).collect::<Vec<_>>();
    assert_eq!(at(0), [(3, None)]);
    assert_eq!(at(8), [(3, Some(10))]);
    assert_eq!(at(9), [(5, Some(30)), (4, Some(0)), (3, Some(11))]);
    assert_eq!(at(39), [(3, Some(12))]);
    assert_eq!(at(40), []);
    assert_eq!(at(48), [(1, None)]);
    assert_eq!(at(59), [(1, Some(12))]);
    assert!(table.lines().map(|line| line.offset).eq([4, 9, 20, 50]));
}

#[test]
fn damaged_tables_are_refused_or_read_without_a_panic() {
    let mut writer = writer();
    for offset in 1..12 {
        every_part(&mut writer).unwrap();
        writer.root(Stack(-8 * (offset % 2 + 1))).unwrap();
        let map = writer.finish_map().unwrap();
        writer.safepoint(offset as u32 * 30, map, RegSet::EMPTY, Some(4)).unwrap();
    }
    let plain = writer.finish().unwrap().to_vec();
    for word in 1..6 {
        let interval = writer.timeline.open(RootRange { offset: -8 * word, words: 0 }).unwrap();
        writer.add_present_roots();
        let map = writer.finish_map().unwrap();
        writer.safepoint(400 + word as u32, map, RegSet::EMPTY, None).unwrap();
        writer.timeline.close(interval);
    }
    let read = |bytes: &[u8]| {
        if let Ok(maps) = StackMaps::open(bytes) {
            maps.iter().for_each(|it| drop((it.map.to_string(), maps.landing(it.offset))));
        }
        if let Ok(lines) = LineTable::open(bytes) {
            lines.lines().for_each(|line| assert!(line.frames.take(1000).count() < 1000));
        }
        if let Ok(maps) = StackMaps::parse(bytes) {
            assert!(maps.iter().all(|it| maps.find(it.offset) == Some(it)));
        }
        StackMaps::parse(bytes).is_ok() || LineTable::parse(bytes).is_ok()
    };
    for good in [plain, writer.finish().unwrap().to_vec(), line_table()] {
        assert!(read(&good));
        assert!((0..good.len()).all(|len| !read(&good[..len])));
        assert!(!read(&[&good[..], &[0]].concat()));
        for bit in 0..8 * good.len() {
            let mut damaged = good.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(!read(&damaged) || bit >= 40, "a changed header is refused");
        }
    }
}
