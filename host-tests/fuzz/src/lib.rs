//! What the targets share.

use stillpoint_alloc::{Budget, MappedCode, System};
use stillpoint_bpf::*;

/// Far more than an input of the fuzzer's size needs, unless it declares large data or maps.
pub fn with_memory(body: impl FnOnce(&Budget<System>)) {
    let memory = Budget::new(System, 16 << 20);
    body(&memory);
    assert_eq!(memory.live(), 0, "memory leaked");
}

/// Prints, links, interprets and compiles whatever was read. Valid code must compile.
pub fn exercise(image: Result<Image, Error>, memory: &Budget<System>) {
    if let Err(error) = image.and_then(|image| link_and_run(&image, memory)) {
        assert!(!matches!(error.kind(), ErrorKind::Codegen(_)), "{error}");
        assert!(!error.to_string().contains(char::is_control));
    }
}

fn link_and_run(image: &Image, memory: &Budget<System>) -> Result<(), Error> {
    assert!(image.disassembly().to_string().lines().count() >= image.bytecode().count() / 2);
    let mut helpers = Helpers::new(memory);
    helpers.add(5, |_: &mut Call| 0u64)?;
    let program = Program::new(image, &helpers)?;
    let mut instance = Instance::new(&program, (), &Limits::new().heap(1 << 16).fuel(2000))?;
    if let Err(fault) = instance.run(&mut [0; 64]) {
        assert!(program.explain(&fault).to_string().starts_with(fault.kind().name()));
    }
    for tier in [Tier::Fast, Tier::Opt] {
        program.compile(&CompileOptions::new().tier(tier), &MappedCode)?;
    }
    Ok(())
}
