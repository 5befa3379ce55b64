//! Managed eBPF through its public interface, on every engine.

mod assembly;
mod assembly_maps;
mod bytecode_maps;
mod callbacks;
mod chains;
mod co_re;
mod conformance;
mod contexts;
mod control;
mod direct_helpers;
mod embedding;
mod exhaustion;
mod extensions;
mod far_pointers;
mod faults;
mod frames;
mod fuel;
mod full_heap;
mod general_form;
mod generated;
mod globals;
mod helpers;
mod instructions;
mod large_frames;
mod legacy_objects;
mod linux_fuel;
mod linux_hosts;
mod linux_maps;
mod loading;
mod loans;
mod long_operations;
mod map_updates;
mod maps;
mod memory_limits;
mod objects;
mod pairs;
mod pauses;
mod polls;
mod printk;
mod program_types;
mod reserved;
mod rules;
mod settings;
mod shared_maps;
mod speculation;
mod starvation;
mod unsupported;
mod work_after_cancel;
mod xdp;

use stillpoint_bpf::{ContextLayout, Error, FaultKind, Helpers, Image, Instance, Program};
use stillpoint_tests::bpf::{Engine, assemble, compile_c, instantiate, limits, run};

/// Assembly in which `;` separates lines.
fn lines(source: &str) -> String {
    source.replace(';', "\n")
}

/// Runs `image` on every engine, with 64 bytes of zeros.
#[track_caller]
fn check_image(image: &Image, expected: Result<u64, FaultKind>) {
    for engine in Engine::selected() {
        assert_eq!(
            run(image, engine, &mut [0; 64]),
            expected,
            "{engine:?}:\n{}",
            image.disassembly()
        );
    }
}

/// As [`check_image`], for [`lines`] of assembly.
#[track_caller]
fn check(source: &str, expected: Result<u64, FaultKind>) {
    check_image(&assemble(&lines(source)), expected);
}

/// An instance of the C `source` on each engine. Its entry has this context.
fn instances<C: Default + 'static>(
    source: &str,
    helpers: &Helpers<'static, C>,
    context: ContextLayout,
) -> impl Iterator<Item = (Engine, Instance<'static, C>)> + use<C> {
    let program =
        Program::with_contexts(&compile_c(source), helpers, &[("entry", context)]).unwrap();
    let instance = move |engine: Engine| instantiate(&engine.prepare(&program).unwrap(), &limits());
    Engine::selected().into_iter().map(move |engine| (engine, instance(engine)))
}

/// What a call gave, with only the kind of a fault.
fn outcome(result: Result<u64, stillpoint_bpf::Fault>) -> Result<u64, FaultKind> {
    result.map_err(|fault| fault.kind())
}

/// The message with which an input is refused, when it is read or when it is linked.
#[track_caller]
fn refusal(image: Result<Image, Error>) -> String {
    let linked = image.and_then(|image| Program::new(&image, &stillpoint_tests::bpf::helpers()));
    linked.expect_err("it should be refused").to_string()
}
