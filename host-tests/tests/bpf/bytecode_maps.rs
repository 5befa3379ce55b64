//! Bytecode as it comes through `bpf()`, whose `lddw` name maps, their values and functions.

use stillpoint_alloc::System;
use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, assemble, limits};

use crate::{lines, outcome};

/// The bytecode of `source`, in which the `lddw` get these `src` in turn.
fn bytecode(source: &str, sources: &[u8]) -> Vec<u8> {
    let mut slots: Vec<_> = assemble(&lines(source)).bytecode().collect();
    slots
        .iter_mut()
        .filter(|slot| slot[0] == 0x18)
        .zip(sources)
        .for_each(|(slot, src)| slot[1] |= src << 4);
    slots.concat()
}

fn read(bytecode: &[u8]) -> Result<Image<'static>, Error> {
    Image::from_bytecode_with_maps(bytecode, &System, |reference| {
        let mut array = MapDefinition::new(MapType::ARRAY, 4, 16, 1);
        match reference {
            MapReference::Descriptor(3) | MapReference::Index(0) => {}
            MapReference::Descriptor(4) => array.max_entries = 2,
            MapReference::Variable(9) => array.flags = 1 << 7,
            _ => return None,
        }
        Some(array)
    })
}

/// Each map's first value counts from 1.
#[track_caller]
fn check(source: &str, sources: &[u8], expected: Result<u64, FaultKind>) {
    let program =
        Program::new(&read(&bytecode(source, sources)).unwrap(), &Helpers::<()>::new(&System))
            .unwrap();
    for engine in Engine::selected() {
        let instance =
            Instance::with_maps(&engine.prepare(&program).unwrap(), (), &limits(), |binder| {
                let map = SharedMap::new(binder.definition(), &Limits::new(), &System)?;
                map.set(&[0; 4], &std::array::from_fn::<_, 16, _>(|at| at as u8 + 1)).unwrap();
                binder.share(&map)
            });
        assert_eq!(outcome(instance.unwrap().run(&mut [0; 4])), expected, "{engine:?}: {source}");
    }
}

#[test]
fn each_src_of_lddw_is_resolved_and_checked() {
    for (map, value, id) in [(1, 2, 3), (5, 6, 0)] {
        let source = format!(
            "lddw r3, {}; stb [r3], 42; mov r2, r1; lddw r1, {id}; call 1; ldxb r0, [r0+5]; exit",
            5u64 << 32 | id
        );
        check(&source, &[value, map], Ok(42));
        check(&format!("lddw r1, {}; ldxb r0, [r1-15]; exit", 15u64 << 32 | id), &[value], Ok(1));
        check(
            &format!("lddw r1, {}; ldxh r0, [r1]; exit", 15u64 << 32 | id),
            &[value],
            Err(OutOfBounds),
        );
    }
    check("lddw r1, 9; ldxb r0, [r1+2]; exit", &[3], Ok(3));
    check("lddw r1, 9; stb [r1], 0; exit", &[3], Err(ReadOnly));
    check("lddw r1, 3; ldxb r0, [r1]; exit", &[1], Err(BadPointer));
    check("lddw r1, 3; callx r1; exit; mov r0, 7; exit", &[4], Ok(7));
}

#[test]
fn maps_are_named_after_their_references() {
    let image =
        read(&bytecode("lddw r1, 4; lddw r1, 0; lddw r1, 4; lddw r1, 9; exit", &[1, 5, 1, 3]))
            .unwrap();
    let program = Program::new(&image, &Helpers::<()>::new(&System)).unwrap();
    assert!(program.maps().map(|(name, _)| name).eq(["fd:4", "index:0", "variable:9"]));
}

#[test]
fn a_reference_that_cannot_be_resolved_is_refused_with_its_place() {
    for (value, src, why) in [
        (8u64, 1, "`fd:8`"),
        (4, 2, "only an array of one value"),
        (16 << 32 | 3, 2, "outside the map's value"),
        (1 << 32 | 3, 1, "must be zero"),
        (100, 4, "outside the program"),
        (3, 7, ""),
    ] {
        let message =
            crate::refusal(read(&bytecode(&format!("mov r0, 0; lddw r1, {value}; exit"), &[src])));
        assert!(message.contains(why) && message.contains("instruction 1"), "{message}");
    }
}
