//! Maps that assembly declares.

use stillpoint_alloc::System;
use stillpoint_bpf::{Image, MapDefinition, MapType};
use stillpoint_tests::bpf::{Engine, assemble, call, instantiate, limits, load};

#[test]
fn a_declared_map_is_the_one_that_the_host_sees() {
    let image = assemble(
        ".map unused, array, 4, 1, 1, 0x80\n.MAP counts, LRU_hash, 1, 8, 100
         mov r2, r1\nlddw r1, counts\ncall 1\nldxdw r0, [r0]\nexit",
    );
    for engine in Engine::ALL {
        let mut instance = instantiate(&load(&image, engine), &limits());
        let mut counts = instance.map("counts").unwrap();
        assert_eq!(counts.definition(), MapDefinition::new(MapType::LRU_HASH, 1, 8, 100));
        counts.set(&[7], &42u64.to_le_bytes()).unwrap();
        drop(counts);
        assert_eq!(call(&mut instance, &mut [7]), Ok(42));
    }
}

#[test]
fn a_wrong_declaration_is_refused_with_its_cause() {
    for (source, cause) in [
        (".map m, tree, 4, 8, 1", "expected a type of map"),
        (".map m, hash, 4, 8", "expected a comma"),
        (".map m, hash, 4, 8, 0", "`max_entries`"),
        (".map m, array, 8, 8, 1", "must be a `u32`"),
        (".map m, hash, 4, 8, 1\nm: exit", "defined twice"),
        (".map m, hash, 4, 8, 1\nja m", "not of code"),
        (".map m, hash, 4, 8, 1\nlddw r1, m+8\nexit", "takes an offset"),
    ] {
        let error = Image::from_assembly(source, &System).unwrap_err().to_string();
        assert!(error.contains(cause), "{source}: {error}");
    }
}
