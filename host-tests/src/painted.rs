//! Measures the stack that code uses, and has the inputs on which a compile is measured.

use std::{fs, io};

use crate::bpf::{Clang, xdp_filter};

/// Runs `body` on a painted stack of 256 KiB, and returns how much of it was used.
pub fn stack_used_by(mut body: impl FnMut()) -> usize {
    const PAINT: u128 = u128::from_le_bytes([0xa5; 16]);
    extern "sysv64" fn start(body: &mut &mut dyn FnMut()) {
        body();
    }
    let (mut stack, mut body) = (vec![PAINT; 16 << 10], &mut body as &mut dyn FnMut());
    // SAFETY: the new stack is aligned and far larger than the tests need, and r12 is preserved.
    unsafe {
        std::arch::asm!(
            "xchg r12, rsp", "call {}", "mov rsp, r12", sym start,
            inout("r12") stack.as_mut_ptr_range().end => _, in("rdi") &raw mut body, clobber_abi("sysv64"),
        );
    }
    16 * stack.iter().skip_while(|&&word| word == PAINT).count()
}

/// Every case and workload as an ELF object, with its name.
pub fn objects() -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut objects = Vec::new();
    for folder in ["cases/legal", "cases/faulty", "workloads/plain", "workloads/managed"] {
        for entry in fs::read_dir(crate::repository().join("host-tests").join(folder))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            objects.push((name, Clang::default().file(&entry.path())));
        }
    }
    for (number, trial) in xdp_filter::trials().into_iter().enumerate() {
        objects.push((format!("xdp-filter {number}"), fs::read(trial.object)?));
    }
    Ok(objects)
}

fn repeat(count: u32, text: impl Fn(u32) -> String) -> String {
    (0..count).map(text).collect()
}

/// Assembly on which a recursive algorithm would go deep.
pub fn extremes() -> [(&'static str, String); 6] {
    let straight =
        "ldxb r2, [r1+1]; add r0, r2; mul r0, r0; stxb [r1], r0;".repeat(250_000) + "exit";
    let loops = repeat(1000, |i| format!("l{i}: add r0, 1;"))
        + &repeat(1000, |i| format!("ldxb r2, [r1]; jgt r2, r0, l{};", 999 - i))
        + "exit";
    let branches = repeat(5000, |i| format!("ldxh r2, [r1]; jeq r2, {i}, e{i};"))
        + &repeat(5000, |i| format!("e{}: stxh [r1+2], r2;", 4999 - i))
        + "exit";
    let cases = "ldxh r2, [r1];".to_string()
        + &repeat(10_000, |i| format!("jeq r2, {}, c{i};", i * 7919 % 10_007))
        + &repeat(10_000, |i| format!("c{i}: mov r0, {i}; exit;"));
    let calls =
        repeat(10_000, |i| format!("f{i}: call f{}; add r0, 1; exit;", i + 1)) + "f10000: exit";
    let sites = "mov r1, 8; mov r2, 1; call gc_calloc; stxdw [r0], r6; mov r6, r0;".repeat(5000)
        + &"ldxdw r0, [r0];".repeat(5000)
        + "exit";
    [
        ("1,000,000 instructions in one block", straight),
        ("loops 1,000 deep", loops),
        ("branches 5,000 deep", branches),
        ("a 10,000-way branch", cases),
        ("calls 10,000 deep", calls),
        ("a chain of 5,000 allocation sites", sites),
    ]
    .map(|(name, source)| (name, source.replace(';', "\n")))
}
