//! The byte checker and the moving collector, against maps with a fault planted in them.

use stillpoint_alloc::System;
use stillpoint_codegen::tables::{Location, StackMap, StackMapWriter, StackMaps};
use stillpoint_codegen::x64::{Object, Reg};
use stillpoint_codegen::{Tier, text};
use stillpoint_inspect::{Flaw, check, check_with_maps};
use stillpoint_mem::{Fallible, Memory};
use stillpoint_tests::ir::{Case, Setup, generate, isolate, run_compiled};

use crate::{TIERS, setting};

/// A change to one map.
#[derive(Clone, Copy)]
enum Fault {
    Remove(Location),
    Add(Location),
}

fn entries(map: StackMap<'_>) -> impl Iterator<Item = Location> {
    let ranges = map.ranges().map(|range| Location::Stack(range.offset));
    map.roots().chain(ranges).chain(map.derived().map(|pair| pair.derived))
}

/// The maps of `object`, with `fault` in that of the safepoint at `offset`.
fn planted(object: &Object<'_>, offset: u32, fault: Fault) -> Fallible<Vec<u8>> {
    let maps = StackMaps::parse(object.stack_maps()).unwrap();
    let mut writer = StackMapWriter::new(Memory::new(&System));
    (writer.tags, writer.allows_invalidation) = (maps.tags(), maps.allows_invalidation());
    for safepoint in maps.iter() {
        let (map, fault) = (safepoint.map, (safepoint.offset == offset).then_some(fault));
        let stays = |location| !matches!(fault, Some(Fault::Remove(gone)) if gone == location);
        for root in
            map.roots().filter(|&it| stays(it)).chain(map.constants().map(Location::Constant))
        {
            writer.root(root)?;
        }
        for range in map.ranges().filter(|it| stays(Location::Stack(it.offset))) {
            writer.root_range(range.offset, range.words)?;
        }
        for pair in map.derived().filter(|it| stays(it.base) && stays(it.derived)) {
            writer.pair(pair.base, pair.derived)?;
        }
        if let Some(Fault::Add(junk)) = fault {
            writer.root(junk)?;
        }
        for frame in map.deopt() {
            writer.deopt_frame(frame.id())?;
            frame.values().try_for_each(|value| writer.deopt_value(value))?;
        }
        if map.is_live_in() {
            writer.mark_live_in();
        }
        let id = writer.finish_map()?;
        writer.safepoint(safepoint.offset, id, safepoint.saved, maps.landing(safepoint.offset))?;
    }
    Ok(writer.finish()?.to_vec())
}

/// Removes each root of `case` in turn. A root is needed if the run goes wrong without it, so whatever
/// the checker lets pass must run right. Gives how many were removed, caught, and seen to be needed.
fn remove_each_root(case: &Case, tier: Tier) -> [usize; 3] {
    let (expected, (module, object)) = (case.expected().unwrap(), case.compile(tier).unwrap());
    let [mut removed, mut caught, mut needed] = [0; 3];
    for safepoint in StackMaps::parse(object.stack_maps()).unwrap().iter() {
        for root in entries(safepoint.map) {
            let maps = planted(&object, safepoint.offset, Fault::Remove(root)).unwrap();
            let run = || {
                isolate(2, || {
                    // SAFETY: the module is linked, the run is well defined, and the process is apart.
                    let observed = unsafe {
                        run_compiled(&module, (&object, &maps), case.entry, &case.arguments)
                    };
                    observed.difference(&expected).map_or(Ok(()), Err)
                })
            };
            if check_with_maps(&module, &object, &maps).is_err() {
                caught += 1;
                needed += usize::from(needed == 0 && caught < 4 && run().is_err());
            } else if let Err(why) = run() {
                panic!(
                    "{tier:?} needs {root} at {:04x}, and the checker does not say so: {why}\n{case}",
                    safepoint.offset
                );
            }
            removed += 1;
        }
    }
    [removed, caught, needed]
}

