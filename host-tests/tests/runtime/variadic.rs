//! Calls to variadic C functions, which read the number of SSE arguments from `al`.

use std::ffi::{CStr, c_char, c_int};

use crate::{Loaded, Machine, imports};

unsafe extern "C" {
    fn snprintf(buffer: *mut c_char, size: usize, format: *const c_char, ...) -> c_int;
}

/// Gives `al` as it was on entry.
#[unsafe(naked)]
extern "sysv64" fn count() -> u64 {
    std::arch::naked_asm!("movzx eax, al", "ret")
}

const KINDS: [&str; 4] = ["", "leaf", "host", "transition"];

#[test]
fn snprintf_gets_its_floats() {
    for kind in KINDS {
        let source = format!(
            "import @snprintf(i64, i64, i64, f64, i64, f64) -> i32 {kind}
             import @count() -> i64 leaf
             func @f(buffer: i64, format: i64) gc gc0 {{
                 zero = call @count()
                 length = call @snprintf(buffer, 32, format, 2.5, zero, -0.125)
                 return
             }}"
        );
        for loaded in Loaded::each_tier(&source, imports![snprintf, count]) {
            let mut buffer = [0u8; 32];
            let arguments = [buffer.as_mut_ptr() as u64, c"%g %ld %g".as_ptr() as u64];
            Machine::new(&loaded).call("f", &arguments).unwrap();
            assert_eq!(CStr::from_bytes_until_nul(&buffer), Ok(c"2.5 0 -0.125"), "{kind}");
        }
    }
}

/// The address that is called and a deopt value both arrive in `rax`, as results.
#[test]
fn every_way_out_of_the_module_counts_the_sse_registers() {
    let cases = KINDS.into_iter().flat_map(|kind| [0, 1, 8, 10].map(|floats| (kind, floats)));
    for (kind, floats) in cases {
        let (types, values) = (", f64".repeat(floats), ", 1.5".repeat(floats));
        let state = if kind == "leaf" { "" } else { "deopt 1 (n) live_in" };
        let source = format!(
            "import @count(i64{types}) -> i64 {kind}
             func @same(n: i64) -> i64 never_inline {{
                 return n
             }}
             func @direct(junk: i64) -> i64 gc gc0 {{
                 n = call @same(junk)
                 al = call @count(0{values}) {state}
                 return al
             }}
             func @indirect(address: i64) -> i64 gc gc0 {{
                 n = call @same(address)
                 al = call n(0{values}) as (i64{types}) -> i64 {kind} {state}
                 return al
             }}"
        );
        for loaded in Loaded::each_tier(&source, imports![count]) {
            let (machine, expected) = (Machine::new(&loaded), Ok(floats.min(8) as u64));
            assert_eq!(machine.call("direct", &[0x55]), expected, "{source}");
            assert_eq!(
                machine.call("indirect", &[count as *const () as u64]),
                expected,
                "{source}"
            );
        }
    }
}
