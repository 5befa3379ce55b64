//! Writing an object, and using one compiler for many.

use stillpoint_alloc::Budget;
use stillpoint_codegen::x64::WriteError;

use super::*;

const CALLER: &str = "
    strategy gc0
    import @missing(ref) host
    func @f(p: ref) -> ref gc gc0 {
        call @missing(p)
        return p
    }";

#[test]
fn a_buffer_of_any_size_below_what_is_needed_is_refused_with_that_size() {
    type Write = fn(&Object, &mut [u8]) -> Result<usize, WriteError>;
    let mut module = parse(CALLER);
    bind(&mut module, "missing", 0x1234);
    let object = Compiled::new(module, Tier::Fast, Target::default()).object;
    let parts: [(Write, usize, &[u8]); 3] = [
        (|it, buffer| it.write_code(buffer, 0), object.code_size(), object.code()),
        (|it, buffer| it.write_stack_maps(buffer), object.stack_maps_size(), object.stack_maps()),
        (|it, buffer| it.write_lines(buffer), object.lines_size(), object.lines()),
    ];
    for (write, needed, bytes) in parts {
        let mut buffer = vec![0xaa; needed + 1];
        for size in 0..needed {
            assert_eq!(write(&object, &mut buffer[..size]), Err(WriteError::TooSmall { needed }));
        }
        assert_eq!(write(&object, &mut buffer), Ok(needed));
        assert_eq!((&buffer[..needed], buffer[needed]), (bytes, 0xaa));
    }
}

#[test]
fn an_import_without_an_address_is_left_to_a_linker() {
    let compiled = Compiled::new(parse(CALLER), Tier::Opt, Target::default());
    let [relocation] = compiled.object.relocations() else { panic!("one thunk has the address") };
    assert_eq!((relocation.import, relocation.address), (compiled.find("missing"), None));
    let written = compiled.object.write_code(&mut [0; 256], 0);
    assert_eq!(written, Err(WriteError::Unresolved { import: 0 }));
}

#[test]
fn a_compiler_reused_for_10_000_functions_gives_a_fresh_ones_bytes_and_holds_no_more_memory() {
    let sources = [
        CALLER,
        "func @f(x: i64) -> i64 {\n y = mul x, x !1\n debug_value 1, y\n return y !2\n }",
        "func @f(x: i64) {\n slot $s size 8\n debug_declare 1, $s\n store [$s], x\n return\n }",
        "func @f(x: i64) {\n guard x, fault 1 site 2 (x)\n return\n }",
    ];
    let modules = sources.map(parse);
    for tier in TIERS {
        let fresh = sources.map(|it| Compiled::new(parse(it), tier, Target::default()).object);
        let memory = Budget::unlimited(System);
        let compiler = Compiler::new(&memory, Target::default(), Options::new(tier));
        let mut first_peak = None;
        for _ in 0..10_000 / modules.len() {
            for (module, fresh) in modules.iter().zip(&fresh) {
                let object = compiler.compile(&mut module.try_clone().unwrap()).unwrap();
                assert_eq!(object.code(), fresh.code());
                assert_eq!(object.stack_maps(), fresh.stack_maps());
                assert_eq!(object.lines(), fresh.lines());
                assert!(object.variables().eq(fresh.variables()));
            }
            let flat = *first_peak.get_or_insert(memory.peak());
            assert_eq!((memory.live(), memory.peak()), (0, flat));
        }
    }
}