#[test]
fn removing_any_needed_root_is_caught() {
    let cases = (0..).map(|seed| generate(seed, false));
    let cases = cases.filter(|it| it.setup.runs_here() && it.module.instruction_count() < 250);
    let cases: Vec<Case> = cases.take(setting("STILLPOINT_PROGRAMS", 1000) as usize / 25).collect();
    for tier in TIERS {
        let counts = cases.iter().map(|case| remove_each_root(case, tier));
        let [removed, caught, needed] =
            counts.fold([0; 3], |sum, one| [0, 1, 2].map(|i| sum[i] + one[i]));
        println!("{tier:?}: {caught} of {removed} caught; the rest are not needed");
        assert!(needed > 0, "the collector never misses a root");
        assert!(caught * 10 > removed * 8, "{tier:?}: {caught} of {removed}");
    }
}

const KEEPS_A_NUMBER: &str = "
    strategy moving no_entry_polls
    import @gc() host at 0x1000
    func @f(n: i64) -> i64 gc moving {
        call @gc()
        return n
    }";

#[test]
fn a_map_that_lists_anything_but_a_reference_is_caught() {
    for tier in TIERS {
        let mut module = text::parse(KEEPS_A_NUMBER, &System).unwrap();
        let object = Setup::default().compile(&mut module, tier, None).unwrap();
        let call = StackMaps::parse(object.stack_maps()).unwrap().iter().next().unwrap().offset;
        let registers = [Reg::RAX, Reg::RDI, Reg::RBX, Reg::R12].map(Location::Register);
        for junk in registers.into_iter().chain((1..8).map(|word| Location::Stack(-8 * word))) {
            let maps = planted(&object, call, Fault::Add(junk)).unwrap();
            assert_eq!(
                check_with_maps(&module, &object, &maps).unwrap_err().flaw,
                Flaw::Junk(junk)
            );
        }
    }
}

#[test]
fn an_object_without_notes_is_not_passed() {
    let (mut module, mut setup) = (text::parse(KEEPS_A_NUMBER, &System).unwrap(), Setup::default());
    setup.options.checkable = false;
    let object = setup.compile(&mut module, Tier::Opt, None).unwrap();
    assert_eq!(check(&module, &object).unwrap_err().flaw, Flaw::NotCheckable);
}

#[test]
fn a_table_without_the_modules_tags_is_refused() {
    let compile = |strategy| {
        let mut module =
            text::parse(&format!("{strategy}\nfunc @f() {{\nreturn\n}}"), &System).unwrap();
        let object = Setup::default().compile(&mut module, Tier::Fast, None).unwrap();
        (module, object)
    };
    let ((module, tagged), (_, plain)) = (compile("strategy s tags 1 = 1"), compile(""));
    assert_eq!(check(&module, &tagged), Ok(()));
    let verdict = check_with_maps(&module, &tagged, plain.stack_maps());
    assert_eq!(verdict.unwrap_err().flaw, Flaw::WrongTags);
}

#[test]
fn a_frame_that_claims_a_free_word_for_invalidation_must_have_one() {
    let source =
        |slot| format!("import @gc() host\nfunc @f() {{\n{slot}\ncall @gc() deopt 1\nreturn\n}}");
    // The first frame is too small, and the second has a slot there.
    for slot in ["", "slot $s size 48\nstore [$s+8], 1"] {
        let mut module = text::parse(&source(slot), &System).unwrap();
        let object = Setup::default().compile(&mut module, Tier::Opt, None).unwrap();
        let only = StackMaps::parse(object.stack_maps()).unwrap().iter().next().unwrap();
        let mut writer = StackMapWriter::new(Memory::new(&System));
        writer.allows_invalidation = true;
        writer.deopt_frame(1).unwrap();
        let map = writer.finish_map().unwrap();
        writer.safepoint(only.offset, map, only.saved, None).unwrap();
        let verdict = check_with_maps(&module, &object, &writer.finish().unwrap());
        assert_eq!(verdict.unwrap_err().flaw, Flaw::Reserved(Location::Stack(-40)));
    }
}
