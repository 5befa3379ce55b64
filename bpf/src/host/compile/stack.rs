//! Whether compiled code fits the stack that it will have.
//!
//! The opt tier keeps a value rather than load or compute it again, so it can spill far more than the
//! program ever had in its frame:
//!
//! ```text
//! for (i = 0; i < 600; i++) a = a * 31 + p[i];    unrolled, the second loop reuses the loads
//! for (i = 0; i < 600; i++) b = b * 37 ^ p[i];    of the first, from 4,800 bytes of spill slots
//! ```
//!
//! The fast tier spills only what the program itself keeps, so it takes over such a program.

use stillpoint_codegen::ir::Module;
use stillpoint_codegen::x64::{CompiledFunction, Object};
use stillpoint_mem::{Fallible, Id, Memory, Vec};
use stillpoint_runtime::STACK_RESERVE;

/// The most frames in a chain of calls that is judged: the 8 that Linux allows, under the function that
/// the host calls. Whether a longer one fits, such as a recursion, is for a run to find out.
const MOST_FRAMES: u32 = 9;
/// A return address and a frame pointer.
const LINK_BYTES: usize = 16;
/// The most that the runtime puts on the stack before the first frame.
const ENTRY_BYTES: usize = 512;

/// The most frames, and the most bytes, in any chain of calls from a function on.
#[derive(Clone, Copy, Default)]
struct Depth {
    frames: u32,
    bytes: usize,
}

fn frame_bytes(function: &CompiledFunction) -> usize {
    LINK_BYTES + function.frame.size as usize
}

/// Whether a chain of direct calls in `object` takes more than a [`Limits::stack`](crate::Limits::stack)
/// of `limit` bytes. `module` is as its compile left it.
#[inline(never)]
pub fn overflows(module: &Module, object: &Object, limit: usize, memory: Memory) -> Fallible<bool> {
    let room = limit.saturating_sub(STACK_RESERVE + ENTRY_BYTES);
    if object.functions().iter().map(frame_bytes).sum::<usize>() <= room {
        return Ok(false);
    }
    let mut calls = Vec::new(memory);
    let mut depths = Vec::filled(module.functions().len(), Depth::default(), memory)?;
    for caller in object.functions() {
        depths[caller.id.index()] = Depth { frames: 1, bytes: frame_bytes(caller) };
        let callees = module.calls(caller.id).filter_map(|(_, callee)| callee);
        calls.extend(callees.filter(|&it| module.is_defined(it)).map(|callee| (caller, callee)))?;
    }
    // Each round makes every chain at least one call longer, so one that is too long shows itself.
    for _ in 0..MOST_FRAMES {
        for (step, &(caller, callee)) in calls.iter().enumerate() {
            memory.pace(step + 1)?;
            let (below, depth) = (depths[callee.index()], &mut depths[caller.id.index()]);
            depth.frames = depth.frames.max(below.frames.saturating_add(1));
            depth.bytes = depth.bytes.max(below.bytes.saturating_add(frame_bytes(caller)));
        }
    }
    Ok(depths.iter().any(|depth| depth.frames <= MOST_FRAMES && depth.bytes > room))
}
