//! What a kernel asks of generated code.

use iced_x86::{FlowControl, Mnemonic};
use stillpoint_codegen::x64::{Thunks, WriteError};

use super::*;

/// Has every kind of transfer, and a large constant in every place that takes one.
const PROGRAM: &str = "
    strategy gc0
    import @far(i64) -> i64 leaf
    import @throw(i64) host
    func @twice(x: i64) -> i64 gc gc0 never_inline {
        y = add x, x
        return y
    }
    func @main(case: i64, memory: i64, far: i64) -> i64 gc gc0 {
        switch case, [direct, indirect, thrown, constants, guarded, host], other
    direct:
        a = call @far(20)
        return a
    indirect:
        callee: i64 = select memory, @twice, far
        b: i64 = call callee(21) as (i64) -> i64
        c: i64 = call far(b) as (i64) -> i64 leaf
        return c
    host:
        d: i64 = call far(7) as (i64) -> i64 host
        return d
    thrown:
        invoke @throw(5) to returned unwind caught
    returned:
        return 0
    caught(value: i64):
        return value
    constants:
        low = sub memory, 0x51525354
        store [low+0x51525354], 0x61626364:i64
        store.32 [memory+4], 0x31323334:i64
        e: i64 = load [memory] volatile
        f = xor e, 0x4142434445464748
        g = mul f, 0x21222324
        h = and g, -0x11121314
        narrow = trunc h
        i = ult narrow, 0x71727374
        j: i64 = select i, h, 0x15161718
        return j
    guarded:
        none = eq memory, 0x25262728
        guard none, fault 3 site 9 (0x35363738:i64, 0x55565758:i32)
        return 0
    other:
        return 0x65666768
    }";

const CONSTANTS: [i32; 14] = [
    0x51525354,
    -0x51525354,
    0x61626364,
    0x31323334,
    0x41424344,
    0x45464748,
    0x21222324,
    -0x11121314,
    0x71727374,
    0x15161718,
    0x25262728,
    0x35363738,
    0x55565758,
    0x65666768,
];

thread_local!(static THREAD: Thread = Thread::new());

extern "C" fn far(x: u64) -> u64 {
    x + 1000
}

extern "C" fn throw(value: u64) {
    // SAFETY: compiled code on this thread has called out.
    THREAD.with(|thread| unsafe { thread.throw(value) });
}

fn compile(tier: Tier, target: Target) -> Compiled {
    let mut module = parse(PROGRAM);
    bind(&mut module, "far", far as *const () as u64);
    bind(&mut module, "throw", throw as *const () as u64);
    Compiled::new(module, tier, target)
}

/// Runs every case, with every poll taking its slow path.
fn outcomes(loaded: &Loaded) -> Vec<Result<u64, Trap>> {
    let mut memory = 0u64;
    let (memory, far) = (&raw mut memory as u64, far as *const () as u64);
    THREAD.with(|thread| {
        thread.set_polling(true);
        let run =
            |case| call(thread, &[loaded.describe()], loaded.address("main"), &[case, memory, far]);
        (0..7).map(run).collect()
    })
}

fn expected() -> Vec<Result<u64, Trap>> {
    let mixed = (0x3132_3334_6162_6364u64 ^ 0x4142_4344_4546_4748).wrapping_mul(0x2122_2324);
    let masked = mixed & -0x1112_1314i64 as u64;
    let chosen = if (masked as u32) < 0x7172_7374 { masked } else { 0x1516_1718 };
    let fault = Trap::Fault { kind: 3, site: 9, details: [0x3536_3738, 0x5556_5758] };
    vec![Ok(1020), Ok(1042), Ok(5), Ok(chosen), Err(fault), Ok(1007), Ok(0x6566_6768)]
}

fn with_thunks(thunks: Thunks) -> Target {
    let mut target = Target::default();
    target.thunks = thunks;
    target
}

fn is_predicted(it: &Instruction) -> bool {
    use FlowControl::{IndirectBranch, IndirectCall, Return};
    matches!(it.flow_control(), IndirectBranch | IndirectCall | Return)
}

fn all_instructions(compiled: &Compiled) -> Vec<Instruction> {
    Decoder::new(64, compiled.object.code(), DecoderOptions::NONE).into_iter().collect()
}

#[test]
fn hardened_code_does_what_plain_code_does() {
    for tier in TIERS {
        for target in [Target::default(), Target::default().hardened(7)] {
            assert_eq!(outcomes(&compile(tier, target).load()), expected(), "{tier:?} {target:?}");
        }
    }
}

