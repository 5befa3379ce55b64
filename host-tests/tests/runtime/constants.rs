//! Values of the type `ref` that are no objects, under the runtime's own collector.

use std::cell::RefCell;
use std::num::NonZeroU64;

use stillpoint_alloc::System;
use stillpoint_runtime::heap::{Config, Heap, Layout};
use stillpoint_runtime::{Arguments, Thread};

use crate::{Loaded, imports};

#[repr(C)]
struct Instance {
    thread: Thread,
    heap: RefCell<Heap<'static>>,
}

extern "sysv64" fn new(instance: &Instance, size: u64) -> *mut u8 {
    // SAFETY: this is a host function on the instance's thread.
    unsafe { instance.heap.borrow_mut().allocate(&instance.thread, size, 0) }.unwrap().as_ptr()
}

extern "sysv64" fn collect(instance: &Instance) {
    // SAFETY: this is a host function on the instance's thread.
    unsafe { instance.heap.borrow_mut().collect(&instance.thread) }
}

/// Sends what `setup` defines as `odd` through a select, a block parameter, an argument, a slot and two
/// objects, and gives the number of those that still have it after two collections.
fn survivors(setup: &str) -> Vec<u64> {
    let source = format!(
        "import @new(i64, i64) -> ref host
         import @collect(i64) host
         func @passed(p: ref) -> ref gc gc0 never_inline {{
             call @collect(context)
             return p
         }}
         func @f(one: i64) -> i64 gc gc0 {{
             slot $root roots 1
             slot $bare size 32
             store [$bare], -1
             small = call @new(context, 8)
             large = call @new(context, 16384)
             {setup}
             chosen = select one, odd, small
             store [$root], odd
             store [small], odd
             store [large], odd
             branch one, join(odd), join(large)
         join(merged: ref):
             call @collect(context)
             returned = call @passed(odd)
             in_slot: ref = load [$root] volatile
             in_small: ref = load [small] volatile
             in_large: ref = load [large] volatile
             a = eq chosen, odd
             b = eq merged, odd
             c = eq returned, odd
             d = eq in_slot, odd
             e = eq in_small, odd
             f = eq in_large, odd
             ab = add a, b
             cd = add c, d
             ef = add e, f
             abcd = add ab, cd
             all = add abcd, ef
             count = zext all
             return count
         }}"
    );
    let run = |loaded: &Loaded, stress| {
        let mut config = Config::new(16 << 20);
        (config.stress, config.barriers) = (NonZeroU64::new(stress), false);
        let layout = Layout { refs: 1, head: 1, ..Layout::NUMBERS };
        let heap = Heap::new(&System, config, &[layout]).unwrap().into();
        let (instance, code) = (Instance { thread: Thread::new(), heap }, loaded.code());
        let call = loaded.describe("f", &code, &());
        // SAFETY: the function takes one integer, and its imports expect this context.
        unsafe { instance.thread.call(&call, Arguments::integers(&[1])) }.unwrap().general[0]
    };
    let tiers = Loaded::each_tier(&source, imports![new, collect]);
    tiers.iter().flat_map(|loaded| [run(loaded, 0), run(loaded, 1)]).collect()
}

#[test]
fn a_constant_reference_is_left_alone() {
    for constant in ["1", "8", "0x1000", "0x10000000000", "0xfff8000000000000"] {
        assert_eq!(survivors(&format!("odd = copy {constant}:ref")), [6; 4], "{constant}");
    }
}

#[test]
fn a_tagged_integer_is_left_alone_even_where_it_equals_an_address_in_the_heap() {
    let of_object = |name| format!("n = ref_to_int {name}");
    for number in ["n = mul one, 84".into(), of_object("small"), of_object("large")] {
        let setup = format!("{number}\n tagged = or n, 1\n odd = int_to_ref tagged");
        assert_eq!(survivors(&setup), [6; 4], "{number}");
    }
}

#[test]
fn a_reference_to_a_slot_needs_no_header() {
    assert_eq!(survivors("inside = add $bare, 8\n odd = int_to_ref inside"), [6; 4]);
}
