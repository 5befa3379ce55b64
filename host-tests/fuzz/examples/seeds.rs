//! Turns the objects in `corpus/elf` into first inputs for the targets that take binary forms, and
//! writes those of `differential`.

use std::error::Error;
use std::fs;
use std::path::Path;

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{CompileOptions, Helpers, Image, Program};

fn main() -> Result<(), Box<dyn Error>> {
    for seed in 0..300 {
        fs::write(
            format!("corpus/differential/{seed}"),
            stillpoint_tests::fuzzed::first_input(seed),
        )?;
    }
    for entry in fs::read_dir("corpus/elf")? {
        let entry = entry?;
        let Ok(image) = Image::from_elf(&fs::read(entry.path())?, &System) else { continue };
        let write = |target: &str, extension: &str, bytes: &[u8]| {
            let path = Path::new("corpus").join(target).join(entry.file_name());
            fs::write(path.with_extension(extension), bytes)
        };
        write("bytecode", "bin", &image.bytecode().flatten().collect::<Vec<_>>())?;
        write("assembly", "s", image.disassembly().to_string().as_bytes())?;
        let Ok(program) = Program::new(&image, &Helpers::<()>::new(&System)) else { continue };
        if let Some((maps, lines)) = program.compile(&CompileOptions::new(), &MappedCode)?.tables()
        {
            write("tables", "maps", maps)?;
            write("tables", "lines", lines)?;
        }
    }
    Ok(())
}