#[test]
fn entries_and_landings_start_with_endbr64_and_nothing_jumps_through_a_table() {
    for (tier, endbr) in TIERS.into_iter().flat_map(|tier| [(tier, false), (tier, true)]) {
        let mut target = Target::default();
        target.endbr = endbr;
        let compiled = compile(tier, target);
        let (object, main) = (&compiled.object, compiled.instructions(compiled.find("main")));
        let maps = StackMaps::parse(object.stack_maps()).unwrap();
        let mut targets: Vec<u32> = maps.iter().filter_map(|it| maps.landing(it.offset)).collect();
        assert_eq!(targets.len(), 1);
        targets.extend(object.functions().iter().map(|function| function.start));
        for offset in targets {
            let first = Decoder::new(64, &object.code()[offset as usize..], 0).decode();
            assert_eq!(first.mnemonic() == Mnemonic::Endbr64, endbr);
        }
        assert_eq!(main.iter().any(|it| it.flow_control() == FlowControl::IndirectBranch), !endbr);
    }
}

#[test]
fn with_retpolines_only_the_two_thunks_return() {
    for tier in TIERS {
        let code = all_instructions(&compile(tier, with_thunks(Thunks::Retpoline)));
        let predicted: Vec<_> = (0..code.len()).filter(|&i| is_predicted(&code[i])).collect();
        assert_eq!(predicted.len(), 2);
        for i in predicted {
            let trap = [4, 3, 0].map(|back| code[i - back].mnemonic());
            assert_eq!(trap, [Mnemonic::Pause, Mnemonic::Lfence, Mnemonic::Ret]);
        }
    }
}

#[test]
fn every_predicted_transfer_goes_through_the_hosts_thunks() {
    const PAGE: usize = 4096;
    for tier in TIERS {
        let mut memory = WritableCode::new(&MappedCode, 2 * PAGE).unwrap();
        let start = memory.address() as u64;
        let (indirect, ret) = (start + PAGE as u64, start + PAGE as u64 + 3);
        let compiled = compile(tier, with_thunks(Thunks::Host { indirect, ret }));
        assert!(!all_instructions(&compiled).iter().any(is_predicted));
        compiled.object.write_code(&mut memory.bytes_mut()[..PAGE], start).unwrap();
        // jmp r11; ret
        memory.bytes_mut()[PAGE..][..4].copy_from_slice(&[0x41, 0xff, 0xe3, 0xc3]);
        assert_eq!(outcomes(&Loaded { compiled, code: memory.seal().unwrap() }), expected());
    }
}

#[test]
fn code_for_the_top_2_gib_reaches_its_thunks_and_imports_anywhere() {
    let (indirect, ret) = (0xffff_ffff_8100_0000, 0xffff_ffff_8100_0020);
    for tier in TIERS {
        let object = compile(tier, with_thunks(Thunks::Host { indirect, ret })).object;
        let (mut code, start) = (vec![0; object.code_size()], 0xffff_ffff_c000_0000);
        object.write_code(&mut code, start).unwrap();
        let code: Vec<_> = Decoder::with_ip(64, &code, start, 0).into_iter().collect();
        let inside = start..start + object.code_size() as u64;
        let mut outside: Vec<u64> = code.iter().map(Instruction::near_branch_target).collect();
        outside.retain(|target| *target != 0 && !inside.contains(target));
        outside.sort();
        outside.dedup();
        assert_eq!(outside, [indirect, ret]);
        assert!(code.iter().any(|it| it.try_immediate(1).ok() == Some(far as *const () as u64)));

        let refused = object.write_code(&mut vec![0; object.code_size()], 0x7fff_0000_0000);
        assert!(matches!(refused, Err(WriteError::ThunkOutOfReach { .. })));
    }
}

#[test]
fn a_leaf_that_is_near_is_called_with_no_thunk() {
    let near = far as *const () as u64;
    let (start, indirect, ret) = (near + (1 << 20), near + 1, near + 2);
    for tier in TIERS {
        let object = compile(tier, with_thunks(Thunks::Host { indirect, ret })).object;
        let mut code = vec![0; object.code_size()];
        object.write_code(&mut code, start).unwrap();
        let code = Decoder::with_ip(64, &code, start, 0).into_iter();
        let mut outside: Vec<u64> = code.map(|it| it.near_branch_target()).collect();
        outside.retain(|target| *target != 0 && *target < start);
        outside.sort();
        outside.dedup();
        // The host function is as near, and has to go through its hook.
        assert_eq!(outside, [near, indirect, ret]);
    }
}

#[test]
fn blinding_hides_every_large_constant_and_depends_on_the_secret() {
    let shown = |compiled: &Compiled| {
        let code = compiled.object.code();
        let is_shown = |value: &i32| code.windows(4).any(|bytes| bytes == value.to_le_bytes());
        CONSTANTS.into_iter().filter(is_shown).collect::<Vec<_>>()
    };
    for tier in TIERS {
        assert!(shown(&compile(tier, Target::default())).len() >= CONSTANTS.len() - 3);
        let [first, again, other] =
            [1, 1, 2].map(|it| compile(tier, Target::default().hardened(it)));
        assert_eq!(shown(&first), [], "{tier:?}");
        assert_eq!(first.object.code(), again.object.code());
        assert_ne!(first.object.code(), other.object.code());
    }
}
